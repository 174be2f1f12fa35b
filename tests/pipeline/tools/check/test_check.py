from pathlib import Path

import pytest
import torch

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.tools.check import machine
from pipeline.tools.check.forecast import Forecaster, ResourceEstimate
from pipeline.tools.check.run import check
from pipeline.workspace.initialization import create_workspace
from pipeline.workspace.params_file import update_params
from pipeline.workspace.stages import STAGE_MODULES
from tests.files import write_images
from tests.recipes import TINY, recipe


@pytest.fixture(autouse=True)
def _workspace():
    create_workspace(Path())
    update_params(recipe(TINY))


def test_every_stale_stage_gets_a_forecast_that_follows_its_recipe_and_nothing_is_left():
    update_params({"iris_train": {"steps": 10**6}})
    rows = [line.split() for line in check([], downloads_only=False)]
    hours = {row[0]: float(row[1]) for row in rows if row[0] in (*STAGE_MODULES, "All")}
    assert hours.pop("All") == pytest.approx(sum(hours.values()), abs=0.02)
    assert hours.keys() == STAGE_MODULES.keys()
    assert hours["iris_train"] > 20 * hours["iris_prior"] > 0
    memory, disk = map(float, next(row for row in rows if row[0] == "All")[2:])
    assert 0.3 < memory < 8 and 0.005 < disk < 0.5
    assert not [*Path().rglob("*.tar"), *Path().rglob("*.safetensors"), *Path().rglob("*.pt")]


@pytest.mark.parametrize(
    ("need", "short"),
    [(ResourceEstimate(1, 1e15, 1), "memory"), (ResourceEstimate(1, 1, 1e18), "disk")],
)
def test_a_run_that_would_not_fit_is_refused(need, short, monkeypatch):
    monkeypatch.setattr(Forecaster, "draw", lambda *_: need)
    with pytest.raises(UserError, match=f"GB of {short}"):
        list(check(["sample@iris"], downloads_only=False))


def test_data_in_which_no_iris_can_be_found_is_found_out():
    write_images("set", *(f"p{n}/L/{m}.png" for n in range(12) for m in (1, 2)), size=(99, 99))
    update_params({"iris_crop": {"source": "set"}})
    with pytest.raises(UserError, match=r"images in set are left out.*no iris"):
        list(check(["iris_train"], downloads_only=False))


@pytest.mark.parametrize(
    ("changes", "missing"),
    [
        ({"iris_prior": {"kid_images": 2}}, "resnet18"),
        ({"iris_train": {"perceptual": 1, "vgg": "vgg19.tv_in1k"}}, "vgg19"),
        ({"face_evaluate": {"lpips_images": 1}}, "vgg16"),
        ({"face_regressor": {"backbone": "resnet50.a1_in1k"}}, "resnet50"),
        ({"face_morphable": {"model": "basel"}}, "BFM_model_front"),
        ({"face_morphable": {"model": "ict"}}, "ICT-FaceKit"),
        ({"face_align": {"source": "photographs"}}, "yunet"),
    ],
)
def test_each_download_is_asked_for(changes, missing, monkeypatch, dead_address):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(paths.STATE))
    monkeypatch.setattr("pipeline.face.datasets.ict.URL", dead_address)
    monkeypatch.setattr("pipeline.face.datasets.aligning._DETECTOR_URL", dead_address)
    write_images("photographs", "one.png")
    assert list(check([], downloads_only=True))[-1].startswith("Downloads")
    update_params(changes)
    with pytest.raises(UserError, match=missing):
        list(check([], downloads_only=True))


def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch):
    Path("nvidia0").touch()
    monkeypatch.setattr(machine, "NVIDIA_DEVICES", Path())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert machine.usable_device().device.type == "cpu"  # It is hidden on purpose.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(UserError, match="can't see this machine's GPU"):
        machine.usable_device()

    def no_kernel(*_, **__):
        raise RuntimeError("no kernel image is available\nand much advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(UserError, match=r"GPU 0 \(no kernel image is available\)"):
        machine.usable_device()
