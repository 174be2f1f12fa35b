"""Reads the inbox, and never writes to it. A key is only ever a name here, never a path."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePosixPath

from biorestore.errors import UnusableImageError
from biorestore.images.decoding import IMAGE_SUFFIXES
from pipeline.core.errors import UserError
from pipeline.core.folders import is_system_file
from pipeline.core.progress import log, track
from pipeline.data.size_limits import check_file_size
from pipeline.data.sources import SourceFile
from pipeline.data.zips import Members, is_zip, list_members, read_member
from pipeline.iris.datasets.readers import TABLE_SUFFIXES, read_listings, row_from_path
from pipeline.site.ledger import Label, Upload
from pipeline.workspace.storage import AccessDeniedError, Store, StoredObject

# Starts each upload's tag. Raise it when files are read otherwise, and they are looked at again.
_READER = "v2 "
_UNKNOWN = "not named as an image, a CSV or a zip"


@dataclass(frozen=True, slots=True)
class _Table(SourceFile):
    data: bytes = b""

    def read(self) -> bytes:
        return self.data


@dataclass(frozen=True)
class InboxImage:
    """One distinct image: a place where it lies, and the labels that its copies have."""

    key: str
    name: str
    claims: list[Label]


@dataclass(frozen=True)
class _Download:
    """One object: a file, or a zip of them."""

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
        # A zip's members come in a row.
        self._download = lru_cache(maxsize=1)(lambda key: _Download(key, store.read(key)[0]))

    def survey(self, known: Mapping[str, Upload]) -> dict[str, Upload]:
        """What it holds now. Only objects that are new or changed are downloaded."""
        self._download.cache_clear()
        listed = {item.key: item for item in self.store.list() if not _is_litter(item.key)}
        uploads = {
            key: known[key].model_copy(update={"tag": _tag(listed[key])})
            for key in listed.keys() & known
            if _still_holds(known[key], listed[key])
        }
        fresh = sorted(listed.keys() - uploads.keys())
        for key in track(fresh, "Reading the inbox", len(fresh)):
            try:
                key.encode()
                uploads[key] = self._examine(listed[key])
            except UnusableImageError as error:
                uploads[key] = _set_aside(listed[key], str(error))
            except (UnicodeEncodeError, PermissionError, AccessDeniedError):
                log(f"Skipped {key!a}, until it is readable and named in UTF-8.")
        return dict(sorted(uploads.items()))

    def read(self, offer: InboxImage, digest: str) -> bytes | None:
        """None if it has been overwritten or removed since the survey."""
        with suppress(UnusableImageError, KeyError):
            data = self._download(offer.key).read(offer.name)
            return data if hashlib.sha256(data).hexdigest() == digest else None
        return None

    def _examine(self, item: StoredObject) -> Upload:
        if _suffix(item.key) not in {*IMAGE_SUFFIXES, *TABLE_SUFFIXES, ".zip"}:
            raise UnusableImageError(_UNKNOWN)
        check_file_size(item.key, item.size)
        upload, download = Upload(tag=_tag(item)), self._download(item.key)
        for name in download.names():
            try:
                if _suffix(name) in TABLE_SUFFIXES:
                    upload.tables[name] = download.read(name)
                elif _suffix(name) in IMAGE_SUFFIXES:
                    upload.images[name] = hashlib.sha256(download.read(name)).hexdigest()
                else:
                    raise UnusableImageError(_UNKNOWN)
            except UnusableImageError as error:
                log(f"Set aside {name!r}: {error}")
        return upload


def _tag(item: StoredObject) -> str:
    return _READER + item.tag


def is_outdated(upload: Upload) -> bool:
    """Whether an earlier release read it."""
    return not upload.tag.startswith(_READER)


def _still_holds(upload: Upload, item: StoredObject) -> bool:
    """Every release gives a loose image the same hash, so only the rest is downloaded again."""
    return upload.tag == _tag(item) or (upload.tag == item.tag and item.key in upload.images)


def _set_aside(item: StoredObject, reason: str) -> Upload:
    log(f"Set aside {item.key!r}: {reason}")
    return Upload(tag=_tag(item), reason=reason)


def inbox_images(uploads: Mapping[str, Upload]) -> dict[str, InboxImage]:
    """By SHA-256. Labels are read anew each time, since a CSV may come after its images."""
    places = {name: key for key, upload in uploads.items() for name in upload.images}
    tables = [
        _Table(name, name, data=data)
        for upload in uploads.values()
        for name, data in upload.tables.items()
    ]
    images, listed = [SourceFile(name, name) for name in places], defaultdict(list)
    for _, entry in read_listings([*filter(_is_sound, tables)], images):
        listed[entry.row.source].append(entry.row)
    claims: dict[str, set[Label]] = defaultdict(set)
    first: dict[str, str] = {}
    for image in images:
        digest = uploads[places[image.name]].images[image.name]
        first.setdefault(digest, image.name)
        rows = listed.get(image.name) or [row_from_path(image)]
        claims[digest] |= {(row.person, row.eye) for row in rows if row.person}
    return {d: InboxImage(places[name], name, sorted(claims[d])) for d, name in first.items()}


def _is_sound(table: SourceFile) -> bool:
    """One bad list must not stop every night to come. Its images wait until it is mended."""
    try:
        list(read_listings([table], []))
    except UserError as error:
        log(f"Ignored the list {table.name!r}: {error}")
        return False
    return True


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _is_litter(name: str) -> bool:
    return any(map(is_system_file, name.split("/")))
