"""Fetches everything that the given stages would download."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from biorestore.face.detection import detector_file
from models.face.regressor import SMALL
from pipeline.core import paths
from pipeline.data.sources import find_files, images_and_documents
from pipeline.face import params as face
from pipeline.face.datasets.basel import load_basel
from pipeline.face.datasets.celeba import PHOTOGRAPHS
from pipeline.face.datasets.ict import fetch_ict
from pipeline.face.datasets.readers import read_faces
from pipeline.iris import params as iris
from pipeline.training.backbones import (
    FEATURE_BACKBONE,
    KID_BACKBONE,
    LPIPS_BACKBONE,
    backbone_file,
)


def fetch_downloads(stages: Collection[str], params: Mapping[str, Any]) -> None:
    train, regressor = iris.IrisTrainParams.parse(params), face.FaceRegressorParams.parse(params)
    features = face.FaceTrainParams.parse(params).features
    backbones = {
        "iris_prior": iris.IrisPriorParams.parse(params).kid_images and KID_BACKBONE,
        "iris_train": (train.perceptual or train.style) and train.vgg,
        "iris_evaluate": iris.IrisEvaluateParams.parse(params).lpips_images and LPIPS_BACKBONE,
        "face_regressor": regressor.backbone != SMALL and regressor.backbone,
        **{f"face_train@{scale}": features and FEATURE_BACKBONE for scale in face.SCALES},
        "face_evaluate": face.FaceEvaluateParams.parse(params).lpips_images and LPIPS_BACKBONE,
    }
    for stage, name in backbones.items():
        if stage in stages and isinstance(name, str):
            backbone_file(name)

    source = Path(face.FaceAlignParams.parse(params).source)
    detects = "face_evaluate" in stages and face.FaceEvaluateParams.parse(params).detect
    if detects or ("face_align" in stages and _may_be_photographs(source)):
        detector_file()
    morphable = face.FaceMorphableParams.parse(params)
    if "face_morphable" in stages and morphable.model != "builtin":
        (fetch_ict if morphable.model == "ict" else load_basel)(Path(morphable.folder))


def _may_be_photographs(source: Path) -> bool:
    """Assumes so if the data is absent, as it may be on the machine that fills the cache."""
    if not source.exists():
        return not source.is_relative_to(paths.SAMPLE)
    entries = read_faces(*images_and_documents(find_files(source)))
    return any(entry.row.layout == PHOTOGRAPHS for entry in entries)
