"""The distance at which two irises match, calibrated on validation people's clean images."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from biorestore.iris.geometry import Floats
from biorestore.iris.matchers.iris_code import CERTAIN_MATCH, encode_frame, hamming_distances
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from pipeline.core.parallel import parallel_map
from pipeline.data.manifest import ManifestRow, sample_per_eye
from pipeline.data.shards import Shards
from pipeline.metrics.verification import VerificationProtocol, can_bound_far, threshold_at_far
from pipeline.training.weights import ThresholdCalibration

TARGET_FAR = 0.001
MAX_EYES, IMAGES_PER_EYE = 200, 4  # At most, of each data set.
MIN_EYES = 10  # Fewer say too little of their camera.
_EYES_TO_FIT = 4
# In deviations, over the root of the number of eyes. With it, 2 to 33 people drawn from IIT
# Delhi's training and validation people gave all of those people a mean FAR of 0.001 or less.
_MARGIN = 8


def calibrate_threshold(sets: Sequence[Shards]) -> ThresholdCalibration:
    """The iris code's."""
    chosen = [
        (crops, index)
        for crops in sets
        for index in sample_per_eye(crops.rows, IMAGES_PER_EYE, MAX_EYES)
    ]
    rows = [crops.rows[index] for crops, index in chosen]
    codes = list(parallel_map(encode_frame, [crops.image(index) for crops, index in chosen]))
    table, sources = hamming_distances(codes, codes), [str(crops.folder) for crops, _ in chosen]
    threshold = safe_threshold(table, impostor_pairs(table, rows), rows, sources)
    return ThresholdCalibration(threshold, len(set(_eyes(rows))))


def impostor_pairs(code_distances: Floats, rows: Sequence[ManifestRow]) -> NDArray[np.bool_]:
    """Pairs of different eyes. Two that clearly match are one eye under two names."""
    eyes, impostor = _eyes(rows), VerificationProtocol(rows, rows).impostor
    alike = np.zeros((len(set(eyes)),) * 2, bool)
    one, other = np.nonzero(code_distances < CERTAIN_MATCH)
    alike[eyes[one], eyes[other]] = True
    return np.asarray(impostor & ~alike[np.ix_(eyes, eyes)])


def safe_threshold(
    table: Floats, impostor: NDArray[np.bool_], rows: Sequence[ManifestRow], sources: Sequence[str]
) -> float:
    """For FAR over all the images, and within each source that has enough eyes."""
    eyes = _eyes(rows)
    return min(
        _threshold(table[impostor & part & part[:, None]], len(set(eyes[part])))
        for part in _parts(eyes, np.array(sources))
    )


def _parts(eyes: NDArray[np.int64], sources: NDArray[np.str_]) -> Iterator[NDArray[np.bool_]]:
    """A large data set must not hide a camera under which different eyes look more alike."""
    yield np.ones(len(eyes), bool)
    for part in (sources == source for source in np.unique(sources)):
        if len(set(eyes[part])) >= MIN_EYES and not part.all():
            yield part


def _threshold(impostors: Floats, eyes: int) -> float:
    """The nearest of n pairs is beaten by 1 in n + 1, so too few eyes need a fitted tail."""
    counted, compared = (
        threshold_at_far(impostors, TARGET_FAR),
        impostors[impostors < FAILURE_DISTANCE],
    )
    if not len(compared):
        return CERTAIN_MATCH
    if can_bound_far(eyes, TARGET_FAR):
        return counted
    deviations = -ndtri(TARGET_FAR) + _MARGIN / np.sqrt(eyes)
    fitted = (
        compared.mean() - deviations * compared.std() if eyes >= _EYES_TO_FIT else CERTAIN_MATCH
    )
    return min(counted, max(CERTAIN_MATCH, round(float(fitted), 4)))


def _eyes(rows: Sequence[ManifestRow]) -> NDArray[np.int64]:
    """A number for each row's eye, from 0."""
    return np.unique([f"{row.person}/{row.eye}" for row in rows], return_inverse=True)[1]
