"""`add` and `inspect`: copying a data set into the workspace, and showing how it is read."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from biorestore.errors import UnusableImageError
from biorestore.images.record import HEADER_BYTES, NOT_AN_ORIGINAL, header_is_synthesised
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.scan import scan_dataset
from pipeline.data.sources import (
    SourceFile,
    find_files,
    images_and_documents,
    stored_files,
    unpacked,
)
from pipeline.site.tombstones import require_not_forgotten
from pipeline.workspace.graph import open_repository
from pipeline.workspace.params_file import ParamChange, read_params, update_params
from pipeline.workspace.shipped import shipped_recipe
from pipeline.workspace.stages import DATASET_READERS


def inspect(branch: str, path: Path) -> dict[str, Any]:
    """Outside a workspace, the splits are those that a new one would have."""
    params = (
        read_params()
        if paths.PARAMS.exists() and Path("dvc.yaml").exists()
        else shipped_recipe("demo")
    )
    section, reader = DATASET_READERS[branch]
    scan = scan_dataset(path, reader, section.parse(params))
    if not scan.entries:
        raise UserError(f"{path} holds no images: name a folder or a zip that does.")
    return scan.summary()


def add(branch: str, sources: Sequence[Path]) -> list[ParamChange]:
    """Copies the sources under data/raw/, tracks them with DVC and points the branch at them."""
    read_params()
    folder = paths.RAW / branch
    if folder.with_suffix(".dvc").exists() and not folder.exists():
        raise UserError(
            f"{folder}.dvc tracks data that isn't here: run `dvc pull` to keep it, or delete that "
            "file to drop it."
        )
    targets: dict[Path, Path] = {}
    for source in sources:
        resolved = source.resolve()
        target = folder / resolved.name
        if not resolved.exists():
            raise UserError(f"{source} doesn't exist: name a folder or a zip of images.")
        if resolved.is_relative_to(folder.resolve()):
            continue  # It is in place already, and only needs tracking.
        if folder.resolve().is_relative_to(resolved):
            raise UserError(f"{source} holds this workspace: name the data set's own folder.")
        if target.exists() or target in targets:
            raise UserError(
                f"{target} is taken: rename {source}, or delete {target} to replace it."
            )
        targets[target] = resolved
    files = {source: _checked_files(source) for source in map(Path.resolve, sources)}
    with ExitStack() as undo:
        for target, source in targets.items():
            _copy_atomically(source, files[source], target)
            undo.callback(shutil.rmtree if target.is_dir() else Path.unlink, target)
        # Only labels are read. Opening every image would take minutes, and is `inspect`'s job.
        if not (entries := DATASET_READERS[branch][1](*images_and_documents(find_files(folder)))):
            raise UserError(f"{sources[0]} holds no images: name a folder or a zip that does.")
        require_not_forgotten(
            [e for e in entries if e.file and folder / e.file.path.parts[0] in targets]
        )
        undo.pop_all()
    with open_repository() as repository:
        repository.add(str(folder))
    return update_params({DATASET_READERS[branch][0].section: {"source": folder.as_posix()}})


def _checked_files(source: Path) -> list[Path]:
    """Returns the files to copy, after reading only the header of each image."""
    stored = list(stored_files(source))
    if not stored:
        raise UserError(f"{source} holds no files: name a folder or a zip of images.")
    for file in stored:
        # DVC can't track a pipe or a dead link, whatever it is called.
        if not os.path.isfile(file.location):  # noqa: PTH113 (pathlib's may raise)
            _require_original(file)
        for image in images_and_documents(unpacked(file))[0]:
            _require_original(image)
    return [Path(file.location) for file in stored]


def _require_original(file: SourceFile) -> None:
    try:
        if header_is_synthesised(file.head(HEADER_BYTES)):
            raise UnusableImageError(NOT_AN_ORIGINAL)
    except UnusableImageError as error:
        raise UserError(
            f"{file.full_path}: {error}; replace or remove it, and any others like it that "
            "`biorestore inspect` lists."
        ) from None


def _copy_atomically(source: Path, files: Sequence[Path], target: Path) -> None:
    """Copies under a hidden name, so that an interrupted copy is never read as a data set."""
    partial = target.parents[1] / ".partial"
    shutil.rmtree(partial, ignore_errors=True)
    # Modes aren't copied, because read-only ones would make the copy hard to delete.
    try:
        for file in files:
            copy = partial / file.relative_to(source.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    except OSError as error:
        failed = error.filename or source
        raise UserError(f"Couldn't copy {failed} ({error.strerror}): fix that first.") from None
    target.parent.mkdir(exist_ok=True)
    (partial / source.name).rename(target)
    partial.rmdir()
