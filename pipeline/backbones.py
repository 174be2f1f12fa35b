"""Pretrained networks from timm. One that can't be had is an error, never random weights."""

from typing import Any

import timm
from torch import nn

from pipeline.errors import UserError


def load_backbone(name: str, **options: Any) -> nn.Module:
    """`name` is a timm model with its tag, such as `resnet50.a1_in1k`."""
    if name not in timm.list_pretrained():
        raise UserError(f"timm has no pretrained {name!r}: name one such as resnet50.a1_in1k.")
    try:
        return timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # The hub's client raises many unrelated types.
        raise UserError(
            f"Couldn't get the pretrained weights timm/{name} ({type(error).__name__}): connect "
            "to huggingface.co, or copy its cache from a machine that can, and set HF_HOME to it."
        ) from error
