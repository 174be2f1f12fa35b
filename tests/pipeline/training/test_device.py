import pytest
import torch

from pipeline.training import device as devices
from pipeline.training.device import Device

GPU = Device(torch.device("cuda"), bf16=True)


def test_there_is_a_process_for_each_gpu_that_the_batch_keeps_busy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    assert [GPU.processes(kept_busy) for kept_busy in (0, 2, 99)] == [1, 2, 8]
    monkeypatch.setenv("BIORESTORE_PROCESSES", "4")
    assert GPU.processes(kept_busy=2) == 4


def test_more_ranks_have_fewer_loaders_each(monkeypatch):
    monkeypatch.setattr(devices, "cpu_count", lambda: 128)
    assert [GPU.loader_workers(ranks) for ranks in (1, 2, 8)] == [14, 7, 4]


@pytest.mark.parametrize(("allowed", "threads"), [(1, 1), (2, 1), (8, 4), (256, 64)])
def test_pytorch_takes_half_the_cores_that_the_container_allows(monkeypatch, allowed, threads):
    chosen = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(devices, "cpu_count", lambda: allowed)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)  # The host's real cores.
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    devices._take_half_the_cores.__wrapped__()
    assert chosen == [threads]


def test_only_training_may_use_tf32_and_autotuning(monkeypatch):
    monkeypatch.setattr(Device, "best", lambda: GPU)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)
    cudnn = torch.backends.cudnn
    with cudnn.flags(enabled=True):
        for choose, allowed in ((Device.autotuned, True), (Device.deterministic, False)):
            choose()
            assert cudnn.allow_tf32 == cudnn.benchmark == allowed
