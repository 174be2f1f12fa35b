from concurrent.futures import Executor, Future
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.iris.stages import crop
from pipeline.tools.check import dry_run, forecast
from pipeline.tools.check.forecast import Forecaster, ResourceEstimate
from pipeline.tools.check.run import check
from pipeline.training import loop
from pipeline.training.device import Device, usable_device
from pipeline.workspace.initialization import create_workspace
from pipeline.workspace.params_file import update_params
from pipeline.workspace.stages import STAGE_MODULES
from tests.files import write_images
from tests.prepared import run
from tests.recipes import TINY, recipe, tiny_stage


@pytest.fixture(autouse=True)
def _workspace():
    create_workspace(Path())
    update_params(recipe(TINY))


class InlineExecutor(Executor):
    """Runs a dry run in this process, where the fake clock is."""

    def __init__(self, *_):
        pass

    def submit(self, work, *arguments):
        future = Future()
        future.set_result(work(*arguments))
        return future


def test_every_stale_stage_gets_the_hours_that_its_work_costs_and_nothing_is_left(
    monkeypatch, clock
):
    """A training step takes an hour, and cropping an iris two. Nothing else takes any time."""

    def costing(hours, work):
        def timed(*arguments):
            clock.advance(3600 * hours)
            return work(*arguments)

        return timed

    monkeypatch.setattr(dry_run, "ProcessPoolExecutor", InlineExecutor)
    monkeypatch.setattr(forecast, "cpu_count", lambda: 4)
    monkeypatch.setattr(loop, "take_step", costing(1, loop.take_step))
    monkeypatch.setattr(crop, "screen_and_crop", costing(2, crop.screen_and_crop))
    steps = {"iris_prior": 20, "iris_train": 1000, "face_regressor": 30, "face_train": 400}
    update_params({section: {"steps": count} for section, count in steps.items()})
    rows = [line.split() for line in check([], downloads_only=False)]
    hours = {row[0]: float(row[1]) for row in rows if row[0] in (*STAGE_MODULES, "All")}
    assert hours == dict.fromkeys(STAGE_MODULES, 0) | {
        "iris_crop": 24,  # 48 images, on four cores.
        "iris_prior": 20,
        "iris_train": 1000,
        "face_regressor": 30,
        "face_train@4": 400,
        "face_train@8": 400,
        "All": 1874,
    }
    assert not [*Path().rglob("*.tar"), *Path().rglob("*.safetensors"), *Path().rglob("*.pt")]


def test_the_forecast_of_disk_is_what_the_real_stage_writes_and_dvc_caches():
    splits = {"val_fraction": 0.1, "test_fraction": 0.1}  # The dry run then sees half the images.
    sections = {"sample_iris": {"people": 16}, "iris_crop": splits}
    for name in ("sample@iris", "iris_crop"):
        run(name, "real", **sections)
    written = sum(file.stat().st_size for file in paths.IRIS_CROPS.rglob("*") if file.is_file())

    params = recipe(TINY, sections, {"iris_crop": {"source": str(paths.SAMPLE.resolve() / "iris")}})
    Path("scratch").mkdir()
    forecaster = Forecaster(params, Path("scratch").resolve(), Device.best())
    forecaster.read("iris_crop")
    estimate = forecaster.estimate("iris_crop")
    # The sample's cameras differ in noise, so ten eyes give the mean size of a frame only roughly.
    assert estimate.disk == pytest.approx(2 * written, rel=0.2)


def test_a_dry_run_measures_the_memory_of_its_own_process():
    held = np.ones(5 * 10**8, np.uint8)  # This process's memory mustn't count.
    stage = tiny_stage("sample@iris", sample_iris={"people": 3})
    assert 2e7 < dry_run.dry_run(stage, Path.cwd()).memory < held.nbytes


@pytest.mark.parametrize(
    ("estimate", "resource"),
    [(ResourceEstimate(1, 1e15, 1), "memory"), (ResourceEstimate(1, 1, 1e18), "disk")],
)
def test_a_run_that_would_not_fit_is_refused(estimate, resource, monkeypatch):
    monkeypatch.setattr(Forecaster, "generate_sample", lambda *_: estimate)
    with pytest.raises(UserError, match=f"GB of {resource}"):
        list(check(["sample@iris"], downloads_only=False))


def test_data_in_which_no_iris_can_be_found_is_refused():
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
        ({"face_evaluate": {"detect": True}}, "yunet"),
        ({"face_train": {"features": 1}}, "resnet18"),
    ],
)
def test_each_download_is_requested(changes, missing, monkeypatch, dead_address):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(paths.STATE))
    monkeypatch.setattr("pipeline.face.datasets.ict.URL", dead_address)
    monkeypatch.setattr("biorestore.face.detection._DETECTOR_URL", dead_address)
    write_images("photographs", "one.png")
    assert list(check([], downloads_only=True))[-1].startswith("Downloads")
    update_params(changes)
    with pytest.raises(UserError, match=missing):
        list(check([], downloads_only=True))


def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch):
    Path("nvidia0").touch()
    monkeypatch.setattr("pipeline.core.hardware.NVIDIA_DEVICES", Path())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert usable_device().device.type == "cpu"  # It is hidden on purpose.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(UserError, match="can't see this machine's GPU"):
        usable_device()

    def no_kernel(*_, **__):
        raise RuntimeError("no kernel image is available\nand much advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(UserError, match=r"GPU 0 \(no kernel image is available\)"):
        usable_device()
