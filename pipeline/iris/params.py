"""The iris branch's sections of params.yaml, which says what each key means."""

import shlex
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.core.errors import UserError
from pipeline.core.params import (
    Count,
    Fraction,
    ParamsSection,
    Positive,
    PreparationParams,
    Size,
    TrainingParams,
    Weight,
)

Widths = Annotated[list[Annotated[int, Field(gt=0, multiple_of=4)]], Field(min_length=2)]


class SampleIrisParams(ParamsSection):
    section = "sample_iris"
    seed: Count
    people: Annotated[int, Field(gt=0, le=999)]
    captures: Annotated[int, Field(ge=2, le=99)]


class IrisCropParams(PreparationParams):
    section = "iris_crop"
    size: Literal[64, 128, 256, 512]
    window_radii: Annotated[float, Field(ge=2, le=4)]
    min_radius: Weight
    min_visible: Fraction
    min_sharpness: Weight


class IrisPriorParams(TrainingParams):
    section = "iris_prior"
    widths: Widths
    latent_size: Size
    mapping_layers: Size
    channels: Literal[1, 3]
    mixing: Fraction
    r1: Weight
    path_length: Weight
    average_kimg: Positive
    augment_kimg: Positive
    kid_images: Count


class IrisTrainParams(TrainingParams):
    section = "iris_train"
    optimizer: Literal["adam", "muon"]
    network: str  # `build_network` checks it, because the list of names needs PyTorch.
    widths: Widths
    heads: Annotated[list[Size], Field(min_length=1)]
    residual: bool
    pretrained_prior: bool
    transformer: bool
    steering: Literal["split", "whole", "sum"]
    deconvolution: Literal[0, 32, 64, 128]
    degradation: Literal["camera", "paper", "capture"]
    shift: Annotated[float, Field(ge=0, le=0.25)]
    schedule: Literal["constant", "cosine"]
    momentum: Annotated[float, Field(ge=0, lt=1)]
    clip: Weight
    average_decay: Fraction
    l1: Positive
    sheet: Weight
    pyramid: Weight
    pyramid_steps: Count
    perceptual: Weight
    style: Weight
    vgg: Literal["vgg16.tv_in1k", "vgg19.tv_in1k"]
    adversarial: Weight
    r1: Weight

    @model_validator(mode="after")
    def _heads_fit_widths(self) -> Self:
        levels = zip(self.widths[::-1], self.heads, strict=False)
        if len(self.heads) > len(self.widths) or any(width % heads for width, heads in levels):
            raise ValueError("each of heads must divide a width, counting from the last of widths")
        if self.deconvolution and not self.residual:
            raise ValueError("deconvolution needs residual: true, or must be 0")
        return self


class IrisAdaptParams(TrainingParams):
    section = "iris_adapt"
    capture_share: Fraction


class IrisEvaluateParams(ParamsSection):
    section = "iris_evaluate"
    model: Literal["iris_adapt", "iris_train"]
    split: Literal["val", "test"]
    degradation: Literal["paper", "capture"]
    frames: Size
    lpips_images: Count
    resamples: Annotated[int, Field(ge=40)]


class ExternalMatcherParams(ParamsSection):
    section = "own_matcher"
    command: str
    minutes: Positive

    @model_validator(mode="after")
    def _splits_into_words(self) -> Self:
        shlex.split(self.command)
        return self


def check_compatible(crop: IrisCropParams, prior: IrisPriorParams, train: IrisTrainParams) -> None:
    """Checks the rules that involve more than one section."""
    if 2 << len(prior.widths) > crop.size:
        raise UserError(
            f"params.yaml: iris_prior.widths reaches {2 << len(prior.widths)} px, past "
            "iris_crop.size; give it fewer entries."
        )
    if len(train.widths) != len(prior.widths):
        raise UserError(
            "params.yaml: iris_train.widths must have as many entries as iris_prior.widths."
        )
