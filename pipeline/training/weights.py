"""Weights files: safetensors, with the network's configuration and a format version inside.

PyTorch takes seconds to import, so only the functions that touch tensors import it.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from biorestore import atomic
from pipeline.core.errors import UserError

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 1
C = TypeVar("C")
M = TypeVar("M", bound="nn.Module")


@dataclass(frozen=True)
class ThresholdCalibration:
    """The iris code's threshold, and the number of validation eyes that it was set on."""

    threshold: float
    eyes: int


@dataclass(frozen=True)
class WeightsMetadata:
    """What a weights file says of itself. The last two are a finished iris model's."""

    format: int
    network: str
    config: dict[str, Any]
    sample_data: bool  # It learnt from the built-in data alone.
    partly_sample_data: bool = False  # It learnt from that, and from real images too.
    limits: dict[str, float] = field(default_factory=dict)
    calibration: ThresholdCalibration | None = None  # Only ever from real eyes.


def stored_name(network_class: Callable[..., Any]) -> str:
    """What a file calls its network: the class's name, unless that has a `stored_name`."""
    return getattr(network_class, "stored_name", network_class.__name__)


def save_weights(
    path: Path,
    network: "nn.Module",
    sample_data: bool,
    limits: Mapping[str, float] | None = None,
    calibration: ThresholdCalibration | None = None,
    partly_sample_data: bool = False,
) -> None:
    """The network keeps its configuration, a dataclass, as `config`."""
    from safetensors.torch import save

    config: Any = network.config
    as_json = TypeAdapter(type(config)).dump_python(config, mode="json")
    about = WeightsMetadata(
        format=FORMAT_VERSION,
        network=stored_name(type(network)),
        config=as_json,
        sample_data=sample_data,
        partly_sample_data=partly_sample_data,
        limits=dict(limits or {}),
        calibration=calibration,
    )
    tensors = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    # One entry: safetensors orders several at random, and equal weights would hash differently.
    atomic.write(path, save(tensors, {"biorestore": json.dumps(asdict(about))}))


def read_metadata(path: Path) -> WeightsMetadata:
    try:
        with safe_open(path, "numpy") as file:
            about = json.loads((file.metadata() or {})["biorestore"])
        if about["format"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a later biorestore: upgrade to read it.")
        return TypeAdapter(WeightsMetadata).validate_python(about)
    except (OSError, SafetensorError, KeyError, ValidationError):
        raise UserError(
            f"{path} is missing or holds no biorestore weights: run `dvc repro`."
        ) from None


def load_weights(path: Path, build: Callable[[C], M], config_type: type[C]) -> M:
    """The network in the file, in evaluation mode on the CPU."""
    from safetensors.torch import load_file

    about = read_metadata(path)
    if about.network != (name := stored_name(build)):
        raise UserError(f"{path} holds a {about.network}: give the weights of a {name}.")
    try:
        network = build(TypeAdapter(config_type).validate_python(about.config))
        network.load_state_dict(load_file(path))
    except (RuntimeError, ValidationError):
        raise UserError(
            f"The weights in {path} don't fit the {about.network} that it describes: copy it "
            "again, or restore it with `dvc checkout --force`."
        ) from None
    return network.eval()
