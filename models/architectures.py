"""Published architectures from spandrel (MIT), and zero initialisation for residual networks."""

from collections.abc import Callable
from importlib import import_module

from torch import nn


def architecture(name: str) -> Callable[..., nn.Module]:
    """The named class. It is imported late, because spandrel loads all its forty architectures."""
    return getattr(import_module(f"spandrel.architectures.{name}"), name)


def zero_init_last_conv(network: nn.Module) -> None:
    """Zeroes the last convolution, so that a residual network starts as the identity."""
    *_, last = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
