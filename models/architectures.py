"""Published architectures from spandrel (MIT), and a harmless start for any network."""

from collections.abc import Callable
from importlib import import_module

from torch import nn


def architecture(name: str) -> Callable[..., nn.Module]:
    """Imported only now, since spandrel loads all forty of its own."""
    return getattr(import_module(f"spandrel.architectures.{name}"), name)


def zero_init_last_conv(network: nn.Module) -> None:
    """Clears the last convolution, so that a network that corrects its input starts harmless."""
    *_, last = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
