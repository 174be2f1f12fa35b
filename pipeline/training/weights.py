"""Weights files: safetensors, with the network's configuration and a format version inside."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from pipeline import atomic
from pipeline.errors import UserError

FORMAT_VERSION = 1
C = TypeVar("C")
M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class About:
    """What a weights file says of itself. `limits` are those of a finished iris model."""

    format: int
    network: str
    config: dict[str, Any]
    sample_data: bool
    limits: dict[str, float] = field(default_factory=dict)


def save_weights(
    path: Path, network: nn.Module, sample_data: bool, limits: Mapping[str, float] | None = None
) -> None:
    """The network keeps its configuration, a dataclass, as `config`."""
    config: Any = network.config
    as_json = TypeAdapter(type(config)).dump_python(config, mode="json")
    about = About(FORMAT_VERSION, type(network).__name__, as_json, sample_data, dict(limits or {}))
    tensors = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    # One entry: safetensors orders several at random, and equal weights would hash differently.
    atomic.write(path, save(tensors, {"biorestore": json.dumps(vars(about))}))


def read_about(path: Path) -> About:
    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})["biorestore"])
        if about["format"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a later biorestore: upgrade to read it.")
        return TypeAdapter(About).validate_python(about)
    except (OSError, SafetensorError, KeyError, ValidationError):
        raise UserError(
            f"{path} is missing or holds no biorestore weights: run `dvc repro`."
        ) from None


def load_weights(path: Path, build: Callable[[C], M], config_type: type[C]) -> M:
    """The network in the file, in evaluation mode on the CPU."""
    about = read_about(path)
    if about.network != build.__name__:
        raise UserError(f"{path} holds a {about.network}: give the weights of a {build.__name__}.")
    try:
        network = build(TypeAdapter(config_type).validate_python(about.config))
        network.load_state_dict(load_file(path))
    except (RuntimeError, ValidationError):
        raise UserError(
            f"The weights in {path} don't fit the {about.network} that it describes: copy it "
            "again, or restore it with `dvc checkout --force`."
        ) from None
    return network.eval()
