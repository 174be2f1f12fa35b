"""Reads the inbox, and never writes to it. A key is only ever a name here, never a path."""

import hashlib
import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from pipeline.data.images import SUFFIXES
from pipeline.data.sources import SourceFile, is_litter
from pipeline.errors import UserError
from pipeline.iris.readers import TABLE_SUFFIXES, read_listings, row_from_path
from pipeline.progress import say, track
from pipeline.site.ledger import Label, Upload
from pipeline.storage import DeniedError, Listed, Store

MAX_BYTES = 2**30
_UNKNOWN = "not named as an image, a CSV or a zip"


@dataclass(frozen=True, slots=True)
class _Table(SourceFile):
    data: bytes = b""

    def read(self) -> bytes:
        return self.data


@dataclass(frozen=True)
class Offer:
    """One distinct image: a place where it lies, and the labels that its copies have."""

    key: str
    name: str
    claims: list[Label]


class Inbox:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._download = lru_cache(maxsize=1)(store.read)  # A zip's members come in a row.

    def survey(self, known: Mapping[str, Upload]) -> dict[str, Upload]:
        """What it holds now. Only objects that are new or changed are downloaded."""
        listed = {item.key: item for item in self.store.list() if not _is_litter(item.key)}
        uploads = {k: known[k] for k in listed.keys() & known if known[k].tag == listed[k].tag}
        fresh = sorted(listed.keys() - uploads.keys())
        for key in track(fresh, "Reading the inbox", len(fresh)):
            try:
                key.encode()
                uploads[key] = self._examine(listed[key])
            except (UnicodeEncodeError, PermissionError, DeniedError):
                say(f"Skipped {key!a}, until it is readable and named in UTF-8.")
        return dict(sorted(uploads.items()))

    def read(self, offer: Offer, digest: str) -> bytes | None:
        """None if it has been overwritten or removed since the survey."""
        data, _ = self._download(offer.key)
        if offer.name != offer.key:
            with suppress(Exception):  # Then the hash differs.
                data = zipfile.ZipFile(io.BytesIO(data)).read(offer.name[len(offer.key) + 1 :])
        return data if hashlib.sha256(data).hexdigest() == digest else None

    def _examine(self, item: Listed) -> Upload:
        if _suffix(item.key) not in {*SUFFIXES, *TABLE_SUFFIXES, ".zip"}:
            return _set_aside(item, _UNKNOWN)
        if item.size > MAX_BYTES:
            return _set_aside(item, "larger than 1 GiB: send it in parts")
        upload, (data, _) = Upload(tag=item.tag), self._download(item.key)
        try:
            for name, contents in _unpacked(item.key, data):
                if _suffix(name) in TABLE_SUFFIXES:
                    upload.tables[name] = contents
                elif _suffix(name) in SUFFIXES:
                    upload.images[name] = hashlib.sha256(contents).hexdigest()
                else:
                    say(f"Set aside {name!r}: {_UNKNOWN}")
        except Exception:  # A damaged zip fails in many ways, and none may stop every night.
            return _set_aside(item, "a damaged or encrypted zip, or one with a file past 1 GiB")
        return upload


def _unpacked(key: str, data: bytes) -> Iterator[tuple[str, bytes]]:
    if _suffix(key) != ".zip":
        yield key, data
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            if member.file_size > MAX_BYTES:
                raise zipfile.LargeZipFile
            if not (member.is_dir() or _is_litter(member.filename)):
                yield f"{key}/{member.filename}", archive.read(member)


def _set_aside(item: Listed, reason: str) -> Upload:
    say(f"Set aside {item.key!r}: {reason}")
    return Upload(tag=item.tag, reason=reason)


def offers(uploads: Mapping[str, Upload]) -> dict[str, Offer]:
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
    return {d: Offer(places[name], name, sorted(claims[d])) for d, name in first.items()}


def _is_sound(table: SourceFile) -> bool:
    """One bad list must not stop every night to come. Its images wait until it is mended."""
    try:
        list(read_listings([table], []))
    except UserError as error:
        say(f"Ignored the list {table.name!r}: {error}")
        return False
    return True


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _is_litter(name: str) -> bool:
    return any(map(is_litter, name.split("/")))
