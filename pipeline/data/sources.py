"""The files of a data set, in folders and zips alike."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath

from pipeline.data.images import SUFFIXES, UnusableImageError
from pipeline.errors import UserError

SAMPLE_MARKER = "BIORESTORE_SAMPLE.txt"
_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
_DOCUMENTS = {".txt", ".csv", ".tsv", ".md", ".pdf", ".json", ".doc", ".docx", ".html", ".dvc"}


@dataclass(frozen=True, slots=True)
class SourceFile:
    """`name` is the path below the root that was searched, in which a zip counts as a folder."""

    name: str
    location: str
    member: str | None = None

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    @property
    def full_path(self) -> PurePosixPath:
        """With the root's own folders, which may be part of a layout."""
        return PurePosixPath(Path(self.location).as_posix(), _as_posix(self.member or ""))

    def read(self) -> bytes:
        try:
            if self.member is None:
                return Path(self.location).read_bytes()
            return _open_zip(self.location).read(self.member)
        except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise UnusableImageError("the file can't be read") from error


def find_files(root: Path) -> list[SourceFile]:
    """Every file at or below `root` by name, less hidden files and system litter."""
    if not root.exists():
        raise UserError(f"{root} doesn't exist: name a folder or a zip of images.")
    if root.is_file() and root.suffix.lower() != ".zip":
        raise UserError(f"{root} is neither a folder nor a zip: name the folder that holds it.")
    root = root.resolve()
    _open_zip.cache_clear()
    found = _walk(root, "") if root.is_dir() else _expand(root, root.name)
    return sorted(found, key=lambda file: file.name)


def images_and_documents(files: list[SourceFile]) -> tuple[list[SourceFile], list[SourceFile]]:
    images = [file for file in files if file.path.suffix.lower() in SUFFIXES]
    return images, [file for file in files if file.path.suffix.lower() in _DOCUMENTS]


def _walk(folder: Path, prefix: str) -> Iterator[SourceFile]:
    for path in folder.iterdir():
        if is_litter(path.name):
            continue
        if path.name != path.name.encode(errors="replace").decode():
            raise UserError(f"The name of {str(path)!a} isn't UTF-8: rename it.")
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/")
        else:
            yield from _expand(path, prefix + path.name)


def _expand(path: Path, name: str) -> Iterator[SourceFile]:
    if path.suffix.lower() != ".zip":
        yield SourceFile(name, str(path))
        return
    try:
        members = _open_zip(str(path)).namelist()
    except zipfile.BadZipFile:
        raise UserError(f"{path} is damaged or not a zip: download or pack it again.") from None
    for member in members:
        inner = _as_posix(member)
        if not inner.endswith("/") and not any(map(is_litter, inner.split("/"))):
            yield SourceFile(f"{name}/{inner}", str(path), member)


def _as_posix(member: str) -> str:
    """Windows PowerShell packs folders with backslashes."""
    return member.replace("\\", "/")


def is_litter(name: str) -> bool:
    return (name.startswith(".") and name != ".") or name.lower() in _LITTER


@lru_cache(maxsize=16)
def _open_zip(location: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(location)
