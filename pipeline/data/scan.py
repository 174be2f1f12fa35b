"""From a reader's labelled files to rows: each one hashed, checked, de-duplicated and split."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from biorestore.errors import UnusableImageError
from biorestore.images.decoding import decode_original
from pipeline.core.errors import UserError
from pipeline.core.parallel import parallel_map
from pipeline.core.params import PreparationParams
from pipeline.data.manifest import Manifest, ManifestRow
from pipeline.data.sources import SAMPLE_MARKER, SourceFile, find_files, images_and_documents
from pipeline.data.splits import SPLITS, KnownPeople, person_key, split_of

KEY_LENGTH = 20
DUPLICATE = "duplicate of a file that is kept"
CONFLICT = "the same file is filed under different identities"
NOT_AN_IMAGE = "not an image"
UNSUPPORTED = "a picture or archive that biorestore can't read; convert or unpack it"
_UNSUPPORTED_SUFFIXES = {".heic", ".heif", ".avif", ".gif", ".jxl", ".dng", ".raw"}
_UNSUPPORTED_SUFFIXES |= {".zip", ".7z", ".rar", ".tar", ".tgz", ".gz"}
NO_FILE = "listed, but there is no such file"
NOT_A_PHOTOGRAPH = "an unwrapped strip, not a photograph"
UNUSED_SET = "of CASIA-Iris-Distance or -Syn, which show both eyes or no real one"


@dataclass(frozen=True, slots=True)
class Entry:
    """A row and its file. A row that a list names, but that has no file, has None.

    `named_in` is the folder or list that gave the person's name, unless names are unique by design.
    """

    row: ManifestRow
    file: SourceFile | None = None
    named_in: str = ""

    def read(self) -> bytes:
        assert self.file is not None
        return self.file.read()


# Labels the images (first argument) with the help of the lists and documents beside them.
Reader = Callable[[list[SourceFile], list[SourceFile]], list[Entry]]


@dataclass(frozen=True)
class DatasetScan:
    entries: list[Entry]
    is_sample: bool

    @property
    def manifest(self) -> Manifest:
        return Manifest([entry.row for entry in self.entries], is_sample=self.is_sample)

    def summary(self) -> dict[str, Any]:
        """What `biorestore inspect` prints."""
        manifest = self.manifest
        kept = manifest.kept()
        splits = Counter(row.split for row in kept)
        return {
            "layout": manifest.layouts,
            "images": len(kept),
            "people": len({row.person for row in kept}),
            "eyes": len({(row.person, row.eye) for row in kept if row.eye}),
            "splits": {split: splits[split] for split in SPLITS},
            "left_out": [{"file": row.source, "reason": row.reason} for row in manifest.left_out()],
        }


def scan_dataset(root: Path, reader: Reader, params: PreparationParams) -> DatasetScan:
    files = find_files(root)
    images, documents = images_and_documents(files)
    entries = list(parallel_map(_hash_and_check, reader(images, documents), "Reading files"))
    others = set(files) - set(images) - set(documents)
    for file in others:
        reason = UNSUPPORTED if file.path.suffix.lower() in _UNSUPPORTED_SUFFIXES else NOT_AN_IMAGE
        entries.append(Entry(ManifestRow(file.name, reason=reason), file))
    entries.sort(key=lambda entry: entry.row.source)
    rows = _without_duplicates([entry.row for entry in entries])
    _require_unambiguous_names(rows, [entry.named_in for entry in entries])
    rows = _with_one_spelling([_with_split(row, params) for row in rows])
    entries = [replace(entry, row=row) for entry, row in zip(entries, rows, strict=True)]
    sample_folders = {file.path.parent for file in documents if file.path.name == SAMPLE_MARKER}
    # Real people beside the synthetic ones make it real data, in which `forget` must find them.
    is_sample = bool(sample_folders) and not any(
        sample_folders.isdisjoint(file.path.parents) for file in images
    )
    return DatasetScan(entries, is_sample)


def _hash_and_check(entry: Entry) -> Entry:
    if entry.file is None:
        return entry
    row = entry.row
    try:
        data = entry.read()
        digest = hashlib.sha256(data).hexdigest()
        row = replace(row, sha256=digest, key=digest[:KEY_LENGTH])
        if not row.reason:
            decode_original(data, "L")
    except UnusableImageError as error:
        row = row.rejected(str(error))
    return replace(entry, row=row)


def _without_duplicates(rows: list[ManifestRow]) -> list[ManifestRow]:
    """Keeps the first copy of a file, or none if the copies' labels contradict each other."""
    identities: dict[str, set[tuple[str, str]]] = defaultdict(set)
    first: dict[str, ManifestRow] = {}
    for row in rows:
        if not row.reason:
            first.setdefault(row.sha256, row)
            if row.person:
                identities[row.sha256].add((person_key(row.person), row.eye))

    def checked(row: ManifestRow) -> ManifestRow:
        if len(identities[row.sha256]) > 1:
            return row.rejected(CONFLICT)
        return row if first[row.sha256] is row else row.rejected(DUPLICATE)

    return [row if row.reason else checked(row) for row in rows]


def _require_unambiguous_names(rows: list[ManifestRow], named_in: list[str]) -> None:
    """Refuses a name that two places use, or that has two spellings.

    Two sets may both count from 001, or show the same people. A guess would corrupt the scores.
    """
    first_seen: dict[tuple[str, str], str] = {}
    for row, place in zip(rows, named_in, strict=True):
        if place and not row.reason:
            named = f"{row.person!r} of {place}"
            first = first_seen.setdefault((row.layout, person_key(row.person)), named)
            if first != named:
                raise UserError(
                    f"{first} and {named} may be one person or two: rename one of them, or give "
                    "both one spelling in one folder or CSV."
                )


def _with_split(row: ManifestRow, params: PreparationParams) -> ManifestRow:
    """Assigns the split. A kept image of no known person counts as a person of its own."""
    person = row.person or ("" if row.reason else row.key)
    return replace(row, person=person, split=row.split or (person and split_of(person, params)))


def _with_one_spelling(rows: list[ManifestRow]) -> list[ManifestRow]:
    """Gives each person one spelling and their earliest split, so no one trained on is tested."""
    kept = (row for row in rows if not row.reason)
    people = KnownPeople(sorted(kept, key=lambda row: (SPLITS.index(row.split), row.person)))
    return [people.as_known(row) for row in rows]
