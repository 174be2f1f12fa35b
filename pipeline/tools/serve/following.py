"""Keeps the served model the same as the version that an alias in MLflow's registry names."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pipeline.core.errors import TransientError, UserError
from pipeline.core.progress import log
from pipeline.tools.model_resolution import REGISTRY, has_registry, kind_of
from pipeline.tools.serve.live_models import LiveModel, LiveModels

SECONDS_BETWEEN_CHECKS = 5
_MAX_CHECKS_SKIPPED = 24


@dataclass
class Follower:
    """Serves what `restore` would use: the `named` alias, or with none, the branch's default."""

    models: LiveModels
    branch: str
    named: str | None = None
    problem: str = ""
    _version: str | None = None  # What the alias named at the last check, or "" for nothing.
    _is_served: bool = False
    _failures: int = 0
    _checks_to_skip: int = 0

    def check(self) -> None:
        """Whatever goes wrong, the present model stays, and a later check tries again."""
        try:
            if (version := self._current_version()) != self._version:
                self._version, self._is_served = version, False
                self._failures = self._checks_to_skip = 0
            if self._is_served:
                self._report("")
            elif self._checks_to_skip:
                self._checks_to_skip -= 1
            else:
                # Loading can take half a minute, so a model that fails is tried ever more rarely.
                self._checks_to_skip = min(2**self._failures, _MAX_CHECKS_SKIPPED) - 1
                self._failures += 1
                self._switch(version)
        except Exception as error:
            cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            kept = self.models.infos().get(self.branch)
            self._report(f"Still serving {kept.name}. {cause}" if kept else str(cause))

    def _current_version(self) -> str:
        if not has_registry():
            return ""
        from pipeline.tracking.registry import find_version  # MLflow takes seconds to import.

        found = find_version((self.named or kind_of(self.branch).champion).removeprefix(REGISTRY))
        return f"{REGISTRY}{found.name}/{found.version}" if found else ""

    def _switch(self, version: str) -> None:
        try:
            model, problem = LiveModel(self.branch, version or self.named), ""
        except UserError as error:
            if version or isinstance(error, TransientError):
                raise
            # The alias is gone, which is how an operator withdraws a model.
            model, problem = None, f"No {self.branch} model is served. {error}"
        self.models.put(self.branch, model)
        self._is_served = model is not None
        self._report(problem)

    def _report(self, problem: str) -> None:
        if problem and problem != self.problem:
            log(problem)
        self.problem = problem


@contextmanager
def following(followers: Sequence[Follower]) -> Iterator[None]:
    stopped = threading.Event()

    def follow() -> None:
        while not stopped.wait(SECONDS_BETWEEN_CHECKS):
            for follower in followers:
                follower.check()

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
