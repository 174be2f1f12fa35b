"""Finds images that show a person's eyes under other names."""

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
from pipeline.site.erasure.originals import is_capture

_BASE_IMAGES_PER_EYE = 2


def find_lookalikes(
    their_entries: Sequence[Entry], other_entries: Sequence[Entry]
) -> list[ManifestRow]:
    """Matches a person's irises against every capture, and a few images of each base data eye."""
    if not (their_entries := [entry for entry in their_entries if entry.row.eye]):
        return []
    other_entries = [entry for entry in other_entries if entry.row.eye]
    base = [entry for entry in other_entries if not is_capture(entry)]
    base_rows = [entry.row for entry in base]
    candidates = [base[index] for index in sample_per_eye(base_rows, _BASE_IMAGES_PER_EYE)]
    candidates += [entry for entry in other_entries if is_capture(entry)]
    codes = list(parallel_map(_encode, candidates, "Matching the other images"))
    nearest = hamming_distances(codes, list(map(_encode, their_entries))).min(
        axis=1, initial=FAILURE_DISTANCE
    )
    return [
        entry.row
        for entry, distance in zip(candidates, nearest, strict=True)
        if distance <= CERTAIN_MATCH
    ]


def _encode(entry: Entry) -> IrisCode | None:
    try:
        return encode_frame(decode_original(entry.read(), "L"))
    except UnusableImageError:
        return None
