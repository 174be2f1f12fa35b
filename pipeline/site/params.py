"""The `retrain` section of params.yaml, which no stage depends on."""

from typing import Annotated

from pydantic import Field

from pipeline.params import Fraction, Section, Size


class Retrain(Section):
    section = "retrain"
    min_new: Size
    per_eye: Annotated[int, Field(ge=2)]
    refresh_days: Size
    idle_nights: Size
    min_gain: Fraction
    lucky_one_in: Annotated[int, Field(ge=2, le=10_000)]
    max_far_rise: Fraction
    max_tar_loss: Fraction
    max_training_rise: Fraction
