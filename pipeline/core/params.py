"""The base of the typed sections of params.yaml. Nothing here imports a heavy library."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pipeline.core.errors import UserError

Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def closest_name(word: str, known: list[str]) -> str:
    return difflib.get_close_matches(word, known, n=1, cutoff=0)[0]


class ParamsSection(BaseModel):
    """One section of params.yaml. No key has a default: the file is the whole recipe."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)
    section: ClassVar[str]

    @classmethod
    def parse(cls, params: Mapping[str, Any]) -> Self:
        """Reads this class's section from the contents of params.yaml."""
        values = params.get(cls.section)
        if not isinstance(values, Mapping):
            raise UserError(f"params.yaml has no section {cls.section}: restore it from git.")
        for key in values:
            if key not in cls.model_fields:
                guess = closest_name(str(key), list(cls.model_fields))
                raise UserError(
                    f"params.yaml: unknown key {cls.section}.{key}; did you mean {guess}?"
                )
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            first = error.errors()[0]
            location = ".".join([cls.section, *map(str, first["loc"][:1])])
            if first["type"] == "missing":
                raise UserError(f"params.yaml: {location} is missing; add it.") from None
            problem = first["msg"].removeprefix("Value error, ")
            value_text = f" is {first['input']!r}, but" if first["loc"] else ":"
            raise UserError(
                f"params.yaml: {location}{value_text} {problem[0].lower()}{problem[1:]}."
            ) from None


class PreparationParams(ParamsSection):
    """What the first stage of either branch needs."""

    source: Annotated[str, Field(min_length=1)]
    allow_sample: bool
    val_fraction: Fraction
    test_fraction: Fraction
    max_rejected: Fraction

    @model_validator(mode="after")
    def _leaves_people_for_training(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1:
            raise ValueError("val_fraction and test_fraction must add up to less than 1")
        return self


class TrainingParams(ParamsSection):
    """What every training stage needs."""

    seed: Count
    steps: Size
    batch_size: Size
    lr: Positive
