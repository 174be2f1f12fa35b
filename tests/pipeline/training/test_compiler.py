"""Compiling, with stand-ins for the code generator, which takes minutes."""

from functools import partial

import pytest
import torch

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.params import TrainingParams
from pipeline.training import compiler, loop
from pipeline.training.compiler import NOT_COMPILED
from pipeline.training.device import Device
from tests.prepared import run

pytestmark = pytest.mark.usefixtures("trainable")
PRIOR = "iris_prior"  # It has two networks, random draws, statistics and eager phases.


@pytest.fixture
def trained(monkeypatch):
    """Trains with this in place of `torch.compile`, from the second step. Returns the weights."""

    def train(name, fingerprint, compile_with=None):
        monkeypatch.setattr(loop, "EAGER_STEPS", 1)
        monkeypatch.setenv("BIORESTORE_COMPILE", "on" if compile_with else "off")
        monkeypatch.setattr(torch, "compile", lambda losses, **_: compile_with(losses))
        run(name, fingerprint)
        return paths.weights(name).read_bytes()

    return train


@pytest.mark.parametrize(("name", "phases"), [(PRIOR, 2), ("iris_train", 2), ("face_train@4", 1)])
def test_each_loss_traces_as_one_graph_and_the_check_leaves_no_trace(name, phases, trained, capsys):
    graphs = []

    def record(graph, _):
        graphs.append(graph)
        return graph

    trace = partial(torch.compile, backend=record, fullgraph=True, dynamic=False)
    assert trained(name, "traced", trace) == trained(name, "eager")
    assert len(graphs) == phases and NOT_COMPILED not in capsys.readouterr().err


def without_a_compiler(_):
    raise RuntimeError("no compiler\nand much advice")


def with_wrong_gradients(losses):
    return lambda batch: {name: 2 * x - x.detach() for name, x in losses(batch).items()}


def failing_after_the_check(losses):
    calls = iter([losses])
    return lambda batch: next(calls)(batch)


@pytest.mark.parametrize(
    ("compile_with", "cause"),
    [
        (without_a_compiler, "no compiler\n"),
        (with_wrong_gradients, "gradient differs by 50%"),
        (failing_after_the_check, "StopIteration"),
    ],
)
def test_a_failure_is_told_once_and_the_training_is_the_eager_one(
    trained, capsys, compile_with, cause
):
    assert trained(PRIOR, "broken", compile_with) == trained(PRIOR, "eager")
    printed = capsys.readouterr().err
    assert printed.count(NOT_COMPILED) == 1 and cause in printed


def test_a_small_gradient_counts_as_much_as_a_large_one():
    large, small = torch.full((9,), 1e3), torch.full((9,), 1e-6)
    assert compiler.relative_error([large, 0 * small], [large, small]) == 0.5


def test_only_a_long_run_is_compiled(monkeypatch):
    task = torch.nn.Linear(999, 1000)
    task.optimizers = [torch.optim.Adam(task.parameters())]

    def is_worth_it(device, steps):
        params = TrainingParams(seed=0, steps=steps, batch_size=16, lr=1.0)
        return compiler.is_worth_compiling(task, params, Device(torch.device(device), False))

    assert [is_worth_it("cuda", steps) for steps in (600, 14_000)] == [False, True]
    assert [is_worth_it("cpu", steps) for steps in (14_000, 90_000)] == [False, True]
    monkeypatch.setenv("BIORESTORE_COMPILE", "yes")
    with pytest.raises(UserError, match="auto, on or off"):
        is_worth_it("cpu", 1)
