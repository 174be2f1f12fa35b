"""Images under other names that show the same eyes as one person's."""

from collections.abc import Sequence

from pipeline import paths
from pipeline.data.images import UnusableImageError
from pipeline.data.manifest import FILE_NAME, Row
from pipeline.data.pictures import decode
from pipeline.data.shards import Shards
from pipeline.data.survey import Entry
from pipeline.iris.matcher import CLEAR, IrisCode, distances, find_code
from pipeline.iris.pairwise import FAILED
from pipeline.iris.selection import few_per_eye
from pipeline.parallel import parallel_map

_BASE_IMAGES_PER_EYE = 2


def lookalikes(theirs: Sequence[Entry], others: Sequence[Entry]) -> list[Row]:
    """Among the `others`, and in the base data."""
    if not theirs:
        return []
    gallery, rows = list(map(_code_of, theirs)), [entry.row for entry in others]
    codes = list(parallel_map(_code_of, others, "Matching the other captures"))
    if (paths.IRIS_CROPS / FILE_NAME).exists():
        base = Shards(paths.IRIS_CROPS)
        chosen = few_per_eye(base.rows, _BASE_IMAGES_PER_EYE)
        rows += [base.rows[index] for index in chosen]
        codes += parallel_map(find_code, list(map(base.image, chosen)), "Matching the base data")
    nearest = distances(codes, gallery).min(axis=1, initial=FAILED)
    return [row for row, distance in zip(rows, nearest, strict=True) if distance <= CLEAR]


def _code_of(entry: Entry) -> IrisCode | None:
    try:
        return find_code(decode(entry.read(), "L"))
    except UnusableImageError:
        return None
