"""The benchmark's figures, for work of a known cost under a fake clock."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import onnx
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from models.reference import as_reference
from pipeline.tools.bench import interfaces, networks, run, timing
from pipeline.tools.bench.inputs import untrained_gformer, write_inputs
from pipeline.tracking.export_cache import exported
from pipeline.training.device import Device
from tests.recipes import TINY, recipe
from tests.stand_ins import iris_model, results


def test_the_time_is_a_median_without_the_warm_up(clock):
    durations = [50, 1, 90, 2]
    assert timing.median_seconds(lambda: clock.advance(durations.pop(0)), Device.best()) == 2


def test_the_training_speed_is_that_of_a_long_run_with_its_lazy_regularisers(monkeypatch, clock):
    tasks = set()

    def take_step(task, batch, step, *_):
        tasks.add(task)
        clock.advance(3 ** len(list(task.phases(step))))

    @contextmanager
    def loading(*_):
        yield (clock.advance(1) for _ in range(10**6))

    monkeypatch.setattr(networks, "take_step", take_step)
    monkeypatch.setattr(networks, "loading", loading)
    write_inputs(params := recipe(TINY))
    figures = networks.stylegan2_step(params, baseline=False)

    (task,), started = tasks, clock.now
    for step in range(160):
        clock.advance(1)
        take_step(task, None, step)
    seconds = clock.now - started
    assert figures["images_per_second"] == pytest.approx(160 * figures["batch_size"] / seconds)
    assert figures["waiting_for_data"] == pytest.approx(160 / seconds)


def test_every_work_is_measured_against_its_baseline_and_the_ceiling(monkeypatch, clock):
    """Whatever is timed takes four seconds, or three times that once it runs as the reference."""

    def in_this_process(work, *arguments):
        clock.tick = 4
        return work(*arguments)

    def slow_reference(network):
        clock.tick = 12
        return as_reference(network)

    clock.tick = 4
    monkeypatch.setattr(run, "_in_subprocess", in_this_process)
    monkeypatch.setattr(networks, "as_reference", slow_reference)
    monkeypatch.setattr(run.kernels.cv2, "setNumThreads", lambda _: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(networks, "export_onnx", lambda _: onnx.ModelProto())
    monkeypatch.setattr(networks, "open_session", lambda *_: SimpleNamespace(run=lambda *_: None))
    params = recipe(TINY, {"iris_train": {"adversarial": 1}})
    results = json.loads(
        json.dumps(run.bench(params, params, {*run.WITH_BASELINE, *run.WITHOUT_BASELINE}))
    )

    with torch.device("meta"), FlopCounterMode(display=False) as convolution:
        torch.nn.Conv2d(256, 256, 3, padding=1)(torch.empty(8, 256, 64, 64))
    with FlopCounterMode(display=False) as gformer:
        as_reference(untrained_gformer(params)).requires_grad_(False)(torch.zeros(1, 1, 128, 128))
    assert results["ceiling"]["gflops"] == pytest.approx(convolution.get_total_flops() / 4e9)
    assert results["gformer_inference"]["share_of_ceiling"] == pytest.approx(
        gformer.get_total_flops() / convolution.get_total_flops()
    )

    rows = {name: cells for name, *cells in map(str.split, list(run.as_table(results))[4:])}
    assert list(rows) == list(results)[2:]
    assert rows["gformer_inference"][:3] == ["0.25", "0.08", "3.0x"]
    assert [rows[f"{name}_step"][2] for name in ("gformer", "stylegan2", "sam3d")] == ["3.0x"] * 3
    assert rows["locate_irises"] == ["4.00"]  # There are 16 frames.


def test_a_baseline_that_doesnt_fit_loses_only_its_own_figures(monkeypatch):
    def measure(_with_every_core, _work, _params, baseline):
        if baseline:
            raise torch.OutOfMemoryError
        return {"images_per_second": 7}

    monkeypatch.setattr(run, "_in_subprocess", measure)
    assert run._compare_with_baseline("stylegan2_step", {}) == {"images_per_second": 7}


def test_the_interfaces_are_measured_through_the_real_commands(monkeypatch, clock):
    for name, count in {"EYES": 2, "FOLDER_FRAMES": 3, "REQUESTS": 5, "_STARTS": 1}.items():
        monkeypatch.setattr(interfaces, name, count)
    monkeypatch.setattr(interfaces, "export_onnx", lambda _: onnx.load_from_string(model))
    model, clock.tick = exported(iris_model()), 2
    works = interfaces.python_first_result, interfaces.restore_folder, interfaces.serve_http
    assert [work(recipe(TINY))["images_per_second"] for work in works] == [0.5, 1.5, 2.5]
    assert [row["status"] for row in results("restored").values()] == ["restored"] * 3
