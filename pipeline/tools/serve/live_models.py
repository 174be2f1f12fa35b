"""The models that are being served. One can replace another while requests are in progress."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from biorestore.errors import UserError
from biorestore.face.detection import detector_file
from biorestore.model_info import ModelInfo
from biorestore.result import Result
from pipeline.core.progress import log, logging_to
from pipeline.core.workers import start_workers
from pipeline.tools.model_source import ModelSource, open_model

Restored = tuple[Result, bytes]  # The PNG takes the place of the result's pixels.


class LiveModel:
    """A model with its own worker processes, which are ready when the constructor returns."""

    def __init__(self, branch: str | None, named: str | None) -> None:
        with ExitStack() as stack:
            with logging_to((notes := list[str]()).append):  # They are untrue unless it loads.
                self.source = stack.enter_context(open_model(branch, named))
            self._processes = self.source.max_processes
            self._pool = start_workers(self._processes)
            stack.callback(lambda: self._pool.shutdown())
            list(self._pool.map(_load, [self.source] * self._processes))
            self._resources = stack.pop_all()
        for note in notes:
            log(note)
        if self.source.info.branch == "face":
            try:
                detector_file()
            except UserError as error:
                log(f"Warning: only aligned faces can be restored. {error}")

    def submit(self, data: bytes, options: Mapping[str, Any]) -> Future[Restored]:
        try:
            return self._pool.submit(_restore, self.source, data, options)
        except BrokenProcessPool:
            log("A restoring process was killed, so they are all started again.")
            self._pool = start_workers(self._processes)
            return self.submit(data, options)

    def close(self) -> None:
        """Waits until every image that was submitted is done."""
        self._resources.close()


class LiveModels:
    """At most one model for each branch."""

    def __init__(self) -> None:
        self._models: dict[str, LiveModel] = {}
        self._lock = threading.Lock()

    def infos(self) -> dict[str, ModelInfo]:
        with self._lock:
            return {branch: model.source.info for branch, model in self._models.items()}

    def submit(
        self, branch: str, data: bytes, options: Mapping[str, Any]
    ) -> Future[Restored] | None:
        """Returns None if the branch has no model."""
        with self._lock:
            return model.submit(data, options) if (model := self._models.get(branch)) else None

    def put(self, branch: str, model: LiveModel | None) -> None:
        """New requests go to this model at once, and the old one finishes those that it has."""
        with self._lock:
            old = self._models.pop(branch, None)
            if model:
                self._models[branch] = model
        if old:
            old.close()

    def close(self) -> None:
        for branch in self.infos():
            self.put(branch, None)


def _load(source: ModelSource) -> None:
    source.load()


def _restore(source: ModelSource, data: bytes, options: Mapping[str, Any]) -> Restored:
    result = source.load().restore(data, **options)
    return replace(result, output=None), result.to_png() if result.output else b""
