"""Looks after checkpoints: a copy on an S3 remote for other machines, and none kept for ever."""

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

OTHERS_KEPT = 1  # Undoing an edit, or a trial in between, doesn't cost days of training.
DAYS_ON_REMOTE = 14
_REST = 4  # After an upload, for so many times as long as it took.
_SECONDS_FOR_LAST_UPLOAD = 300


def drop_finished_checkpoints(stages: Iterable[str]) -> None:
    """A finished training's checkpoint stays until DVC has its result, in case `dvc` is killed."""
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
    """Around a training, which holds the stage's lock. S3 may be down."""
    others = set(paths.checkpoints(stage.name).glob("*")) - {stage.folder}
    ranked = sorted(others, key=lambda f: (any(f.glob("*.pt")), f.stat().st_mtime), reverse=True)
    for folder in ranked[OTHERS_KEPT:]:
        shutil.rmtree(folder)
    if not (store := checkpoint_store(stage.name)):
        yield
        return
    ended = threading.Event()
    uploader = threading.Thread(
        target=_upload_until, args=(ended, store, stage, _fetch(store, stage)), daemon=True
    )
    uploader.start()
    try:
        yield
    finally:
        ended.set()
        uploader.join(_SECONDS_FOR_LAST_UPLOAD)


def _fetch(store: S3Store, stage: Stage) -> int:
    """Gets the remote's checkpoint if it is further on than ours, and returns its step."""
    try:
        step = max(_steps(store, stage.fingerprint), default=0)
    except TransientError as error:
        log(f"Going on without the remote's checkpoints. {error}")
        return 0
    if step > stage.saved_step:
        store.download(_key(stage.fingerprint, step), stage.checkpoint(step))
    with suppress(TransientError):
        # By age alone: a recent one may be all that is left of another machine's training.
        for item in list(store.list()):
            abandoned = time.time() - item.modified > DAYS_ON_REMOTE * 86400
            if abandoned and not item.key.startswith(f"{stage.fingerprint}/"):
                store.delete(item.key)
    return step


def _upload_until(ended: threading.Event, store: S3Store, stage: Stage, uploaded: int) -> None:
    last, rest, failing = False, 1.0, False
    while not last:
        last, started = ended.wait(rest), time.monotonic()
        if (step := stage.saved_step) > uploaded:
            try:
                # A newer one may replace it at any moment, but an open file can still be read.
                with suppress(FileNotFoundError), stage.checkpoint(step).open("rb") as file:
                    store.upload(_key(stage.fingerprint, step), file)
                    _delete(store, stage.fingerprint, before=step)
                    uploaded, failing = step, False
            except TransientError as error:
                if not failing:
                    log(f"The checkpoint is on this machine only. {error}")
                failing = True
        rest = max(1, _REST * (time.monotonic() - started))


def _key(fingerprint: str, step: int) -> str:
    return f"{fingerprint}/{step}.pt"


def _steps(store: S3Store, fingerprint: str) -> list[int]:
    keys = (PurePosixPath(item.key) for item in store.list())
    return [int(key.stem) for key in keys if key.parent.name == fingerprint]


def _delete(store: S3Store, fingerprint: str, before: float = float("inf")) -> None:
    for step in _steps(store, fingerprint):
        if step < before:
            store.delete(_key(fingerprint, step))
