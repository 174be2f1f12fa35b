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
LAYOUT = "captures"  # Of a manifest's rows that came through the inbox.
Label = tuple[str, str]  # Person and eye.


class CaptureStatus(StrEnum):
    GOOD = "good"  # To learn from, or to match against.
    POOR = "poor"  # A validation person's, and so a probe for the gate.
    SURPLUS = "surplus"  # Its eye has enough, or it has made way for a newer one.
    SET_ASIDE = "set aside"


class Upload(BaseModel):
    """One object in the inbox. Names are its key, or its key and a member if it is a zip."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    tag: str
    images: dict[str, str] = Field(default_factory=dict)  # Name to SHA-256.
    tables: dict[str, bytes] = Field(default_factory=dict)
    reason: str = ""


class Capture(BaseModel):
    """`claims` are the labels that the inbox gave it when it was last judged."""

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
    decided: bool = False

    @property
    def label(self) -> Label:
        return self.person, self.eye

    @property
    def in_use(self) -> bool:
        return self.status in (CaptureStatus.GOOD, CaptureStatus.POOR)


class Tombstone(BaseModel):
    """Hashes alone: images by SHA-256, and the rest DVC's."""

    day: date
    images: set[str] = Field(default_factory=set)
    files: set[str] = Field(default_factory=set)  # Their images, and zips and shards with one.
    folders: set[str] = Field(default_factory=set)  # That held any of those.
    trained_on: set[str] = Field(default_factory=set)  # Those, and weights, that trained on them.
    lookalikes: set[str] = Field(default_factory=set)  # Their eyes under other names, by SHA-256.
    retrained: bool = False


def tombstone_key(person: str) -> str:
    """The same for every spelling that the readers take for one name."""
    return hashlib.sha256(person_key(person).encode()).hexdigest()


class Ledger(BaseModel):
    """`pointer` is DVC's for the captures in use. It is written with them, in one step."""

    format: int = FORMAT_VERSION
    fractions: tuple[float, float]  # Of validation and test people.
    last_usable: date
    pointer: str = ""
    uploads: dict[str, Upload] = Field(default_factory=dict)
    captures: dict[str, Capture] = Field(default_factory=dict)
    forgotten: dict[str, Tombstone] = Field(default_factory=dict)  # By `tombstone_key`.

    def bars(self, digest: str, claims: Iterable[Label]) -> bool:
        """Whether an image is a forgotten person's, by its content or by its label."""
        if any(digest in tombstone.images for tombstone in self.forgotten.values()):
            return True
        return any(tombstone_key(person) in self.forgotten for person, _ in claims)

    def unsettled(self) -> list[str]:
        """The tombstones that no retraining has followed yet."""
        return [key for key, tombstone in self.forgotten.items() if not tombstone.retrained]

    def require_splits(self, crop: IrisCropParams) -> None:
        if self.fractions != (crop.val_fraction, crop.test_fraction):
            raise UserError(
                "A person keeps their split for ever: set iris_crop.val_fraction and test_fraction "
                f"back to {self.fractions[0]} and {self.fractions[1]}."
            )

    def new(self) -> list[str]:
        """The captures that could change a model or its score, and that no decision covers."""
        return [
            digest
            for digest, capture in self.captures.items()
            if capture.in_use and capture.split in ("train", "val") and not capture.decided
        ]

    def rows(self) -> list[ManifestRow]:
        """For the manifest that lies beside the captures in use, which are named by content."""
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
    """And its tag, for `write_ledger`."""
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
    ledger, tag = read_ledger(store)
    assert ledger is not None
    for digest in ledger.captures.keys() & digests:
        ledger.captures[digest].decided = True
    for key in tombstones:
        ledger.forgotten[key].retrained = True
    write_ledger(store, ledger, tag)
