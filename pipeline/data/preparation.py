"""A branch's first stage: from its source to shards, stopping as soon as the data proves unfit."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.parallel import parallel_map
from pipeline.core.params import PreparationParams
from pipeline.core.progress import log
from pipeline.data.manifest import Manifest, ManifestRow
from pipeline.data.scan import (
    DUPLICATE,
    NO_FILE,
    NOT_A_PHOTOGRAPH,
    NOT_AN_IMAGE,
    UNUSED_SET,
    DatasetScan,
    Entry,
    Reader,
    scan_dataset,
)
from pipeline.data.shards import Fields, write_shards
from pipeline.data.splits import SPLITS

# These reasons lose no image of a person, so they don't count towards `max_rejected`.
_HARMLESS = {DUPLICATE, NOT_AN_IMAGE, NO_FILE, NOT_A_PHOTOGRAPH, UNUSED_SET}
Sample = tuple[ManifestRow, Fields]


def scan_source(reader: Reader, params: PreparationParams) -> DatasetScan:
    scan = scan_dataset(Path(params.source), reader, params)
    if scan.is_sample and not params.allow_sample:
        raise UserError(
            f"{params.source} is the built-in sample data, on which this recipe would be wasted: "
            f"bring real data with `biorestore add`, or set {params.section}.allow_sample to true."
        )
    _check_usable(scan.manifest, params)
    return scan


def write_prepared(
    folder: Path,
    scan: DatasetScan,
    make_sample: Callable[[Entry], Sample],
    label: str,
    params: PreparationParams,
    review: Callable[[Iterator[Sample]], Iterator[Sample]] = iter,
) -> None:
    """Writes the shards and the manifest of a scanned data set.

    `make_sample` prepares one entry. `review` sees all the samples, and may reject some.
    """
    entries = sorted(scan.entries, key=lambda entry: (entry.row.split, entry.row.key))
    total = sum(entry.row.reason not in _HARMLESS for entry in entries)
    samples = _limit_rejections(parallel_map(make_sample, entries, label), total, params)
    manifest = write_shards(folder, review(samples), scan.is_sample)
    _check_usable(manifest, params)
    manifest.write(folder)
    log(manifest.tally())


def _limit_rejections(
    samples: Iterable[Sample], total: int, params: PreparationParams
) -> Iterator[Sample]:
    rejected = []
    for row, fields in samples:
        if row.reason and row.reason not in _HARMLESS:
            rejected.append(row)
            _check_rejected_share(rejected, total, params)
        yield row, fields


def _check_usable(manifest: Manifest, params: PreparationParams) -> None:
    rejected = [row for row in manifest.left_out() if row.reason not in _HARMLESS]
    if not (total := len(rejected) + len(manifest.kept())):
        raise UserError(f"{params.source} holds no images: bring some with `biorestore add`.")
    _check_rejected_share(rejected, total, params)
    for split in SPLITS:
        if not manifest.kept(split):
            raise UserError(
                f"No one in {params.source} falls in the {split} split: add more people, or "
                f"change {params.section}.val_fraction and test_fraction."
            )


def _check_rejected_share(
    rejected: Sequence[ManifestRow], total: int, params: PreparationParams
) -> None:
    if len(rejected) > params.max_rejected * total:
        ((reason, count),) = Counter(row.reason for row in rejected).most_common(1)
        example = next(row.source for row in rejected if row.reason == reason)
        raise UserError(
            f"At least {len(rejected)} of the {total} images in {params.source} are left out, "
            f"{count} for the same reason as {example} ({reason}): fix or remove them, or raise "
            f"{params.section}.max_rejected."
        )
