import time

import pytest

from pipeline.core.errors import TransientError
from pipeline.workspace import checkpoint_sync
from pipeline.workspace.storage import StoredObject
from tests.recipes import tiny_stage


class FakeRemote:
    """Checkpoints by key, with their ages in days."""

    def __init__(self, ages):
        self.ages = ages

    def list(self):
        return [
            StoredObject(key, "", 0, time.time() - days * 86400) for key, days in self.ages.items()
        ]

    def download(self, key, path):
        path.parent.mkdir(parents=True)
        path.write_text(key)

    def delete(self, key):
        del self.ages[key]


def resumed_from(remote, monkeypatch):
    monkeypatch.setattr(checkpoint_sync, "checkpoint_store", lambda _: remote)
    with checkpoint_sync.syncing_checkpoints(stage := tiny_stage("iris_prior", "current")):
        return stage.saved_step


def refuse(*_):
    raise TransientError("refused")


def test_only_long_abandoned_checkpoints_of_others_are_deleted(monkeypatch):
    remote = FakeRemote({"current/7.pt": 90, "a/1.pt": 0, "b/1.pt": 1, "c/1.pt": 13, "d/1.pt": 15})
    assert resumed_from(remote, monkeypatch) == 7
    assert list(remote.ages) == ["current/7.pt", "a/1.pt", "b/1.pt", "c/1.pt"]


def test_a_training_goes_on_without_a_remote_but_not_without_a_checkpoint_seen_there(monkeypatch):
    remote = FakeRemote({"current/7.pt": 0})
    remote.download = refuse
    with pytest.raises(TransientError):
        resumed_from(remote, monkeypatch)
    remote.list = refuse
    assert resumed_from(remote, monkeypatch) == 0
