from pathlib import Path

import pytest
import torch

from models.face.regressor import Regressor, RegressorConfig
from models.face.sam3d import SAM3D, SAM3DConfig
from pipeline.errors import UserError
from pipeline.training import weights
from pipeline.training.weights import load_weights, save_weights

FILE = Path("model.safetensors")
NETWORK = SAM3D(SAM3DConfig(4, 16, 8, 1, 1, "nearest", residual=False))


def test_a_file_rebuilds_its_network():
    save_weights(FILE, NETWORK, sample_data=False)
    inputs = torch.rand(1, 3, 8, 8), torch.rand(1, 7, 8, 8)
    assert torch.equal(load_weights(FILE, SAM3D, SAM3DConfig)(*inputs), NETWORK(*inputs))


def test_the_wrong_file_is_named_as_such(monkeypatch):
    torch.save(NETWORK.state_dict(), FILE)
    with pytest.raises(UserError, match="holds no biorestore weights"):
        load_weights(FILE, SAM3D, SAM3DConfig)
    save_weights(FILE, NETWORK, sample_data=False)
    with pytest.raises(UserError, match="holds a SAM3D"):
        load_weights(FILE, Regressor, RegressorConfig)
    monkeypatch.setattr(weights, "FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="later biorestore"):
        load_weights(FILE, SAM3D, SAM3DConfig)


@pytest.mark.parametrize("damage", ["cut short", "other shapes"])
def test_damaged_weights_end_in_a_sentence(damage):
    save_weights(FILE, NETWORK, sample_data=False)
    data = FILE.read_bytes()
    other = data.replace(rb"\"width\": 16", rb"\"width\": 32")
    FILE.write_bytes(data[:-1] if damage == "cut short" else other)
    with pytest.raises(UserError, match=r"model\.safetensors.*dvc"):
        load_weights(FILE, SAM3D, SAM3DConfig)
