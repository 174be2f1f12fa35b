"""Creates a workspace outside a checkout, and keeps it in step with the installed package.

dvc.yaml names modules by their paths in a checkout. A workspace has links of those names to the
installed packages, so that DVC hashes the code that runs and sees an upgrade. Git ignores them.
"""

import hashlib
import os
from contextlib import chdir
from pathlib import Path
from typing import Any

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
from pipeline.workspace.shipped import INSTALLED, shipped_recipe, template

# Whatever its profile, a params.yaml from 0.1.0 gets these, so that it trains the model it did.
_ADDED_SINCE_RELEASE = {
    "iris_train": {"deconvolution": 0},
    "iris_evaluate": {"frames": 100},
    "face_regressor": {"clean_share": 1},
    "face_priors": {"shots": 0},
    "face_train": {"clip": 0, "features": 0, "clean_share": 1},
    "face_evaluate": {"faces": 100, "detect": False},
}
LINKS = [Path(package) for package in STAGE_PACKAGES]
_GRAPH = Path("dvc.yaml")
_STAMP = "# `biorestore init` wrote this, and replaces it after an upgrade. The original's hash: "
_SAMPLE_DATA = {
    "iris_crop": {"source": (paths.SAMPLE / "iris").as_posix()},
    "face_align": {"source": (paths.SAMPLE / "face").as_posix()},
}


def is_workspace(folder: Path) -> bool:
    """Returns whether `init` made this folder, which is false of a checkout."""
    return (folder / _GRAPH).is_file() and _STAMP.encode() in (folder / _GRAPH).read_bytes()


def create_workspace(folder: Path) -> None:
    """Creates a workspace with the demo's recipe and the sample data as its source."""
    for name in (_GRAPH, paths.PARAMS, Path(".dvc"), *LINKS):
        if os.path.lexists(folder / name):
            raise UserError(f"{folder / name} is in the way: name a new or empty folder.")
    try:
        (folder / paths.CAPTURES).mkdir(parents=True, exist_ok=True)
        (folder / paths.PARAMS).write_text(template(paths.PARAMS.name))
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
    """Links the installed code and writes its dvc.yaml.

    It doesn't read params.yaml, because a worker's is left over from its last run.
    """
    with chdir(folder):
        _bring_up_to_date()


def complete_params() -> list[ParamChange]:
    """Adds the parameters that params.yaml lacks, and changes no value that it has."""
    recipes = {profile: shipped_recipe(profile) for profile in PROFILES}
    for recipe in recipes.values():
        for section, keys in _ADDED_SINCE_RELEASE.items():
            recipe[section] |= keys
    return add_missing_params(recipes)


def check_installation() -> None:
    """Refuses a workspace that another installation made. A clone gets its links here."""
    if not is_workspace(Path()):
        return
    _link([link for link in LINKS if not link.exists()])
    links_elsewhere = any(
        link.is_symlink() and link.resolve() != INSTALLED / link for link in LINKS
    )
    if links_elsewhere or _stamp(template(_GRAPH.name)) not in _GRAPH.read_text():
        raise UserError(
            "This workspace was made by another version or installation of biorestore: run "
            "`biorestore init .` to bring it up to date."
        )


def provide_untracked_folders() -> None:
    """Creates the folders that DVC needs even when empty, and that no clone receives.

    The copy in which `dvc exp run --temp` works gets links to the real workspace's folders.
    """
    for folder in (paths.CAPTURES, paths.MORPHABLE_FILES):
        real = Path(os.environ.get("DVC_ROOT", ".")).resolve() / folder
        real.mkdir(parents=True, exist_ok=True)
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            folder.symlink_to(real)


def checked_params() -> dict[str, Any]:
    """Checks the installation and every stage's parameters, and returns the parameters.

    A mistake then shows at once, and not hours later when its own stage starts.
    """
    check_installation()
    params = read_params()
    provide_untracked_folders()
    require_folders(params)
    return params


def _bring_up_to_date() -> None:
    # First, so that git never comes to ignore a user's folder that has a link's name.
    _link([link for link in LINKS if link.is_symlink() or not link.exists()])
    ignored_links = "".join(f"/{link}\n" for link in LINKS)
    _append_if_missing(
        Path(".gitignore"), f"{template('.gitignore')}\n# Installed code.\n{ignored_links}"
    )
    _append_if_missing(Path(".dvcignore"), template(".dvcignore"))
    for folder in (paths.CAPTURES, paths.MORPHABLE_FILES):
        folder.mkdir(parents=True, exist_ok=True)

    graph, existing = template(_GRAPH.name), _GRAPH.read_text() if _GRAPH.exists() else ""
    if _stamp(graph) not in existing:
        body = existing.partition("\n")[2]
        if existing and existing != _stamp(body) + body:
            backup = _GRAPH.rename(f"{_GRAPH}.{_digest(existing)}.old")
            log(f"Your edited {_GRAPH} is kept as {backup}: carry the edits over.")
        _GRAPH.write_text(_stamp(graph) + graph)


def _link(links: list[Path]) -> None:
    for path in LINKS:
        if path.exists() and not path.is_symlink() and not _is_copy_of_package(path):
            raise UserError(f"{path.resolve()} is in the way of a link to the code: move it.")
    for link in links:
        link.unlink(missing_ok=True)
        link.symlink_to(INSTALLED / link, target_is_directory=True)


def _is_copy_of_package(folder: Path) -> bool:
    """An experiment's copy of the workspace has copies of the packages in place of the links."""
    marker = folder / "__init__.py"
    return marker.is_file() and marker.read_bytes() == (INSTALLED / marker).read_bytes()


def _append_if_missing(path: Path, text: str) -> None:
    """Appends the text to the user's file, unless the file has every line of it already."""
    existing = path.read_bytes() if path.exists() else b""
    if not set(text.encode().splitlines()) <= set(existing.splitlines()):
        path.write_bytes((existing + b"\n" + text.encode()).lstrip())


def _stamp(graph: str) -> str:
    return f"{_STAMP}{_digest(graph)}\n"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
