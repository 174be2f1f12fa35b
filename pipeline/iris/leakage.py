"""Keeps each person's irises in one split, whatever names they were filed under."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from tempfile import TemporaryFile

from pipeline.data.images import from_png
from pipeline.data.manifest import Row
from pipeline.data.preparing import Sample
from pipeline.data.shards import Shards
from pipeline.iris.duplicates import find_duplicates
from pipeline.iris.geometry import Iris, within_crop
from pipeline.iris.matcher import IrisCode, encode
from pipeline.iris.params import IrisCrop
from pipeline.iris.unwrap import unwrap
from pipeline.parallel import parallel_map
from pipeline.progress import say, track

ALIAS = "the person is also filed under another name"
MISLABELLED = "the iris is also filed under another name"
_CROPS_IN_MEMORY = 1024


def without_leaks(
    params: IrisCrop, samples: Iterable[Sample], base: Shards | None = None
) -> Iterator[Sample]:
    """Rejects the samples that duplicate an earlier name, among them or in the `base` data.

    Those rows lose their split too: evaluation and the gate use a split's rejected rows.
    """
    # The crops wait on disk, in a file that has no name and so can't outlive the stage.
    with TemporaryFile(dir=".") as waiting:
        rows, sizes = [], []
        for row, fields in samples:
            rows.append(row)
            sizes.append(waiting.write(fields.get("png", b"")))
        offsets = list(accumulate(sizes, initial=0))

        def png_of(index: int) -> bytes:
            waiting.seek(offsets[index])
            return waiting.read(sizes[index])

        for index, row in enumerate(_judged(params, rows, png_of, base)):
            yield row, {} if row.reason else {"png": png_of(index)}


def say_alias(name: str, split: str, first: str, first_split: str) -> None:
    say(f"Left out {name!r} ({split}): the same person as {first!r} ({first_split}).")


def code_of(params: IrisCrop, crop: tuple[Row, bytes]) -> IrisCode:
    """From a row and its crop as a PNG."""
    row, png = crop
    iris = within_crop(Iris.from_numbers(row.geometry), params.window_radii, params.size)
    return encode(unwrap(from_png(png), iris))


def _judged(
    params: IrisCrop, rows: list[Row], png_of: Callable[[int], bytes], base: Shards | None
) -> list[Row]:
    kept = [index for index, row in enumerate(rows) if not row.reason]
    base_rows = base.rows if base else []
    compared = [*base_rows, *(rows[index] for index in kept)]

    def read(index: int) -> bytes:
        if base and index < len(base):
            return base.read(index, "png")
        return png_of(kept[index - len(base_rows)])

    codes = list(track(_codes(params, compared, read), "Encoding irises", len(compared)))
    found = find_duplicates(compared, codes, len(base_rows))
    splits = {row.person: row.split for row in compared}
    for name, first in found.names.items():
        say_alias(name, splits[name], first, splits[first])
    judged = [_in_no_split(row, ALIAS) if row.person in found.names else row for row in rows]
    for index, owner in found.files.items():
        row = compared[index]
        say(f"Left out {row.source!r}: it matches {owner!r}, and is filed under {row.person!r}.")
        judged[kept[index - len(base_rows)]] = _in_no_split(row, MISLABELLED)
    return judged


def _codes(
    params: IrisCrop, rows: Sequence[Row], read: Callable[[int], bytes]
) -> Iterator[IrisCode]:
    for start in range(0, len(rows), _CROPS_IN_MEMORY):
        indices = range(len(rows))[start : start + _CROPS_IN_MEMORY]
        yield from parallel_map(partial(code_of, params), [(rows[i], read(i)) for i in indices])


def _in_no_split(row: Row, reason: str) -> Row:
    return replace(row, split="", reason=row.reason or reason)
