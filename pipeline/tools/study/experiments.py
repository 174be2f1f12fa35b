"""Runs a variant as a DVC experiment, in a copy of the workspace, and brings its outputs back."""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.tools.study.plan import Params
from pipeline.workspace.graph import open_repository
from pipeline.workspace.initialization import LINKS, is_workspace

_RECIPE = (Path("dvc.yaml"), paths.PARAMS, Path(".dvc/config"))


def digest_of(values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def require_commit() -> None:
    """Refuses a recipe that git doesn't track, because an experiment's copy would lack it."""
    with open_repository() as repository:
        git, needed = repository.scm, (*_RECIPE, *paths.pointers())
        unknown = [path for path in needed if not git.is_tracked(str(path.resolve()))]
        if unknown or git.no_commits:
            raise UserError(
                f"DVC's experiments start from git, which lacks {(unknown or _RECIPE)[0]}: run "
                "`git add . && git commit -m Recipe` first."
            )


def run_experiment(
    name: str, target: str, current: Params, variant: Params, outputs: Sequence[Path], folder: Path
) -> None:
    """Runs the variant and copies its `outputs` into `folder`.

    DVC's run cache supplies every stage that has run before, here or in another experiment.
    """
    overrides = [
        f"{section}.{key}={json.dumps(value, ensure_ascii=False)}"
        for section, values in variant.items()
        for key, value in values.items()
        if value != current[section][key]
    ]
    logging.getLogger("dvc").setLevel(logging.ERROR)  # It warns of each output that is yet to come.
    with open_repository() as repository:
        earlier = repository.experiments.ls().values()
        if any(name == experiment[0] for experiments in earlier for experiment in experiments):
            repository.experiments.remove([name])
        (revision,) = repository.experiments.run(
            targets=[target],
            params=overrides,
            name=name,
            tmp_dir=True,
            copy_paths=[str(path) for path in _unknown_to_git(variant, target)],
        )
        with repository.switch(revision):
            for path in outputs:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                repository.dvcfs.get(f"/{path.as_posix()}", str(folder / path))


@contextmanager
def as_part_of(study: str) -> Iterator[None]:
    """Tells the stages their study, and puts this Python first on the PATH that DVC uses."""
    saved_environment = os.environ.copy()
    os.environ[paths.STUDY_VARIABLE] = study
    os.environ["PATH"] = (
        f"{Path(sys.executable).parent}{os.pathsep}{saved_environment.get('PATH', '')}"
    )
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved_environment)


def _unknown_to_git(params: Params, target: str) -> list[Path]:
    folders = [Path(params[section]["source"]) for section in ("iris_crop", "face_align")]
    if target.startswith("face"):
        folders.append(Path(params["face_morphable"]["folder"]))
    provided = [paths.SAMPLE, *(pointer.with_suffix("") for pointer in paths.pointers())]
    untracked = [
        folder
        for folder in dict.fromkeys(folders)
        if not folder.is_absolute() and not any(map(folder.is_relative_to, provided))
    ]
    if outside := [folder for folder in untracked if ".." in folder.parts]:
        raise UserError(
            f"params.yaml: an experiment's copy can't find {outside[0]}; give its absolute path."
        )
    code = LINKS if is_workspace(Path()) else ()
    return [path for path in (paths.LOCK, *code, *untracked) if path.exists()]
