import json

import pytest

from pipeline.tools.bench import networks, run, timing
from pipeline.tools.bench.inputs import write_inputs
from pipeline.training.device import Device
from tests.recipes import TINY, recipe


def test_the_time_is_a_median_without_the_warm_up(monkeypatch):
    durations, now = [50, 1, 90, 2], [0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(now))
    assert timing.median_seconds(lambda: now.append(durations.pop(0)), Device.best()) == 2


def test_regularisers_count_as_often_as_they_run(monkeypatch):
    def timed(work, *_, **__):
        work()
        return {1: 1, 4: 10, 0: 100}[work.args[0]]

    monkeypatch.setattr(networks, "median_seconds", timed)
    write_inputs(params := recipe(TINY))
    figures = networks.stylegan2_step(params, baseline=False)
    assert figures["images_per_second"] == pytest.approx(2 * 16 / (12 + 3 * 10 + 100))


def test_every_work_is_measured_and_the_figures_agree(monkeypatch):
    monkeypatch.setattr(run, "_in_subprocess", lambda work, *arguments: work(*arguments))
    monkeypatch.setattr(timing, "_MOST", 1)
    monkeypatch.setattr(timing, "_WARM_UPS", 1)
    monkeypatch.setattr(run.kernels.cv2, "setNumThreads", lambda _: None)
    found = json.loads(json.dumps(run.bench(recipe(TINY, {"iris_train": {"adversarial": 1}}))))
    for name in ("gformer_inference", "gformer_step", "stylegan2_step", "sam3d_step"):
        ours, baseline = (f["images_per_second"] for f in (found[name], found[name]["baseline"]))
        assert found[name]["speedup"] == pytest.approx(ours / baseline)
    assert [line.split()[0] for line in run.as_table(found)][4:] == list(found)[2:]
