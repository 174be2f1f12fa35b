"""The stages by name, and the module that runs each. dvc.yaml has their order."""

from pipeline.core import paths
from pipeline.core.params import PreparationParams
from pipeline.data.scan import Reader
from pipeline.face.datasets.readers import read_faces
from pipeline.face.params import SCALES, FaceAlignParams
from pipeline.iris.datasets.readers import read_irises
from pipeline.iris.params import IrisCropParams

DATASET_READERS: dict[str, tuple[type[PreparationParams], Reader]] = {
    "iris": (IrisCropParams, read_irises),
    "face": (FaceAlignParams, read_faces),
}

PREPARING = {
    "sample@iris": "pipeline.iris.stages.sample",
    "iris_crop": "pipeline.iris.stages.crop",
    "capture_crop": "pipeline.iris.stages.capture_crop",
    "sample@face": "pipeline.face.stages.sample",
    "face_align": "pipeline.face.stages.align",
    "face_morphable": "pipeline.face.stages.morphable",
    "face_priors": "pipeline.face.stages.priors",
}
TRAINING = {
    "iris_prior": "pipeline.iris.stages.prior",
    "iris_train": "pipeline.iris.stages.train",
    "iris_adapt": "pipeline.iris.stages.adapt",
    "face_regressor": "pipeline.face.stages.regressor",
    **{f"face_train@{scale}": "pipeline.face.stages.train" for scale in SCALES},
}
EVALUATING = {
    "iris_evaluate": "pipeline.iris.stages.evaluate",
    "face_evaluate": "pipeline.face.stages.evaluate",
}
TRACKED = TRAINING | EVALUATING
STAGE_MODULES = PREPARING | TRACKED
# The output folder of each stage that reads users' files.
PREPARED_FOLDERS = {
    "iris_crop": paths.IRIS_CROPS,
    "capture_crop": paths.CAPTURE_CROPS,
    "face_align": paths.ALIGNED_FACES,
}
