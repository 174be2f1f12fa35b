"""Reads and checks the whole of params.yaml, and edits it without losing its comments."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.params import Fraction, ParamsSection, Size, closest_name
from pipeline.face import params as face
from pipeline.iris import params as iris


class RetrainParams(ParamsSection):
    """A site's retraining policy. It is apart from the iris sections, so no stage imports it."""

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

    @property
    def min_people(self) -> int:
        """With fewer people, the gate's p-value would be too high even if all of them gained."""
        return (self.lucky_one_in - 1).bit_length()


SECTIONS: tuple[type[ParamsSection], ...] = (
    iris.SampleIrisParams,
    iris.IrisCropParams,
    iris.IrisPriorParams,
    iris.IrisTrainParams,
    iris.IrisAdaptParams,
    iris.IrisEvaluateParams,
    iris.ExternalMatcherParams,
    RetrainParams,
    face.SampleFaceParams,
    face.FaceAlignParams,
    face.FaceMorphableParams,
    face.FaceRegressorParams,
    face.FacePriorsParams,
    face.FaceTrainParams,
    face.FaceEvaluateParams,
)
Values = Mapping[str, Mapping[str, Any]]
_ByKey = dict[tuple[str, str], Any]  # By section and key.
PROFILES = ("demo", "cpu", "gpu", "paper")
_CLEAR_MARGIN = 1 / 3  # A share of the keys in which two profiles differ.


@dataclass(frozen=True)
class ParamChange:
    key: str
    old: object
    new: object


def read_params() -> dict[str, Any]:
    """Returns the workspace's params.yaml, with every section checked."""
    values = _load(YAML(typ="safe", pure=True), paths.PARAMS)
    check_params(values)
    return values


def check_params(values: Mapping[str, Any]) -> None:
    known = [section_type.section for section_type in SECTIONS]
    for name in values:
        if name not in known:
            guess = closest_name(str(name), known)
            raise UserError(f"params.yaml: unknown section {name}; did you mean {guess}?")
    for section_type in SECTIONS:
        section_type.parse(values)
    iris.check_compatible(
        iris.IrisCropParams.parse(values),
        iris.IrisPriorParams.parse(values),
        iris.IrisTrainParams.parse(values),
    )


def require_folders(values: Mapping[str, Any]) -> None:
    """Refuses a parameter that names a missing folder, unless a stage or DVC will provide it."""
    provided = [paths.SAMPLE / "iris", paths.SAMPLE / "face"]
    provided += [pointer.with_suffix("") for pointer in paths.pointers()]
    for key in ("iris_crop.source", "face_align.source", "face_morphable.folder"):
        section, _, name = key.partition(".")
        folder = Path(values[section][name])
        will_be_provided = any(folder.is_relative_to(p) and not p.exists() for p in provided)
        if not (folder.exists() or will_be_provided):
            raise UserError(f"params.yaml: {key} is {folder}, which doesn't exist; correct it.")


def read_profile(name: str) -> Values:
    return _load(YAML(), Path(__file__).with_name("profiles") / f"{name}.yaml")


def update_params(values: Values) -> list[ParamChange]:
    yaml = YAML()
    document = _load(yaml, paths.PARAMS)
    changes = []
    for section, keys in values.items():
        if not isinstance(present := document.get(section) or {}, dict):
            raise UserError(f"params.yaml: {section} holds no keys; restore it from git.")
        document[section] = present
        for key, new in keys.items():
            if key not in present or present[key] != new:
                changes.append(ParamChange(f"{section}.{key}", present.get(key), new))
                present[key] = new
    if changes:
        yaml.dump(document, text := io.BytesIO())
        atomic.write(paths.PARAMS, text.getvalue())
    return changes


def add_missing_params(recipes: Mapping[str, Values]) -> list[ParamChange]:
    """Adds missing keys, with the values of the profile that params.yaml follows.

    `recipes` has each profile's whole recipe.
    """
    current = _by_key(_load(YAML(typ="safe", pure=True), paths.PARAMS))
    profiles = {name: _by_key(recipe) for name, recipe in recipes.items()}
    candidates = {
        name: values
        for name, values in profiles.items()
        if not any(_is_clearly_nearer(current, other, than=values) for other in profiles.values())
    } or profiles
    missing: dict[str, dict[str, Any]] = {}
    ambiguous = []
    for (section, key), value in next(iter(candidates.values())).items():
        if (section, key) not in current:
            missing.setdefault(section, {})[key] = value
            choices = {name: values[section, key] for name, values in candidates.items()}
            if any(choice != value for choice in choices.values()):
                listed = ", ".join(f"{name} has {json.dumps(x)}" for name, x in choices.items())
                ambiguous.append(f"\n  {section}.{key}: {listed}")
    if ambiguous:
        raise UserError(
            "params.yaml lacks the keys below, and its other values follow no one profile. Add "
            "them yourself, or replace the whole recipe with `biorestore init . --profile NAME`."
            + "".join(ambiguous)
        )
    return update_params(missing)


def _by_key(values: Mapping[str, Any]) -> _ByKey:
    sections = {name: keys for name, keys in values.items() if isinstance(keys, Mapping)}
    return {(name, key): value for name, keys in sections.items() for key, value in keys.items()}


def _is_clearly_nearer(current: _ByKey, profile: _ByKey, than: _ByKey) -> bool:
    """Counts matching values, because users edit some and a release may change a profile's."""
    differing = [key for key in profile if key in current and profile[key] != than[key]]
    margin = sum((current[key] == profile[key]) - (current[key] == than[key]) for key in differing)
    return bool(margin > _CLEAR_MARGIN * len(differing))


def _load(yaml: YAML, path: Path) -> dict[str, Any]:
    if not path.exists():
        raise UserError(
            f"There is no {path} here: run this in a workspace, as `biorestore init` makes."
        )
    try:
        values = yaml.load(path)
    except MarkedYAMLError as error:
        raise UserError(
            f"{path}, line {error.problem_mark.line + 1}: {error.problem}; correct it."
        ) from None
    except YAMLError:
        raise UserError(f"{path} isn't UTF-8 text: save it as UTF-8.") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no sections: restore it from git.")
    return values
