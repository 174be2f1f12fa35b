from pathlib import Path

import pytest
import timm
from safetensors.torch import save_file

from pipeline.core.errors import UserError
from pipeline.training.backbones import load_backbone


def test_a_missing_backbone_is_an_error_not_random_weights(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"timm/resnet18\.a1_in1k"):
        load_backbone("resnet18.a1_in1k")


def test_a_copied_cache_gives_its_backbone_offline_unless_the_copy_was_cut_short():
    path = Path(".cache/timm/resnet18.a1_in1k/model.safetensors")
    path.parent.mkdir(parents=True)
    save_file(weights := timm.create_model("resnet18").state_dict(), path)
    assert load_backbone("resnet18.a1_in1k").conv1.weight.equal(weights["conv1.weight"])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="is damaged"):
        load_backbone("resnet18.a1_in1k")
