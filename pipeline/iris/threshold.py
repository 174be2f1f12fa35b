"""The distance at which two irises match, calibrated on validation people's clean images."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from pipeline.data.manifest import Row
from pipeline.data.shards import Shards
from pipeline.evaluation.verification import Protocol, can_bound, threshold_for
from pipeline.iris.geometry import Floats
from pipeline.iris.matcher import CLEAR, distances, find_code
from pipeline.iris.pairwise import FAILED
from pipeline.iris.selection import few_per_eye
from pipeline.parallel import parallel_map
from pipeline.training.weights import Calibration

FAR = 0.001
EYES, PER_EYE = 200, 4  # At most, of each data set.
MIN_EYES = 10  # Fewer say too little of their camera.
_EYES_TO_FIT = 4
# In deviations, over the root of the number of eyes. With it, 2 to 33 people drawn from IIT
# Delhi's training and validation people gave all of those people a mean FAR of 0.001 or less.
_MARGIN = 8


def calibrate_threshold(sets: Sequence[Shards]) -> Calibration:
    """The iris code's."""
    chosen = [(crops, index) for crops in sets for index in few_per_eye(crops.rows, PER_EYE, EYES)]
    rows = [crops.rows[index] for crops, index in chosen]
    codes = list(parallel_map(find_code, [crops.image(index) for crops, index in chosen]))
    table, sources = distances(codes, codes), [str(crops.folder) for crops, _ in chosen]
    threshold = safe_threshold(table, impostor_pairs(table, rows), rows, sources)
    return Calibration(threshold, len(set(_eyes(rows))))


def impostor_pairs(code_distances: Floats, rows: Sequence[Row]) -> NDArray[np.bool_]:
    """Pairs of different eyes. Two that clearly match are one eye under two names."""
    eyes, impostor = _eyes(rows), Protocol(rows, rows).impostor
    alike = np.zeros((len(set(eyes)),) * 2, bool)
    one, other = np.nonzero(code_distances < CLEAR)
    alike[eyes[one], eyes[other]] = True
    return np.asarray(impostor & ~alike[np.ix_(eyes, eyes)])


def safe_threshold(
    table: Floats, impostor: NDArray[np.bool_], rows: Sequence[Row], sources: Sequence[str]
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
    counted, compared = threshold_for(impostors, FAR), impostors[impostors < FAILED]
    if not len(compared):
        return CLEAR
    if can_bound(eyes, FAR):
        return counted
    deviations = -ndtri(FAR) + _MARGIN / np.sqrt(eyes)
    fitted = compared.mean() - deviations * compared.std() if eyes >= _EYES_TO_FIT else CLEAR
    return min(counted, max(CLEAR, round(float(fitted), 4)))


def _eyes(rows: Sequence[Row]) -> NDArray[np.int64]:
    """A number for each row's eye, from 0."""
    return np.unique([f"{row.person}/{row.eye}" for row in rows], return_inverse=True)[1]
