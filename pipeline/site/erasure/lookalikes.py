"""Images under other names that show the same eyes as one person's."""

from collections.abc import Sequence

from biorestore.errors import UnusableImageError
from biorestore.images.decoding import decode_original
from biorestore.iris.matchers.iris_code import (
    CERTAIN_MATCH,
    IrisCode,
    encode_frame,
    hamming_distances,
)
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from pipeline.core.parallel import parallel_map
from pipeline.data.manifest import ManifestRow, sample_per_eye
from pipeline.data.scan import Entry
from pipeline.site.erasure.originals import is_a_capture

_BASE_IMAGES_PER_EYE = 2


def find_lookalikes(theirs: Sequence[Entry], others: Sequence[Entry]) -> list[ManifestRow]:
    """Among the other irises: every capture, and a few of each eye in the base data."""
    if not (theirs := [entry for entry in theirs if entry.row.eye]):
        return []
    others = [entry for entry in others if entry.row.eye]
    base = [entry for entry in others if not is_a_capture(entry)]
    chosen = [base[i] for i in sample_per_eye([entry.row for entry in base], _BASE_IMAGES_PER_EYE)]
    chosen += [entry for entry in others if is_a_capture(entry)]
    codes = list(parallel_map(_code_of, chosen, "Matching the other images"))
    nearest = hamming_distances(codes, list(map(_code_of, theirs))).min(
        axis=1, initial=FAILURE_DISTANCE
    )
    return [
        entry.row
        for entry, distance in zip(chosen, nearest, strict=True)
        if distance <= CERTAIN_MATCH
    ]


def _code_of(entry: Entry) -> IrisCode | None:
    try:
        return encode_frame(decode_original(entry.read(), "L"))
    except UnusableImageError:
        return None
