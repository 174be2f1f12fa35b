import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from models.face.regressor import Regressor, RegressorConfig
from models.face.sam3d import SAM3D, SAM3DConfig
from pipeline.core.errors import UserError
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


def test_a_file_from_before_thresholds_were_stored_still_opens():
    header = {"format": 1, "network": "Gformer", "config": {}, "sample_data": True, "limits": {}}
    save_file({}, FILE, {"biorestore": json.dumps(header)})
    metadata = weights.read_metadata(FILE)
    assert (metadata.sample_data, metadata.partly_sample_data, metadata.calibration) == (
        True,
        False,
        None,
    )


def test_match_reads_a_files_header_without_importing_pytorch():
    save_weights(FILE, NETWORK, sample_data=False)
    script = (
        f"import sys, pipeline.tools.match as m; m.read_metadata({FILE.name!r}); "
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "safetensors" in modules and "torch" not in modules
