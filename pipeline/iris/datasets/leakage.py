"""Keeps each person's irises in one split, whatever names they were filed under."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile

from biorestore.circles import Iris
from biorestore.images.pixels import from_png
from biorestore.iris.geometry import iris_in_crop
from biorestore.iris.matchers.iris_code import IrisCode, encode
from biorestore.iris.normalization import normalize
from pipeline.core.parallel import parallel_map
from pipeline.core.progress import log, track
from pipeline.data.manifest import ManifestRow
from pipeline.data.preparation import Sample
from pipeline.data.shards import Shards
from pipeline.iris.datasets.duplicates import find_duplicates
from pipeline.iris.params import IrisCropParams

ALIAS = "the person is also filed under another name"
MISLABELLED = "the iris is also filed under another name"
_CROPS_IN_MEMORY = 1024


def without_leaks(
    params: IrisCropParams, samples: Iterable[Sample], base: Shards | None = None
) -> Iterator[Sample]:
    """Rejects the samples that duplicate an earlier name, among them or in the `base` data.

    Those rows also lose their split, because evaluation and the gate use a split's rejected rows.
    """
    # The crops wait on disk, in a file that has no name and so can't outlive the stage.
    with TemporaryFile(dir=".") as spool:
        rows, spans = [], []
        for row, fields in samples:
            rows.append(row)
            spans.append({name: (spool.tell(), spool.write(data)) for name, data in fields.items()})

        def read(index: int, field: str = "png") -> bytes:
            offset, size = spans[index][field]
            spool.seek(offset)
            return spool.read(size)

        for index, row in enumerate(_reject_duplicates(params, rows, read, base)):
            yield row, {} if row.reason else {name: read(index, name) for name in spans[index]}


def log_alias(name: str, split: str, first: str, first_split: str) -> None:
    log(f"Left out {name!r} ({split}): the same person as {first!r} ({first_split}).")


def encode_crop(params: IrisCropParams, crop: tuple[ManifestRow, bytes]) -> IrisCode:
    """`crop` is a manifest row and its PNG. The row's geometry spares a new segmentation."""
    row, png = crop
    iris = iris_in_crop(Iris.from_numbers(row.geometry), params.window_radii, params.size)
    return encode(normalize(from_png(png), iris))


def _reject_duplicates(
    params: IrisCropParams,
    rows: list[ManifestRow],
    png_of: Callable[[int], bytes],
    base: Shards | None,
) -> list[ManifestRow]:
    kept = [index for index, row in enumerate(rows) if not row.reason]
    base_rows = base.rows if base else []
    compared = [*base_rows, *(rows[index] for index in kept)]

    def read(index: int) -> bytes:
        if base and index < len(base):
            return base.read(index, "png")
        return png_of(kept[index - len(base_rows)])

    codes = list(
        track(_encode_in_batches(params, compared, read), "Encoding irises", len(compared))
    )
    duplicates = find_duplicates(compared, codes, len(base_rows))
    splits = {row.person: row.split for row in compared}
    for name, first in duplicates.names.items():
        log_alias(name, splits[name], first, splits[first])
    result = [_in_no_split(row, ALIAS) if row.person in duplicates.names else row for row in rows]
    for index, owner in duplicates.files.items():
        row = compared[index]
        log(f"Left out {row.source!r}: it matches {owner!r}, and is filed under {row.person!r}.")
        result[kept[index - len(base_rows)]] = _in_no_split(row, MISLABELLED)
    return result


def _encode_in_batches(
    params: IrisCropParams, rows: Sequence[ManifestRow], read: Callable[[int], bytes]
) -> Iterator[IrisCode]:
    for start in range(0, len(rows), _CROPS_IN_MEMORY):
        indices = range(len(rows))[start : start + _CROPS_IN_MEMORY]
        yield from parallel_map(partial(encode_crop, params), [(rows[i], read(i)) for i in indices])


def _in_no_split(row: ManifestRow, reason: str) -> ManifestRow:
    return replace(row, split="", reason=row.reason or reason)
