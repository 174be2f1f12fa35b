"""`biorestore match`: the library's comparison, at the workspace's own threshold."""

from dataclasses import dataclass
from pathlib import Path

from biorestore.iris.matchers.iris_code import DEFAULT_THRESHOLD
from biorestore.matching import match
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.training.weights import read_metadata


@dataclass(frozen=True)
class MatchResult:
    distance: float
    threshold: float
    threshold_source: str
    match: bool
    restored: list[str]  # The inputs that hold synthesised detail.


def match_files(first: Path, second: Path, threshold: float | None) -> MatchResult:
    threshold, source = _workspace_threshold() if threshold is None else (threshold, "given")
    try:
        result = match(first, second, threshold)
    except OSError as error:
        raise UserError(
            f"Can't read {error.filename} ({error.strerror}): name an image file."
        ) from None
    return MatchResult(result.distance, threshold, source, result.match, result.restored)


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
