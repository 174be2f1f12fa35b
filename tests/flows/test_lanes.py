import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from flows.lanes import Lanes


def nodes(*names):
    return [SimpleNamespace(name=name, pool="gpu") for name in names]


@pytest.mark.parametrize(
    ("names", "shares"),
    [
        (["iris_prior"], ["3,2,1,0,7,6,5,4"]),
        (["iris_prior", "face_regressor"], ["3,2,1,0", "7,6,5,4"]),
        (["iris_prior", "face_train@4", "face_train@8"], ["3,2,1,0", "7,6", "5,4"]),
    ],
)
def test_independent_stages_get_gpus_of_their_own(monkeypatch, names, shares):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,2,1,0,7,6,5,4")
    lanes = Lanes(stale := nodes(*names))
    with ExitStack() as together:
        given = [together.enter_context(lanes.running(node)) for node in stale]
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in given] == shares


def test_on_one_gpu_a_stage_waits_for_the_other(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    lanes, ran = Lanes(stale := nodes("iris_prior", "face_regressor")), threading.Event()

    def run_second():
        with lanes.running(stale[1]):
            ran.set()

    with lanes.running(stale[0]):
        threading.Thread(target=run_second, daemon=True).start()
        assert not ran.wait(0.2)
    assert ran.wait(60)
