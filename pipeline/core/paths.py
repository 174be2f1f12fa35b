"""Where stages find each other's results, relative to the workspace. dvc.yaml names the same."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
LOCK = Path("dvc.lock")

SAMPLE = Path("data/sample")
RAW = Path("data/raw")
CAPTURES = Path("data/captures")
MORPHABLE_FILES = Path("data/morphable")

IRIS_CROPS = Path("data/prepared/iris")
CAPTURE_CROPS = Path("data/prepared/captures")
ALIGNED_FACES = Path("data/prepared/face")
FACE_PRIORS = Path("data/prepared/priors")

RUNS = Path("runs")
REPORTS = Path("reports")

# Checkpoints, locks and MLflow's store: what outlives a stage but is no result of it.
STATE = Path(".biorestore")
MLFLOW_STORE = STATE / "mlflow.db"
MATCHING = STATE / "matching"  # The images that a user's matcher is reading.
STUDY, STUDY_VARIABLE = STATE / "study", "BIORESTORE_STUDY"
LOCAL_SITE = STATE / "site"  # The capture ledger, until there is a DVC remote.
SEARCHING = STATE / "searching"  # An old version of the data, while `forget` reads it.
FORGOTTEN = STATE / "forgotten-v1.json"  # A copy of the ledger's tombstones.
HAD_LEDGER = STATE / "had-a-ledger"  # `retrain` or `forget` has run here.
DRY_RUN = STATE / "rehearsal"  # Where `check` tries each stage.


def state_folder() -> Path:
    """The real workspace's state folder, even in the copy that `dvc exp run --temp` works in."""
    folder = Path(os.environ.get("DVC_ROOT", ".")).resolve() / STATE
    folder.mkdir(exist_ok=True)
    return folder


def unpublished() -> Path:
    """The folder of finished runs that MLflow didn't take, each laid out like a workspace."""
    return state_folder() / "unpublished"


def slug(stage: str) -> str:
    """A stage's name as a file name: `face_train@4` becomes `face_train_x4`."""
    return stage.replace("@", "_x")


def weights(stage: str) -> Path:
    return Path("weights") / f"{slug(stage)}.safetensors"


def journal(stage: str) -> Path:
    return RUNS / slug(stage)


def study() -> str:
    """The name of the study that this process is part of, or an empty string."""
    return os.environ.get(STUDY_VARIABLE, "")


def checkpoints(stage: str) -> Path:
    """A stage's checkpoint folder.

    A study has its own, which outlives its temporary copy and never displaces the workspace's.
    """
    return (state_folder() / STUDY.name if study() else STATE) / "checkpoints" / slug(stage)


def lock(name: str) -> Path:
    return STATE / "locks" / slug(name)


def pointers() -> list[Path]:
    """The `.dvc` files of the data that no stage makes."""
    return sorted([*RAW.parent.glob("*.dvc"), *RAW.glob("*.dvc")])
