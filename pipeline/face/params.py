"""The face branch's sections of params.yaml, which says what each key means."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.core.params import (
    Count,
    Fraction,
    ParamsSection,
    PreparationParams,
    Size,
    TrainingParams,
    Weight,
)

SCALES = (4, 8)


class SampleFaceParams(ParamsSection):
    section = "sample_face"
    seed: Count
    people: Annotated[int, Field(ge=10)]
    captures: Size


class FaceAlignParams(PreparationParams):
    section = "face_align"
    min_side: Count


class FaceMorphableParams(ParamsSection):
    section = "face_morphable"
    model: Literal["builtin", "ict", "basel"]
    folder: Annotated[str, Field(min_length=1)]
    texture_faces: Annotated[int, Field(ge=2)]


class FaceRegressorParams(TrainingParams):
    section = "face_regressor"
    batch_size: Annotated[int, Field(ge=2)]
    backbone: Literal[
        "small", "resnet18.a1_in1k", "resnet34.a1_in1k", "resnet50.a1_in1k", "resnet101.a1_in1k"
    ]
    input_size: Annotated[int, Field(ge=32)]
    render_size: Annotated[int, Field(ge=16, le=128)]
    rendered_share: Annotated[float, Field(gt=0, le=1)]
    jitter: Annotated[float, Field(ge=0, le=0.25)]
    clean_share: Fraction
    photometric: Weight
    landmarks: Weight
    coefficients: Weight


class FacePriorsParams(ParamsSection):
    section = "face_priors"
    render_size: Literal[32, 64, 128]
    shots: Count


class FaceTrainParams(TrainingParams):
    section = "face_train"
    optimizer: Literal["adam", "muon"]
    schedule: Literal["halving", "cosine"]
    clip: Weight
    loss: Literal["mse", "log_mse"]
    features: Weight
    clean_share: Fraction
    shift: bool
    network: str  # `sam3d_config` checks it, because the list of names needs PyTorch.
    with_prior: bool
    width: Annotated[int, Field(ge=16)]
    condition_width: Size
    spatial_blocks: Count
    channel_blocks: Count
    upsampler: Literal["nearest", "shuffle"]
    residual: bool
    mirror_average: bool


class FaceEvaluateParams(ParamsSection):
    section = "face_evaluate"
    split: Literal["val", "test"]
    prior_shift: Count
    faces: Size
    detect: bool
    recognizer: str
    matcher: str
    lpips_images: Count
    resamples: Annotated[int, Field(ge=40)]

    @model_validator(mode="after")
    def _has_one_judge(self) -> Self:
        if self.recognizer and self.matcher:
            raise ValueError("recognizer and matcher are both set, so clear one of them")
        if self.recognizer and not Path(self.recognizer).is_absolute():
            raise ValueError(
                "recognizer must be an absolute path, since stages run in other folders"
            )
        return self
