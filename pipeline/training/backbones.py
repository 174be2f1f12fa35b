"""Pretrained networks from timm. A failed download is an error, never random weights."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from torch import nn

from biorestore.downloads import cache_folder
from pipeline.core.errors import UserError

KID_BACKBONE = FEATURE_BACKBONE = "resnet18.a1_in1k"
LPIPS_BACKBONE = "vgg16.tv_in1k"


def backbone_file(name: str) -> Path:
    """Downloads the weights once, to a plain file that can be copied to an offline machine."""
    path = cache_folder() / "timm" / name / "model.safetensors"
    if not path.exists():
        try:
            hf_hub_download(f"timm/{name}", path.name, local_dir=path.parent)
        except Exception as error:  # The hub's client raises many unrelated types.
            raise UserError(
                f"Couldn't download timm/{name} from huggingface.co ({type(error).__name__}): get "
                f"it with `biorestore check --downloads` on a machine that can, and copy it to "
                f"{path}."
            ) from error
    return path


def load_backbone(name: str, **options: Any) -> nn.Module:
    """`name` is a timm model with its tag, such as `resnet50.a1_in1k`."""
    path = backbone_file(name)
    try:
        return timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay={"file": str(path)}, **options
        )
    except SafetensorError:
        raise UserError(f"{path} is damaged: delete it, or copy it again.") from None
