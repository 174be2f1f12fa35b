"""The capture ledger: every upload and every distinct image that a site has sent, by content."""

import gzip
import hashlib
import json
from collections.abc import Iterable
from datetime import date
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field

from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.data.splits import person_key
from pipeline.iris.params import IrisCropParams
from pipeline.workspace.storage import Store

FORMAT_VERSION = 1
KEY = "ledger.json.gz"
LAYOUT = "captures"  # The `layout` of the manifest rows of ingested captures.
Label = tuple[str, str]  # Person and eye.


class CaptureStatus(StrEnum):
    GOOD = "good"  # Fit for training and for a gallery.
    POOR = "poor"  # A validation person's low-quality capture, which the gate uses as a probe.
    SURPLUS = "surplus"  # Its eye has enough captures, or a newer one has replaced it.
    SET_ASIDE = "set aside"  # Unusable, for the capture's `reason`.


class Upload(BaseModel):
    """One object in the inbox. A file's name is the object's key, or KEY/MEMBER inside a zip."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    tag: str
    images: dict[str, str] = Field(default_factory=dict)  # Name to SHA-256.
    tables: dict[str, bytes] = Field(default_factory=dict)
    reason: str = ""
    set_aside: dict[str, str] = Field(default_factory=dict)  # A zip's unusable files, and why.


class Capture(BaseModel):
    """One distinct image.

    `claims` are the labels that the inbox gave it when it was last judged.
    """

    model_config = ConfigDict(populate_by_name=True)

    name: str
    received: date
    claims: list[Label]
    status: CaptureStatus = Field(
        default=CaptureStatus.SET_ASIDE, validation_alias="fate", serialization_alias="fate"
    )
    reason: str = ""
    person: str = ""
    eye: str = ""
    split: str = ""
    geometry: dict[str, float] = Field(default_factory=dict)
    quality: dict[str, float] = Field(default_factory=dict)
    decided: bool = False  # Whether a decision of the gate has covered it.

    @property
    def label(self) -> Label:
        return self.person, self.eye

    @property
    def in_use(self) -> bool:
        return self.status in (CaptureStatus.GOOD, CaptureStatus.POOR)

    @property
    def is_new(self) -> bool:
        """Whether it is for training or validation, and no decision of the gate has covered it."""
        return self.in_use and self.split in ("train", "val") and not self.decided


class Tombstone(BaseModel):
    """The record of a forgotten person, which holds only hashes.

    `images` and `lookalikes` are SHA-256 digests. The other sets are DVC's hashes.
    """

    day: date
    images: set[str] = Field(default_factory=set)
    files: set[str] = Field(default_factory=set)  # Their images, and zips and shards with one.
    folders: set[str] = Field(default_factory=set)  # Tracked folders that held those files.
    trained_on: set[str] = Field(default_factory=set)  # Training data with them, and its weights.
    lookalikes: set[str] = Field(default_factory=set)  # Images of their eyes under other names.
    retrained: bool = False


def tombstone_key(person: str) -> str:
    """Returns a hash of a person's name, which is the same for every spelling of that name."""
    return hashlib.sha256(person_key(person).encode()).hexdigest()


class Ledger(BaseModel):
    """A site's record of its uploads, captures and forgotten people.

    `pointer` is the text of data/captures.dvc. It is kept here so that one write changes both the
    records and the version of the captures in use.
    """

    format: int = FORMAT_VERSION
    fractions: tuple[float, float]  # The shares of people in the validation and test splits.
    last_usable: date  # The last day on which a usable capture arrived.
    pointer: str = ""
    uploads: dict[str, Upload] = Field(default_factory=dict)
    captures: dict[str, Capture] = Field(default_factory=dict)  # By SHA-256.
    forgotten: dict[str, Tombstone] = Field(default_factory=dict)  # By `tombstone_key`.

    def is_forgotten(self, digest: str, claims: Iterable[Label]) -> bool:
        """Whether an image is a forgotten person's, by its content or by its label."""
        if any(digest in tombstone.images for tombstone in self.forgotten.values()):
            return True
        return any(tombstone_key(person) in self.forgotten for person, _ in claims)

    def unsettled(self) -> list[str]:
        """Returns the keys of the tombstones that no retraining has followed yet."""
        return [key for key, tombstone in self.forgotten.items() if not tombstone.retrained]

    def require_splits(self, crop: IrisCropParams) -> None:
        if self.fractions != (crop.val_fraction, crop.test_fraction):
            raise UserError(
                "A person keeps their split for ever: set iris_crop.val_fraction and test_fraction "
                f"back to {self.fractions[0]} and {self.fractions[1]}."
            )

    def new(self) -> list[str]:
        """Returns the SHA-256 of each new capture."""
        return [digest for digest, capture in self.captures.items() if capture.is_new]

    def rows(self) -> list[ManifestRow]:
        """Returns a manifest row for each capture in use. Its file is named by its SHA-256."""
        return [
            ManifestRow(
                digest,
                LAYOUT,
                digest[:20],
                digest,
                *capture.label,
                capture.split,
                capture.reason,
                geometry=capture.geometry,
                quality=capture.quality,
            )
            for digest, capture in sorted(self.captures.items())
            if capture.in_use
        ]


def read_ledger(store: Store) -> tuple[Ledger | None, str]:
    """Returns the ledger, or None, and the tag that `write_ledger` takes as `replacing`."""
    data, tag = store.read(KEY)
    if not tag:
        return None, tag
    text = gzip.decompress(data)
    if json.loads(text)["format"] > FORMAT_VERSION:
        raise UserError("The capture ledger was written by a later biorestore: upgrade to read it.")
    return Ledger.model_validate_json(text), tag


def write_ledger(store: Store, ledger: Ledger, replacing: str) -> None:
    store.write(KEY, gzip.compress(ledger.model_dump_json(by_alias=True).encode(), 3), replacing)


def mark_decided(store: Store, digests: Iterable[str], tombstones: Iterable[str] = ()) -> None:
    """Records that a decision of the gate has covered these captures and tombstones."""
    ledger, tag = read_ledger(store)
    assert ledger is not None
    for digest in ledger.captures.keys() & digests:
        ledger.captures[digest].decided = True
    for key in tombstones:
        ledger.forgotten[key].retrained = True
    write_ledger(store, ledger, tag)
