"""Reads the inbox, and never writes to it. An object's key is never used as a local path."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePosixPath

from biorestore.errors import UnusableImageError
from biorestore.images.decoding import IMAGE_SUFFIXES
from pipeline.core.errors import UserError
from pipeline.core.folders import is_system_file
from pipeline.core.progress import log, printable, track
from pipeline.data.listings import TABLE_SUFFIXES, read_listings
from pipeline.data.size_limits import check_file_size
from pipeline.data.sources import SourceFile
from pipeline.data.zips import Members, is_zip, list_members, read_member
from pipeline.iris.datasets.readers import row_from_path
from pipeline.site.ledger import Label, Upload
from pipeline.workspace.storage import AccessDeniedError, Store, StoredObject

# Each upload's tag starts with this. Raise it when reading changes, so that uploads are read again.
_READER_VERSION = "v2 "
_UNKNOWN_TYPE = "not named as an image, a CSV or a zip"


@dataclass(frozen=True, slots=True)
class _Table(SourceFile):
    data: bytes = b""

    def read(self) -> bytes:
        return self.data


@dataclass(frozen=True)
class InboxImage:
    """One distinct image: where one copy lies, and the labels of all its copies."""

    key: str
    name: str
    claims: list[Label]


@dataclass(frozen=True)
class _Download:
    """One downloaded object, which is a single file or a zip."""

    key: str
    data: bytes

    @cached_property
    def _members(self) -> Members:
        members = list_members(io.BytesIO(self.data))
        return {f"{self.key}/{name}": member for name, member in members.items()}

    def names(self) -> list[str]:
        return list(self._members) if is_zip(self.key) else [self.key]

    def read(self, name: str) -> bytes:
        if name == self.key:
            return self.data
        return read_member(io.BytesIO(self.data), self._members[name])


class Inbox:
    def __init__(self, store: Store) -> None:
        self.store = store
        # One download is enough to cache, since a zip's members are read one after another.
        self._download = lru_cache(maxsize=1)(lambda key: _Download(key, store.read(key)[0]))

    def scan(self, known: Mapping[str, Upload]) -> dict[str, Upload]:
        """Returns the inbox's uploads by key.

        Only objects that are new or changed are downloaded.
        """
        self._download.cache_clear()
        listed = {item.key: item for item in self.store.list() if not _is_system_path(item.key)}
        uploads = {
            key: known[key].model_copy(update={"tag": _tag(listed[key])})
            for key in listed.keys() & known
            if _is_unchanged(known[key], listed[key])
        }
        unread = sorted(listed.keys() - uploads.keys())
        for key in track(unread, "Reading the inbox", len(unread)):
            try:
                key.encode()
                uploads[key] = self._read_upload(listed[key])
            except UnusableImageError as error:
                uploads[key] = _set_aside(listed[key], str(error))
            except (UnicodeEncodeError, PermissionError, AccessDeniedError):
                log(f"Skipped {key!a}, until it is readable and named in UTF-8.")
        return dict(sorted(uploads.items()))

    def read(self, image: InboxImage, digest: str) -> bytes | None:
        """Returns the image's bytes, or None if it was overwritten or removed after the listing."""
        with suppress(UnusableImageError, KeyError):
            data = self._download(image.key).read(image.name)
            return data if hashlib.sha256(data).hexdigest() == digest else None
        return None

    def _read_upload(self, item: StoredObject) -> Upload:
        if _suffix(item.key) not in {*IMAGE_SUFFIXES, *TABLE_SUFFIXES, ".zip"}:
            raise UnusableImageError(_UNKNOWN_TYPE)
        check_file_size(item.key, item.size)
        upload, download = Upload(tag=_tag(item)), self._download(item.key)
        for name in download.names():
            try:
                if _suffix(name) in TABLE_SUFFIXES:
                    upload.tables[name] = download.read(name)
                elif _suffix(name) in IMAGE_SUFFIXES:
                    upload.images[name] = hashlib.sha256(download.read(name)).hexdigest()
                else:
                    raise UnusableImageError(_UNKNOWN_TYPE)
            except UnusableImageError as error:
                log(f"Set aside {name!r}: {error}")
                upload.set_aside[name] = str(error)
        return upload


def inbox_images(uploads: Mapping[str, Upload]) -> dict[str, InboxImage]:
    """Returns the distinct images by SHA-256.

    Labels are read anew each time, since a CSV may arrive after its images.
    """
    upload_keys = {name: key for key, upload in uploads.items() for name in upload.images}
    tables = [
        _Table(name, name, data=data)
        for upload in uploads.values()
        for name, data in upload.tables.items()
    ]
    images, listed = [SourceFile(name, name) for name in upload_keys], defaultdict(list)
    for _, entry in read_listings([*filter(_is_valid_table, tables)], images):
        listed[entry.row.source].append(entry.row)
    claims: dict[str, set[Label]] = defaultdict(set)
    first_names: dict[str, str] = {}
    for image in images:
        digest = uploads[upload_keys[image.name]].images[image.name]
        first_names.setdefault(digest, image.name)
        rows = listed.get(image.name) or [row_from_path(image)]
        claims[digest] |= {(row.person, row.eye) for row in rows if row.person}
    return {
        digest: InboxImage(upload_keys[name], name, sorted(claims[digest]))
        for digest, name in first_names.items()
    }


def unusable_files(uploads: Mapping[str, Upload]) -> Iterator[tuple[str, str]]:
    """Yields each file that gave no image or label, with the reason."""
    for key, upload in uploads.items():
        if upload.reason:
            yield key, upload.reason
        yield from upload.set_aside.items()
        for name, data in upload.tables.items():
            if fault := _fault_in(_Table(name, name, data=data)):
                yield name, f"ignored until it is fixed: {fault}"


def is_outdated(upload: Upload) -> bool:
    """Whether an earlier release's reader made this record."""
    return not upload.tag.startswith(_READER_VERSION)


def _tag(item: StoredObject) -> str:
    return _READER_VERSION + item.tag


def _is_unchanged(upload: Upload, item: StoredObject) -> bool:
    """Whether the record still describes the object.

    Every release gives a loose image the same hash, so only zips and tables are downloaded again
    after an upgrade.
    """
    return upload.tag == _tag(item) or (upload.tag == item.tag and item.key in upload.images)


def _set_aside(item: StoredObject, reason: str) -> Upload:
    log(f"Set aside {item.key!r}: {reason}")
    return Upload(tag=_tag(item), reason=reason)


def _is_valid_table(table: SourceFile) -> bool:
    """A bad CSV is ignored, or it would stop every later run. Its images wait until it is fixed."""
    if fault := _fault_in(table):
        log(f"Ignored the list {table.name!r}: {printable(fault)}")
    return not fault


def _fault_in(table: SourceFile) -> str:
    try:
        list(read_listings([table], []))
    except UserError as error:
        return str(error)
    return ""


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _is_system_path(name: str) -> bool:
    return any(map(is_system_file, name.split("/")))
