"""Asks DVC, which alone knows the graph, what a stage depends on."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import networkx
from dvc.exceptions import DvcException
from dvc.fs import get_fs_config
from dvc.repo import Repo
from dvc.scm import Git

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.journal import Provenance
from pipeline.core.stage import Stage

STAGE_PACKAGES = ("biorestore", "models", "pipeline")  # dvc.yaml lists their modules as `deps`.
CODE_PREFIXES = tuple(f"{package}/" for package in STAGE_PACKAGES)
logging.getLogger("dvc").setLevel(logging.WARNING)  # Its hints are for its own commands.


@dataclass(frozen=True)
class StageNode:
    """A stage, or data that DVC tracks, which has no pool.

    `after` names its direct upstream nodes. It is `stale` if it has changed, or one of those is.
    """

    name: str
    pool: str
    after: list[str]
    stale: bool


@contextmanager
def open_repository(failure: type[UserError] = UserError) -> Iterator[Repo]:
    try:
        with Repo(_wait_for_lock=True) as repository:
            yield repository
    except DvcException as error:
        raise failure(f"DVC failed: {error}") from error


def create_repository() -> None:
    """Sets up git and DVC in the current folder, with DVC's analytics and update check off."""
    if not Path(".git").exists():
        Git.init(".").close()
    with Repo.init() as repository, repository.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)


def read_remotes() -> tuple[str, dict[str, dict[str, Any]]]:
    """Returns the default remote's name and each remote's settings, from all of DVC's config."""
    with open_repository() as repository:
        config = repository.config
        remotes = {name: dict(get_fs_config(config, name=name)) for name in config["remote"]}
        return config["core"].get("remote", "").lower(), remotes


def plan_stages(targets: Sequence[str]) -> list[StageNode]:
    """Returns the targets and their upstream stages, or the whole graph, in topological order."""
    with open_repository() as repository, repository.lock:
        graph = repository.index.graph
        wanted = [stage for target in targets or [""] for stage in repository.stage.collect(target)]
        nodes: dict[str, StageNode] = {}
        for stage in (s for end in wanted for s in networkx.dfs_postorder_nodes(graph, end)):
            if (name := stage.addressing) not in nodes:
                after = sorted(earlier.addressing for earlier in graph.successors(stage))
                stale = any(nodes[earlier].stale for earlier in after) or stage.changed()
                pool = "" if stage.is_data_source else (stage.meta or {}).get("pool", "cpu")
                nodes[name] = StageNode(name, pool, after, stale)
    return list(nodes.values())


def snapshot() -> dict[str, str]:
    """Returns the files that rebuild this workspace, given the code and DVC's remote."""
    files = (paths.PARAMS, paths.LOCK, *paths.pointers())
    return {path.as_posix(): path.read_text("utf-8-sig") for path in files if path.exists()}


def describe_stage(name: str, params: Mapping[str, Any]) -> Stage:
    """Returns the stage with the fingerprint and provenance of its inputs as they are now."""
    with open_repository() as repository:
        (stage,) = repository.stage.collect(name)
        hashes = {}
        for dependency in stage.deps:
            if dependency in stage.params:
                continue
            if not Path(dependency.fs_path).exists():
                raise UserError(
                    f"{name} needs {dependency.def_path}, which doesn't exist: "
                    f"run `dvc repro {name}`."
                )
            hashes[dependency.def_path] = dependency.get_hash().value
        sections = _sections(stage, params)
        upstream = sections.copy()
        for earlier in networkx.descendants(repository.index.graph, stage):
            upstream |= _sections(earlier, params)
        git = _git_state(repository)
    data = {path: digest for path, digest in hashes.items() if not path.startswith(CODE_PREFIXES)}
    provenance = Provenance(
        params=dict(sorted(upstream.items())),
        data_hashes=data,
        git=git,
        experiment=os.environ.get("DVC_EXP_NAME", ""),
        study=paths.study(),
        version=version("biorestore"),
        files=snapshot(),
    )
    return Stage(name, sections, _fingerprint(name, sections, hashes), provenance, hashes)


def recorded_fingerprint(name: str) -> str:
    """Returns the fingerprint of the run whose result dvc.lock holds."""
    with open_repository() as repository:
        (stage,) = repository.stage.collect(name)
    sections = {k: v for entry in stage.params for k, v in (entry.hash_info.value or {}).items()}
    files = (entry for entry in stage.deps if entry not in stage.params)
    return _fingerprint(name, sections, {entry.def_path: entry.hash_info.value for entry in files})


def recorded_input(name: str, folder: Path) -> tuple[str, int]:
    """Returns the hash and the number of files that dvc.lock has for one of a stage's inputs."""
    with open_repository() as repository:
        (stage,) = repository.stage.collect(name)
    (entry,) = (entry for entry in stage.deps if entry.def_path == folder.as_posix())
    return entry.hash_info.value or "", entry.meta.nfiles or 0


def read_recorded(path: Path) -> bytes:
    """Reads an output as dvc.lock has it. It is empty if neither cache nor remote gives it."""
    with open_repository() as repository, suppress(Exception):  # Each remote fails its own way.
        return bytes(repository.datafs.read_bytes(path.as_posix()))
    return b""


def _fingerprint(name: str, sections: dict[str, Any], hashes: dict[str, str]) -> str:
    inputs = json.dumps([name, sections, hashes], sort_keys=True)
    return hashlib.sha256(inputs.encode()).hexdigest()[:32]


def _sections(stage: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    return {
        section: params[section] for dependency in stage.params for section in dependency.params
    }


def _git_state(repository: Repo) -> dict[str, str]:
    git = repository.scm
    if not isinstance(git, Git) or git.no_commits:
        return {}
    staged, unstaged, _ = git.status(untracked_files="no")
    changed = [path for group in staged.values() for path in group] + unstaged
    dirty = any(path.startswith(CODE_PREFIXES) for path in changed)
    return {"commit": git.get_rev(), "dirty": str(dirty).lower()}
