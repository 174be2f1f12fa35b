import subprocess
import sys

import pytest
import torch

from pipeline.tools.bench import self_test, trainers
from pipeline.tools.bench.inputs import write_inputs
from pipeline.training import loop
from pipeline.training.compiler import relative_error
from pipeline.training.device import Device
from tests.recipes import TINY, recipe


@pytest.fixture(autouse=True)
def _few_steps(monkeypatch):
    monkeypatch.setattr(self_test, "EAGER_STEPS", 1)
    monkeypatch.setattr(self_test, "_TIMED_STEPS", 1)
    monkeypatch.setattr(self_test, "median_seconds", lambda work, _: bool(work()))


def test_every_part_passes_at_a_small_size():
    outcomes = list(self_test.self_test(recipe(TINY)))
    assert [outcome for outcome in outcomes if not outcome.passed] == []
    assert sum("images a second" in outcome.text for outcome in outcomes) == 4
    assert sum("grey levels" in outcome.text for outcome in outcomes) == 2


def test_a_resume_that_loads_nothing_fails_and_the_other_parts_still_run(monkeypatch):
    monkeypatch.setattr(loop, "restore_checkpoint", lambda *_, **__: None)
    device, *others = self_test.self_test(recipe(TINY))
    assert device.passed and not any(outcome.passed for outcome in others)
    assert "other weights" in others[0].text and "wasn't trained" in others[-1].text


def test_gradients_are_compared_for_every_phase_with_the_same_random_numbers():
    write_inputs(params := recipe(TINY))
    trainer, cpu = trainers.stylegan2(params), torch.device("cpu")
    batch = trainer.examples.first(2, cpu)
    exact, again, rounded = (
        self_test._gradients(trainer.task, batch, Device(cpu, bf16))
        for bf16 in (False, False, True)
    )
    assert len(exact) == 4 and not any(map(relative_error, exact, again))
    assert all(map(relative_error, exact, rounded))


def test_it_imports_nothing_that_a_bare_node_lacks():
    absent = "import sys; sys.modules.update(dict.fromkeys('dvc mlflow prefect boto3'.split()))"
    start = "from biorestore_cli import measure; measure._self_test(None, False)"
    ended = subprocess.run([sys.executable, "-c", f"{absent}\n{start}"], capture_output=True)
    assert b"No GPU is visible" in ended.stderr
