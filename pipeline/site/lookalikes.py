"""Images under other names that show the same eyes as one person's."""

from collections.abc import Sequence

from pipeline.data.images import UnusableImageError
from pipeline.data.manifest import Row
from pipeline.data.pictures import decode
from pipeline.data.survey import Entry
from pipeline.iris.matcher import CLEAR, IrisCode, distances, find_code
from pipeline.iris.pairwise import FAILED
from pipeline.iris.selection import few_per_eye
from pipeline.parallel import parallel_map
from pipeline.site.originals import is_a_capture

_BASE_IMAGES_PER_EYE = 2


def lookalikes(theirs: Sequence[Entry], others: Sequence[Entry]) -> list[Row]:
    """Among the other irises: every capture, and a few of each eye in the base data."""
    if not (theirs := [entry for entry in theirs if entry.row.eye]):
        return []
    others = [entry for entry in others if entry.row.eye]
    base = [entry for entry in others if not is_a_capture(entry)]
    chosen = [base[i] for i in few_per_eye([entry.row for entry in base], _BASE_IMAGES_PER_EYE)]
    chosen += [entry for entry in others if is_a_capture(entry)]
    codes = list(parallel_map(_code_of, chosen, "Matching the other images"))
    nearest = distances(codes, list(map(_code_of, theirs))).min(axis=1, initial=FAILED)
    return [entry.row for entry, distance in zip(chosen, nearest, strict=True) if distance <= CLEAR]


def _code_of(entry: Entry) -> IrisCode | None:
    try:
        return find_code(decode(entry.read(), "L"))
    except UnusableImageError:
        return None
