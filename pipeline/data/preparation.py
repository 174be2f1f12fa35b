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

# No picture of a person is lost for these reasons, so they don't count towards `max_rejected`.
_HARMLESS = {DUPLICATE, NOT_AN_IMAGE, NO_FILE, NOT_A_PHOTOGRAPH, UNUSED_SET}
Sample = tuple[ManifestRow, Fields]


def scan_source(reader: Reader, params: PreparationParams) -> DatasetScan:
    found = scan_dataset(Path(params.source), reader, params)
    if found.is_sample and not params.allow_sample:
        raise UserError(
            f"{params.source} is the built-in sample data, on which this recipe would be wasted: "
            f"bring real data with `biorestore add`, or set {params.section}.allow_sample to true."
        )
    _require_usable(found.manifest, params)
    return found


def write_prepared(
    folder: Path,
    found: DatasetScan,
    work: Callable[[Entry], Sample],
    label: str,
    params: PreparationParams,
    review: Callable[[Iterator[Sample]], Iterator[Sample]] = iter,
) -> None:
    """`work` makes one sample, and `review` may reject some in the light of all the others."""
    entries = sorted(found.entries, key=lambda entry: (entry.row.split, entry.row.key))
    total = sum(entry.row.reason not in _HARMLESS for entry in entries)
    samples = _until_too_many_are_lost(parallel_map(work, entries, label), total, params)
    manifest = write_shards(folder, review(samples), found.is_sample)
    _require_usable(manifest, params)
    manifest.write(folder)
    log(manifest.tally())


def _until_too_many_are_lost(
    samples: Iterable[Sample], total: int, params: PreparationParams
) -> Iterator[Sample]:
    lost = []
    for row, fields in samples:
        if row.reason and row.reason not in _HARMLESS:
            lost.append(row)
            _require_few(lost, total, params)
        yield row, fields


def _require_usable(manifest: Manifest, params: PreparationParams) -> None:
    lost = [row for row in manifest.left_out() if row.reason not in _HARMLESS]
    if not (total := len(lost) + len(manifest.kept())):
        raise UserError(f"{params.source} holds no images: bring some with `biorestore add`.")
    _require_few(lost, total, params)
    for split in SPLITS:
        if not manifest.kept(split):
            raise UserError(
                f"No one in {params.source} falls in the {split} split: add more people, or "
                f"change {params.section}.val_fraction and test_fraction."
            )


def _require_few(lost: Sequence[ManifestRow], total: int, params: PreparationParams) -> None:
    if len(lost) > params.max_rejected * total:
        ((reason, count),) = Counter(row.reason for row in lost).most_common(1)
        example = next(row.source for row in lost if row.reason == reason)
        raise UserError(
            f"At least {len(lost)} of the {total} images in {params.source} are left out, {count} "
            f"of them as {example} is ({reason}): mend or remove them, or raise "
            f"{params.section}.max_rejected."
        )
