"""Reads the images that a workspace was given, and removes some from its folders and zips."""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from biorestore import atomic
from biorestore.errors import UnusableImageError
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.stage import Stage
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry, scan_dataset
from pipeline.data.sources import SourceFile, images_and_documents, unpacked
from pipeline.data.splits import person_key
from pipeline.iris.datasets.readers import owner_of_normalized_iris
from pipeline.iris.stages import capture_crop
from pipeline.workspace.remote import dvc_pull
from pipeline.workspace.stages import DATASET_READERS

RemovalStep = Callable[[], None]


def read_originals(params: Mapping[str, Any]) -> list[Entry]:
    """Returns the captures, and the base data of both branches unless it is synthetic."""
    entries = _with_owners(capture_crop.read(Stage("capture_crop", params, "")).entries)
    for branch, (section, reader) in DATASET_READERS.items():
        settings, raw_folder = section.parse(params), paths.RAW / branch
        if (pointer := raw_folder.with_suffix(".dvc")).exists() and not raw_folder.exists():
            dvc_pull([pointer.as_posix()])
        source = Path(settings.source)
        elsewhere = not any(
            source.resolve().is_relative_to(folder.resolve())
            for folder in (raw_folder, paths.SAMPLE)
        )
        for root in filter(Path.exists, [raw_folder, source] if elsewhere else [raw_folder]):
            scan = scan_dataset(root, reader, settings)
            entries += [] if scan.is_sample else _with_owners(scan.entries)
    return [entry for entry in entries if entry.row.sha256]


def owners_of(files: Sequence[SourceFile], rows: Iterable[ManifestRow]) -> dict[str, str]:
    """Maps each file's name to its person. An unlabelled file belongs to its folder's person."""
    owners = {row.source: row.person for row in rows if row.person not in ("", row.key)}
    folders = {
        folder: person
        for name, person in owners.items()
        for folder in PurePosixPath(name).parents
        if person_key(folder.name.removesuffix(".zip")) == person_key(person)
    }
    documents = set(images_and_documents(list(files))[1])  # A CSV may name other people too.
    for file in (file for file in files if file.name not in owners and file not in documents):
        folder_owners = (folders[folder] for folder in file.path.parents if folder in folders)
        if person := owner_of_normalized_iris(file) or next(folder_owners, ""):
            owners[file.name] = person
    return owners


def is_workspace_copy(file: SourceFile, workspace: Path = Path()) -> bool:
    """Whether a file lies in the workspace's own data. Any other may be the user's only copy."""
    folder = Path(file.location).parent.resolve()
    return any(folder.is_relative_to(data_folder) for data_folder in _own_folders(workspace))


def is_capture(entry: Entry) -> bool:
    assert entry.file is not None
    return Path(entry.file.location).is_relative_to(paths.CAPTURES.resolve())


def removal_steps(files: Iterable[SourceFile], workspace: Path) -> Iterator[RemovalStep]:
    """Yields a step for each file on disk. A zip is packed again without the given members."""
    members = defaultdict(set)
    for file in files:
        members[Path(file.location)].add(file.member)
    for path, names in members.items():
        yield partial(_unlink, path, workspace) if None in names else partial(_repack, path, names)


def _with_owners(entries: Sequence[Entry]) -> list[Entry]:
    files = {entry.file: entry.row for entry in entries if entry.file}
    owners = owners_of(list(files), files.values())
    return [
        Entry(replace(row, person=owners[file.name], sha256=row.sha256 or file.sha256()), file)
        if not row.person and file.name in owners
        else Entry(row, file)
        for file, row in files.items()
    ]


def _own_folders(workspace: Path) -> list[Path]:
    return [(workspace / data_folder).resolve() for data_folder in (paths.RAW, paths.CAPTURES)]


def _unlink(path: Path, workspace: Path) -> None:
    """Deletes a file, its thumbnails, and the folders left empty, which bear the person's name."""
    for name in (path.name, f"._{path.name}", "Thumbs.db", ".DS_Store"):
        path.with_name(name).unlink(missing_ok=True)
    kept = {*_own_folders(workspace), *(workspace / paths.RAW).resolve().glob("*")}
    with suppress(OSError):
        for folder in path.parent.resolve(), *path.parent.resolve().parents:
            if folder in kept:
                break
            folder.rmdir()


def _repack(path: Path, removed: Collection[str | None]) -> None:
    """Rewrites a zip without those members or system files: Thumbs.db may hold their thumbnails."""
    kept = [
        packed
        for packed in unpacked(SourceFile(path.name, str(path)))
        if packed.member not in removed
    ]
    if not kept:
        path.unlink()
        return
    with (
        zipfile.ZipFile(path) as old,
        atomic.writing(path) as file,
        zipfile.ZipFile(file, "w") as new,
    ):
        for packed in kept:
            try:
                new.writestr(old.getinfo(packed.member or ""), packed.read())
            except UnusableImageError as error:
                raise UserError(
                    f"{path} can't be packed again, as {packed.member} is {error}: put its other "
                    "files in its place, and run this again."
                ) from None
