"""Copies checkpoints to an S3 remote for other machines, and deletes those no longer needed."""

import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath

from filelock import FileLock, Timeout

from pipeline.core import paths
from pipeline.core.errors import TransientError
from pipeline.core.progress import log
from pipeline.core.stage import Stage
from pipeline.workspace.graph import recorded_fingerprint
from pipeline.workspace.remote import checkpoint_store
from pipeline.workspace.storage import S3Store

# Checkpoints of other inputs are kept, so that undoing an edit doesn't cost days of training.
OTHER_CHECKPOINTS_KEPT = 1
DAYS_ON_REMOTE = 14
_PAUSE_FACTOR = 4  # The pause after an upload is this many times as long as the upload.
_SECONDS_FOR_LAST_UPLOAD = 300


def drop_finished_checkpoints(stages: Iterable[str]) -> None:
    """Deletes the checkpoints of finished trainings whose results dvc.lock has recorded.

    Until then a checkpoint stays, in case `dvc` is killed.
    """
    for name in stages:
        if not any(paths.checkpoints(name).glob("*")):
            continue
        with suppress(Timeout), FileLock(paths.lock(name), timeout=0):
            stage = Stage(name, {}, recorded_fingerprint(name))
            if (run := stage.journal.run()) and run.finished:
                with suppress(TransientError):
                    if store := checkpoint_store(name):
                        _delete(store, stage.fingerprint)
                shutil.rmtree(stage.folder)


@contextmanager
def syncing_checkpoints(stage: Stage) -> Iterator[None]:
    """Fetches the remote's checkpoint, then uploads each new one while the training runs.

    The caller holds the stage's lock. The training goes on if S3 is down.
    """
    others = set(paths.checkpoints(stage.name).glob("*")) - {stage.folder}
    best_first = sorted(
        others, key=lambda f: (any(f.glob("*.pt")), f.stat().st_mtime), reverse=True
    )
    for folder in best_first[OTHER_CHECKPOINTS_KEPT:]:
        shutil.rmtree(folder)
    if not (store := checkpoint_store(stage.name)):
        yield
        return
    ended = threading.Event()
    uploader = threading.Thread(
        target=_upload_until,
        args=(ended, store, stage, _fetch_newer_checkpoint(store, stage)),
        daemon=True,
    )
    uploader.start()
    try:
        yield
    finally:
        ended.set()
        uploader.join(_SECONDS_FOR_LAST_UPLOAD)


def _fetch_newer_checkpoint(store: S3Store, stage: Stage) -> int:
    """Returns the step of the remote's checkpoint, and downloads it if the local one is older."""
    try:
        step = max(_remote_steps(store, stage.fingerprint), default=0)
    except TransientError as error:
        log(f"Continuing without the remote's checkpoints. {error}")
        return 0
    if step > stage.saved_step:
        store.download(_key(stage.fingerprint, step), stage.checkpoint(step))
    with suppress(TransientError):
        # Only age counts: a recent checkpoint may be all that is left of another's training.
        for item in list(store.list()):
            abandoned = time.time() - item.modified > DAYS_ON_REMOTE * 86400
            if abandoned and not item.key.startswith(f"{stage.fingerprint}/"):
                store.delete(item.key)
    return step


def _upload_until(ended: threading.Event, store: S3Store, stage: Stage, uploaded: int) -> None:
    is_last, pause, failing = False, 1.0, False
    while not is_last:
        is_last, started = ended.wait(pause), time.monotonic()
        if (step := stage.saved_step) > uploaded:
            try:
                # A newer checkpoint may replace this one now, but an open file stays readable.
                with suppress(FileNotFoundError), stage.checkpoint(step).open("rb") as file:
                    store.upload(_key(stage.fingerprint, step), file)
                    _delete(store, stage.fingerprint, before=step)
                    uploaded, failing = step, False
            except TransientError as error:
                if not failing:
                    log(f"The checkpoint is on this machine only. {error}")
                failing = True
        pause = max(1, _PAUSE_FACTOR * (time.monotonic() - started))


def _key(fingerprint: str, step: int) -> str:
    return f"{fingerprint}/{step}.pt"


def _remote_steps(store: S3Store, fingerprint: str) -> list[int]:
    keys = (PurePosixPath(item.key) for item in store.list())
    return [int(key.stem) for key in keys if key.parent.name == fingerprint]


def _delete(store: S3Store, fingerprint: str, before: float = float("inf")) -> None:
    for step in _remote_steps(store, fingerprint):
        if step < before:
            store.delete(_key(fingerprint, step))
