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
from pipeline.core.errors import UserError, check_format_version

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
    """A weights file's header. Only a finished iris model has `limits` and `calibration`."""

    format: int
    network: str
    config: dict[str, Any]
    sample_data: bool  # It trained on the built-in sample data alone.
    partly_sample_data: bool = False  # It trained on that and on real images.
    limits: dict[str, float] = field(default_factory=dict)
    calibration: ThresholdCalibration | None = None  # Set only on real eyes.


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
    """Saves the network with its `config`, which must be a dataclass."""
    from safetensors.torch import save

    config: Any = network.config
    as_json = TypeAdapter(type(config)).dump_python(config, mode="json")
    metadata = WeightsMetadata(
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
    atomic.write(path, save(tensors, {"biorestore": json.dumps(asdict(metadata))}))


def read_metadata(path: Path) -> WeightsMetadata:
    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads((file.metadata() or {})["biorestore"])
        check_format_version(path, metadata["format"], FORMAT_VERSION)
        return TypeAdapter(WeightsMetadata).validate_python(metadata)
    except (OSError, SafetensorError, KeyError, ValidationError):
        raise UserError(
            f"{path} is missing or holds no biorestore weights: run `dvc repro`."
        ) from None


def load_weights(path: Path, build: Callable[[C], M], config_type: type[C]) -> M:
    """The network in the file, in evaluation mode on the CPU."""
    from safetensors.torch import load_file

    metadata = read_metadata(path)
    if metadata.network != (name := stored_name(build)):
        raise UserError(f"{path} holds a {metadata.network}: give the weights of a {name}.")
    try:
        network = build(TypeAdapter(config_type).validate_python(metadata.config))
        network.load_state_dict(load_file(path))
    except (RuntimeError, ValidationError):
        raise UserError(
            f"The weights in {path} don't fit the {metadata.network} that it describes: copy it "
            "again, or restore it with `dvc checkout --force`."
        ) from None
    return network.eval()
