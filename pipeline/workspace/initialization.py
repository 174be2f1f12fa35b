"""Workspaces outside a checkout: making one, and keeping it in step with the installed package.

dvc.yaml names modules by their paths in a checkout. A workspace has ignored links of those names
to the installed packages, so that DVC hashes the code that runs, and sees an upgrade.
"""

import hashlib
import os
from contextlib import chdir
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.progress import log
from pipeline.workspace.graph import STAGE_PACKAGES, create_repository
from pipeline.workspace.params_file import (
    PROFILES,
    ParamChange,
    add_missing_params,
    read_params,
    read_profile,
    require_folders,
    update_params,
)

LINKS = [Path(package) for package in STAGE_PACKAGES]
_GRAPH = Path("dvc.yaml")
_STAMP = "# `biorestore init` wrote this, and replaces it after an upgrade. The original's hash: "
_SAMPLE_DATA = {
    "iris_crop": {"source": (paths.SAMPLE / "iris").as_posix()},
    "face_align": {"source": (paths.SAMPLE / "face").as_posix()},
}
# Not by this file's own path, which under `python -m` leads through a workspace's link.
_INSTALLED = Path(str(files("biorestore_cli"))).resolve().parent


def is_workspace(folder: Path) -> bool:
    """Whether `init` made it. A checkout is no such workspace."""
    return (folder / _GRAPH).is_file() and _STAMP.encode() in (folder / _GRAPH).read_bytes()


def create_workspace(folder: Path) -> None:
    """A workspace with the demo's recipe."""
    for name in (_GRAPH, paths.PARAMS, Path(".dvc"), *LINKS):
        if os.path.lexists(folder / name):
            raise UserError(f"{folder / name} is in the way: name a new or empty folder.")
    try:
        (folder / paths.CAPTURES).mkdir(parents=True, exist_ok=True)
        (folder / paths.PARAMS).write_text(_original(paths.PARAMS.name))
    except OSError as error:
        raise UserError(
            f"Can't write {error.filename} ({error.strerror}): name another folder."
        ) from None
    with chdir(folder):
        # In an editable install the original is a checkout's own, which may have been used.
        update_params(_SAMPLE_DATA)
        update_params(read_profile("demo"))
        _bring_up_to_date()
        create_repository()


def upgrade_workspace(folder: Path) -> None:
    """Brings in the installed code and dvc.yaml. It needs no params.yaml, as a worker's is old."""
    with chdir(folder):
        _bring_up_to_date()


def complete_params() -> list[ParamChange]:
    """Adds the installed package's new parameters to this workspace's. Values stay."""
    return add_missing_params({profile: shipped_recipe(profile) for profile in PROFILES})


def shipped_recipe(profile: str) -> dict[str, Any]:
    """The parameters that a new workspace with this profile has."""
    values, changes = YAML(typ="safe").load(_original(paths.PARAMS.name)), read_profile(profile)
    return {section: keys | dict(changes.get(section, {})) for section, keys in values.items()}


def check_installation() -> None:
    """Before a stage. A clone of a workspace has no links yet, and gets them here."""
    if not is_workspace(Path()):
        return
    _link([link for link in LINKS if not link.exists()])
    elsewhere = any(link.is_symlink() and link.resolve() != _INSTALLED / link for link in LINKS)
    if elsewhere or _stamp(_original(_GRAPH.name)) not in _GRAPH.read_text():
        raise UserError(
            "This workspace was made by another version or installation of biorestore: run "
            "`biorestore init .` to bring it up to date."
        )


def provide_untracked_folders() -> None:
    """DVC needs these even when empty, but neither it nor git carries them into a clone.

    Nor into the copy that `dvc exp run --temp` works in, which must see the real workspace's.
    """
    for folder in (paths.CAPTURES, paths.MORPHABLE_FILES):
        real = Path(os.environ.get("DVC_ROOT", ".")).resolve() / folder
        real.mkdir(parents=True, exist_ok=True)
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            folder.symlink_to(real)


def _bring_up_to_date() -> None:
    ignored_links = "".join(f"/{link}\n" for link in LINKS)
    _include(Path(".gitignore"), f"{_original('.gitignore')}\n# Installed code.\n{ignored_links}")
    _include(Path(".dvcignore"), _original(".dvcignore"))
    for folder in (paths.CAPTURES, paths.MORPHABLE_FILES):
        folder.mkdir(parents=True, exist_ok=True)
    _link([link for link in LINKS if link.is_symlink() or not link.exists()])

    graph, present = _original(_GRAPH.name), _GRAPH.read_text() if _GRAPH.exists() else ""
    if _stamp(graph) not in present:
        body = present.partition("\n")[2]
        if present and present != _stamp(body) + body:
            kept = _GRAPH.rename(f"{_GRAPH}.{_digest(present)}.old")
            log(f"Your edited {_GRAPH} is kept as {kept}: carry the edits over.")
        _GRAPH.write_text(_stamp(graph) + graph)


def _link(links: list[Path]) -> None:
    for other in LINKS:  # An experiment's copy of the workspace has real packages there.
        if other.exists() and not other.is_symlink() and not (other / "__init__.py").exists():
            raise UserError(f"{other.resolve()} is in the way of a link to the code: move it.")
    for link in links:
        link.unlink(missing_ok=True)
        link.symlink_to(_INSTALLED / link, target_is_directory=True)


def _include(path: Path, text: str) -> None:
    """After whatever the user has in the file, unless it has every line already."""
    present = path.read_bytes() if path.exists() else b""
    if not set(text.encode().splitlines()) <= set(present.splitlines()):
        path.write_bytes((present + b"\n" + text.encode()).lstrip())


def _original(name: str) -> str:
    """From a checkout's root, where a wheel gets them too: see pyproject.toml."""
    packaged = _INSTALLED / "pipeline" / "templates" / f"{name}.in"
    return (packaged if packaged.exists() else _INSTALLED / name).read_text()


def _stamp(graph: str) -> str:
    return f"{_STAMP}{_digest(graph)}\n"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def checked_params() -> dict[str, Any]:
    """Every stage's, so that a mistake shows now and not after the hours before its own stage."""
    check_installation()
    params = read_params()
    provide_untracked_folders()
    require_folders(params)
    return params
