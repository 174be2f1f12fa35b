"""The images that a workspace was given, and taking some out of its folders and zips."""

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
from pipeline.iris.datasets.readers import owner_of_strip
from pipeline.iris.stages import capture_crop
from pipeline.workspace.remote import dvc_pull
from pipeline.workspace.stages import BRANCHES

Step = Callable[[], None]


def read_originals(params: Mapping[str, Any]) -> list[Entry]:
    """The captures, and the base data of both branches unless it is drawn."""
    entries = _with_owners(capture_crop.read(Stage("capture_crop", params, "")).entries)
    for branch, (section, reader) in BRANCHES.items():
        chosen, own = section.parse(params), paths.RAW / branch
        if (pointer := own.with_suffix(".dvc")).exists() and not own.exists():
            dvc_pull([pointer.as_posix()])
        source = Path(chosen.source)
        elsewhere = not any(
            source.resolve().is_relative_to(p.resolve()) for p in (own, paths.SAMPLE)
        )
        for root in filter(Path.exists, [own, source] if elsewhere else [own]):
            found = scan_dataset(root, reader, chosen)
            entries += [] if found.is_sample else _with_owners(found.entries)
    return [entry for entry in entries if entry.row.sha256]


def owners_of(files: Sequence[SourceFile], rows: Iterable[ManifestRow]) -> dict[str, str]:
    """By name. A file that no reader labels is still theirs if it lies in a person's folder."""
    owners = {row.source: row.person for row in rows if row.person not in ("", row.key)}
    folders = {
        folder: person
        for name, person in owners.items()
        for folder in PurePosixPath(name).parents
        if person_key(folder.name.removesuffix(".zip")) == person_key(person)
    }
    documents = set(images_and_documents(list(files))[1])  # A list may name others.
    for file in (file for file in files if file.name not in owners and file not in documents):
        above = (folders[folder] for folder in file.path.parents if folder in folders)
        if person := owner_of_strip(file) or next(above, ""):
            owners[file.name] = person
    return owners


def is_a_copy(file: SourceFile, workspace: Path = Path()) -> bool:
    """Whether it lies in the workspace's own data. Any other may be the user's only one."""
    folder = Path(file.location).parent.resolve()
    return any(folder.is_relative_to(own) for own in _own_folders(workspace))


def is_a_capture(entry: Entry) -> bool:
    assert entry.file is not None
    return Path(entry.file.location).is_relative_to(paths.CAPTURES.resolve())


def removals(files: Iterable[SourceFile], workspace: Path) -> Iterator[Step]:
    """A step for each file on disk. A zip is packed again without those members."""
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
    return [(workspace / own).resolve() for own in (paths.RAW, paths.CAPTURES)]


def _unlink(path: Path, workspace: Path) -> None:
    """With its thumbnails, and the folders that it leaves empty, which bear the person's name."""
    for name in (path.name, f"._{path.name}", "Thumbs.db", ".DS_Store"):
        path.with_name(name).unlink(missing_ok=True)
    kept = {*_own_folders(workspace), *(workspace / paths.RAW).resolve().glob("*")}
    with suppress(OSError):
        for folder in path.parent.resolve(), *path.parent.resolve().parents:
            if folder in kept:
                break
            folder.rmdir()


def _repack(path: Path, without: Collection[str | None]) -> None:
    """Its litter goes too, such as Thumbs.db, which may hold a thumbnail of them."""
    kept = [one for one in unpacked(SourceFile(path.name, str(path))) if one.member not in without]
    if not kept:
        path.unlink()
        return
    with (
        zipfile.ZipFile(path) as old,
        atomic.writing(path) as file,
        zipfile.ZipFile(file, "w") as new,
    ):
        for one in kept:
            try:
                new.writestr(old.getinfo(one.member or ""), one.read())
            except UnusableImageError as error:
                raise UserError(
                    f"{path} can't be packed again, as {one.member} is {error}: put its other "
                    "files in its place, and run this again."
                ) from None
