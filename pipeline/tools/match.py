"""Compares two iris images with the matcher that evaluation uses."""

from dataclasses import dataclass
from pathlib import Path

from biorestore.errors import UnusableImageError
from biorestore.images.decoding import read_image
from biorestore.images.record import is_synthesised
from biorestore.iris.matchers.iris_code import (
    DEFAULT_THRESHOLD,
    IrisCode,
    encode,
    hamming_distances,
)
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from biorestore.iris.normalization import normalize
from biorestore.iris.quality import measure_quality
from biorestore.iris.segmentation import OFF_AXIS, segment
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.training.weights import read_metadata


@dataclass(frozen=True)
class _Capture:
    path: Path
    code: IrisCode
    sharp: bool
    restored: bool


@dataclass(frozen=True)
class MatchResult:
    distance: float
    threshold: float
    threshold_source: str
    match: bool
    restored: list[str]  # The inputs that hold synthesised detail.


def match_files(first: Path, second: Path, threshold: float | None) -> MatchResult:
    probe, reference = captures = _read_capture(first), _read_capture(second)
    if all(capture.restored or not capture.sharp for capture in captures):
        raise UserError(
            f"{first} and {second} are both blurred or restored, and such irises match by chance: "
            "make one of them a sharp, original capture."
        )
    distance = round(float(hamming_distances([probe.code], [reference.code])[0, 0]), 4)
    if distance == FAILURE_DISTANCE:
        raise UserError(
            f"{first} and {second} show too little of the same part of an iris: give images of "
            "wide-open eyes."
        )
    threshold, source = _workspace_threshold() if threshold is None else (threshold, "given")
    names = [str(capture.path) for capture in captures if capture.restored]
    return MatchResult(distance, threshold, source, distance <= threshold, names)


def _workspace_threshold() -> tuple[float, str]:
    """Returns the threshold and its source. It depends on the data alone, not on the model."""
    here, default = Path.cwd(), "the default, set on IIT Delhi's camera"
    workspace = next(
        (folder for folder in (here, *here.parents) if (folder / paths.PARAMS).exists()), None
    )
    if not workspace:
        return DEFAULT_THRESHOLD, f"{default}: this folder is in no workspace"
    if not (weights := workspace / paths.weights("iris_adapt")).exists():
        return DEFAULT_THRESHOLD, f"{default}: `dvc repro iris_adapt` sets this workspace's own"
    if not (calibration := read_metadata(weights).calibration):
        return DEFAULT_THRESHOLD, f"{default}: iris_adapt has set none on real validation eyes"
    return calibration.threshold, f"this workspace's own, set on {calibration.eyes} validation eyes"


def _read_capture(path: Path) -> _Capture:
    try:
        with path.open("rb") as file:
            image = read_image(file)
        frame = image.as_mode("L")
        iris = segment(frame)
    except OSError as error:
        raise UserError(f"Can't read {path} ({error.strerror}): name an image file.") from None
    except UnusableImageError as error:
        advice = "" if str(error) == OFF_AXIS else "; give a near-infrared image of an eye"
        raise UserError(f"{path}: {error}{advice}.") from None
    code, quality = encode(normalize(frame, iris)), measure_quality(frame, iris)
    return _Capture(path, code, quality.is_in_focus, is_synthesised(image.text_entries))
