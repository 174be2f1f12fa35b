"""Compares two iris images with the matcher that evaluation uses."""

from dataclasses import dataclass
from pathlib import Path

from pipeline import paths
from pipeline.data.images import UnusableImageError
from pipeline.data.pictures import read_picture
from pipeline.errors import UserError
from pipeline.iris.likeness import find_iris
from pipeline.iris.matcher import THRESHOLD, IrisCode, distances, encode
from pipeline.iris.pairwise import FAILED
from pipeline.iris.pattern import measure_pattern
from pipeline.iris.unwrap import unwrap
from pipeline.restoring.record import is_synthesised
from pipeline.training.weights import read_about


@dataclass(frozen=True)
class _Capture:
    path: Path
    code: IrisCode
    sharp: bool
    restored: bool


@dataclass(frozen=True)
class Comparison:
    distance: float
    threshold: float
    threshold_source: str
    match: bool
    restored: list[str]  # Those of the two that hold synthesised detail.


def compare(first: Path, second: Path, threshold: float | None) -> Comparison:
    one, other = both = _read(first), _read(second)
    if all(capture.restored or not capture.sharp for capture in both):
        raise UserError(
            f"{first} and {second} are both blurred or restored, and such irises match by chance: "
            "make one of them a sharp, original capture."
        )
    distance = round(float(distances([one.code], [other.code])[0, 0]), 4)
    if distance == FAILED:
        raise UserError(
            f"{first} and {second} show too little of the same part of an iris: give images of "
            "wide-open eyes."
        )
    threshold, source = _own_threshold() if threshold is None else (threshold, "given")
    names = [str(capture.path) for capture in both if capture.restored]
    return Comparison(distance, threshold, source, distance <= threshold, names)


def _own_threshold() -> tuple[float, str]:
    """And where it came from. It follows from the data alone, whichever model is live."""
    here, default = Path.cwd(), "the default, set on IIT Delhi's camera"
    workspace = next((one for one in (here, *here.parents) if (one / paths.PARAMS).exists()), None)
    if not workspace:
        return THRESHOLD, f"{default}: this folder is in no workspace"
    if not (weights := workspace / paths.weights("iris_adapt")).exists():
        return THRESHOLD, f"{default}: `dvc repro iris_adapt` sets this workspace's own"
    if not (own := read_about(weights).calibration):
        return THRESHOLD, f"{default}: iris_adapt has set none on real validation eyes"
    return own.threshold, f"this workspace's own, set on {own.eyes} validation eyes"


def _read(path: Path) -> _Capture:
    try:
        with path.open("rb") as file:
            picture = read_picture(file)
        frame = picture.as_mode("L")
        iris = find_iris(frame)
    except OSError as error:
        raise UserError(f"Can't read {path} ({error.strerror}): name an image file.") from None
    except UnusableImageError as error:
        raise UserError(f"{path}: {error}; give a near-infrared image of an eye.") from None
    code, pattern = encode(unwrap(frame, iris)), measure_pattern(frame, iris)
    return _Capture(path, code, pattern.is_fine, is_synthesised(picture))
