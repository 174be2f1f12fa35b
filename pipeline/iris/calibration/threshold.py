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
MIN_EYES = 10  # Fewer eyes say too little about their camera.
_MIN_EYES_TO_FIT = 4
# A safety margin in standard deviations, to be divided by the square root of the number of eyes.
# With it, thresholds set on 2 to 33 of IIT Delhi's training and validation people gave a mean FAR
# of 0.001 or less on all of those people.
_MARGIN = 8


def calibrate_threshold(datasets: Sequence[Shards]) -> ThresholdCalibration:
    """Returns the iris code's threshold, and the number of eyes that it was set on."""
    chosen = [
        (crops, index)
        for crops in datasets
        for index in sample_per_eye(crops.rows, IMAGES_PER_EYE, MAX_EYES)
    ]
    rows = [crops.rows[index] for crops, index in chosen]
    codes = list(parallel_map(encode_frame, [crops.image(index) for crops, index in chosen]))
    distances, sources = hamming_distances(codes, codes), [str(crops.folder) for crops, _ in chosen]
    threshold = safe_threshold(distances, impostor_pairs(distances, rows), rows, sources)
    return ThresholdCalibration(threshold, len(set(_eye_labels(rows))))


def impostor_pairs(code_distances: Floats, rows: Sequence[ManifestRow]) -> NDArray[np.bool_]:
    """Masks the pairs of different eyes. Two eyes that clearly match are aliases, and left out."""
    eyes, impostor = _eye_labels(rows), VerificationProtocol(rows, rows).impostor
    same_eye = np.zeros((len(set(eyes)),) * 2, bool)
    first, second = np.nonzero(code_distances < CERTAIN_MATCH)
    same_eye[eyes[first], eyes[second]] = True
    return np.asarray(impostor & ~same_eye[np.ix_(eyes, eyes)])


def safe_threshold(
    distances: Floats,
    impostor: NDArray[np.bool_],
    rows: Sequence[ManifestRow],
    sources: Sequence[str],
) -> float:
    """Keeps the target FAR over all images, and within each data set that has enough eyes."""
    eyes = _eye_labels(rows)
    return min(
        _threshold(distances[impostor & subset & subset[:, None]], len(set(eyes[subset])))
        for subset in _subsets(eyes, np.array(sources))
    )


def _subsets(eyes: NDArray[np.int64], sources: NDArray[np.str_]) -> Iterator[NDArray[np.bool_]]:
    """Masks all the images, and then each data set's own.

    A large data set must not hide a camera under which different eyes look more alike.
    """
    yield np.ones(len(eyes), bool)
    for subset in (sources == source for source in np.unique(sources)):
        if len(set(eyes[subset])) >= MIN_EYES and not subset.all():
            yield subset


def _threshold(impostors: Floats, eyes: int) -> float:
    """The empirical threshold or, with few eyes, a stricter one from a fitted Gaussian tail.

    A new impostor pair is nearer than the nearest of n pairs once in n + 1 times, so a few pairs
    alone would give too high a FAR.
    """
    empirical = threshold_at_far(impostors, TARGET_FAR)
    compared = impostors[impostors < FAILURE_DISTANCE]
    if not len(compared):
        return CERTAIN_MATCH
    if can_bound_far(eyes, TARGET_FAR):
        return empirical
    deviations = -ndtri(TARGET_FAR) + _MARGIN / np.sqrt(eyes)
    fitted = (
        compared.mean() - deviations * compared.std() if eyes >= _MIN_EYES_TO_FIT else CERTAIN_MATCH
    )
    return min(empirical, max(CERTAIN_MATCH, round(float(fitted), 4)))


def _eye_labels(rows: Sequence[ManifestRow]) -> NDArray[np.int64]:
    """Numbers the distinct eyes from 0, and returns each row's number."""
    return np.unique([f"{row.person}/{row.eye}" for row in rows], return_inverse=True)[1]
