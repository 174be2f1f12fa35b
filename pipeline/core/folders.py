"""Walks a user's folders and opens their files, safely among links, pipes and system files."""

import heapq
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from errno import EINVAL
from io import BufferedReader
from pathlib import Path

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Folder:
    """One folder's listing.

    `parts` is its path from the root. `files` names all that is not a folder, dead links too.
    """

    path: Path
    parts: tuple[str, ...]
    files: list[str]
    folders: list[str]
    error: OSError | None = None  # Why it couldn't be listed.


def walk(root: Path, skip: Path | None = None, with_system_files: bool = False) -> Iterator[Folder]:
    """Each folder once, in order of name, however many links lead to it.

    Names carry labels, so a folder goes by the path with the fewest links, and by a hidden path
    only if it has no other. A link to a folder above itself, or above the root, is not followed.
    """
    real_root = Path(os.path.realpath(root))
    seen = {*real_root.parents, *([skip.resolve()] if skip else [])}
    queue: list[tuple[bool, int, tuple[str, ...], Path]] = [(False, 0, (), real_root)]
    while queue:
        hidden, links, parts, real = heapq.heappop(queue)
        if real in seen:
            continue
        seen.add(real)
        folder = _list_folder(root.joinpath(*parts), parts, with_system_files)
        yield folder
        for name in folder.folders:
            is_link = os.path.islink(real / name)  # noqa: PTH114 (pathlib's may raise)
            target = Path(os.path.realpath(real / name)) if is_link else real / name
            if not (is_link and real.is_relative_to(target)):
                priority = hidden or is_system_file(name), links + is_link
                heapq.heappush(queue, (*priority, (*parts, name), target))


def _list_folder(path: Path, parts: tuple[str, ...], with_system_files: bool) -> Folder:
    errors: list[OSError] = []
    _, folders, files = next(os.walk(path, onerror=errors.append), ("", [], []))
    files, folders = (
        sorted(name for name in names if with_system_files or not is_system_file(name))
        for names in (files, folders)
    )
    return Folder(path, parts, files, folders, *errors)


def is_system_file(name: str) -> bool:
    """Whether a file or folder is hidden, or one that an operating system leaves behind."""
    return (name.startswith(".") and name != ".") or name.lower() in _SYSTEM_FILES


def open_file(path: Path) -> BufferedReader:
    """Opens only a regular file: a pipe would wait for ever, and a device may never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(EINVAL, "Not a regular file", str(path))
    return path.open("rb")
