"""The files of a data set, in folders and zips alike."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from biorestore.errors import UnusableImageError
from biorestore.images.decoding import IMAGE_SUFFIXES
from pipeline.core.errors import UserError
from pipeline.core.folders import open_file, walk
from pipeline.data.size_limits import check_file_size
from pipeline.data.zips import Members, is_zip, list_members, member_path, read_member

SAMPLE_MARKER = "BIORESTORE_SAMPLE.txt"
_DOCUMENTS = {".txt", ".csv", ".tsv", ".md", ".pdf", ".json", ".doc", ".docx", ".html", ".dvc"}
_zip_directories: dict[tuple[int, ...], Members] = {}  # A cache, so that each zip is listed once.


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
        """The path with the root's own folders, which may be part of a layout."""
        return PurePosixPath(Path(self.location).as_posix(), member_path(self.member or ""))

    def read(self) -> bytes:
        return self._read(None)

    def sha256(self) -> str:
        """The file's hash, or an empty string if it can't be read."""
        with suppress(UnusableImageError):
            return hashlib.sha256(self.read()).hexdigest()
        return ""

    def head(self, length: int) -> bytes:
        """Its first bytes. It fails as `read` does if the file is missing or too large."""
        return self._read(length)

    def _read(self, length: int | None) -> bytes:
        try:
            with open_file(Path(self.location)) as file:
                if self.member is None:
                    check_file_size(self.name, os.fstat(file.fileno()).st_size)
                    return file.read(-1 if length is None else length)
                return read_member(file, _members(file)[member_path(self.member)], length)
        except OSError as error:
            raise UnusableImageError(f"can't be read ({error.strerror})") from None
        except KeyError:
            raise UnusableImageError("no longer in its zip") from None


def find_files(root: Path) -> list[SourceFile]:
    """Every file at or below `root`, sorted by name, without hidden and system files."""
    if not root.exists():
        raise UserError(f"{root} doesn't exist: name a folder or a zip of images.")
    if not (root.is_dir() or is_zip(root.name)):
        raise UserError(f"{root} is neither a folder nor a zip: name the folder that holds it.")
    _zip_directories.clear()
    files = (file for stored in stored_files(root.resolve()) for file in unpacked(stored))
    return sorted(files, key=lambda file: file.name)


def images_and_documents(files: list[SourceFile]) -> tuple[list[SourceFile], list[SourceFile]]:
    images = [file for file in files if file.path.suffix.lower() in IMAGE_SUFFIXES]
    return images, [file for file in files if file.path.suffix.lower() in _DOCUMENTS]


def stored_files(root: Path) -> Iterator[SourceFile]:
    """Yields the files as they lie on the disk, where a zip is one file."""
    if not root.is_dir():
        yield SourceFile(root.name, str(root))
        return
    for folder in walk(root):
        if folder.error:
            raise UserError(
                f"Can't list {folder.path} ({folder.error.strerror}): make it readable."
            )
        for name in folder.files:
            file = SourceFile("/".join((*folder.parts, name)), str(folder.path / name))
            if file.name != file.name.encode(errors="replace").decode():
                raise UserError(f"The name of {file.location!a} isn't UTF-8: rename it.")
            yield file


def unpacked(file: SourceFile) -> list[SourceFile]:
    """The members of a zip, or else the file itself."""
    if not is_zip(file.name):
        return [file]
    try:
        with open_file(Path(file.location)) as archive:
            members = _members(archive).items()
    except OSError as error:
        raise UserError(
            f"Can't read {file.location} ({error.strerror}): fix or remove it."
        ) from None
    except UnusableImageError as error:
        raise UserError(
            f"{file.location} is {error}: get it again, or put its files in its place."
        ) from None
    return [SourceFile(f"{file.name}/{name}", file.location, m.filename) for name, m in members]


def _members(archive: BinaryIO) -> Members:
    status = os.fstat(archive.fileno())
    version = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if version not in _zip_directories:
        _zip_directories[version] = list_members(archive)
    return _zip_directories[version]
