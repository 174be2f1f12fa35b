"""The manifest: a Parquet row for every source file, kept or not."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from biorestore import atomic
from pipeline.core.errors import UserError, check_format_version

FORMAT_VERSION = 1
FILE_NAME = "manifest.parquet"
_TEXT = ("source", "layout", "key", "sha256", "person", "eye", "split", "status", "reason", "shard")
_NUMBERS = ("geometry", "quality")
_SCHEMA = pa.schema(
    [(name, pa.string()) for name in _TEXT]
    + [(name, pa.map_(pa.string(), pa.float64())) for name in _NUMBERS]
)


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One source file. It is kept unless it has a `reason`. See docs/engineer/formats.md."""

    source: str
    layout: str = ""
    key: str = ""
    sha256: str = ""
    person: str = ""
    eye: str = ""
    split: str = ""
    reason: str = ""
    shard: str = ""
    geometry: dict[str, float] = field(default_factory=dict)
    quality: dict[str, float] = field(default_factory=dict)

    @property
    def status(self) -> str:
        return "rejected" if self.reason else "kept"

    def rejected(self, reason: str) -> Self:
        return replace(self, reason=reason)


@dataclass(frozen=True)
class Manifest:
    """`shards` maps a file name to its SHA-256; `is_sample` marks the built-in data."""

    rows: list[ManifestRow]
    shards: dict[str, str] = field(default_factory=dict)
    is_sample: bool = False

    def kept(self, split: str | None = None) -> list[ManifestRow]:
        return [row for row in self.rows if not row.reason and split in (None, row.split)]

    def left_out(self) -> list[ManifestRow]:
        return [row for row in self.rows if row.reason]

    def reasons(self) -> list[tuple[str, int]]:
        """Why files were left out, the commonest first."""
        return Counter(row.reason for row in self.left_out()).most_common()

    def tally(self) -> str:
        reasons = [f"  {count} left out: {reason}" for reason, count in self.reasons()]
        return "\n".join([f"Kept {len(self.kept())} of {len(self.rows)} files.", *reasons])

    @property
    def layouts(self) -> str:
        return " + ".join(sorted({row.layout for row in self.kept()}))

    @property
    def label(self) -> str:
        """The data in a few words, for the names of runs."""
        return "sample data" if self.is_sample else self.layouts

    def write(self, folder: Path) -> None:
        columns = {name: [getattr(row, name) for row in self.rows] for name in _SCHEMA.names}
        metadata = {"format": FORMAT_VERSION, "shards": self.shards, "is_sample": self.is_sample}
        schema = _SCHEMA.with_metadata({"biorestore": json.dumps(metadata)})
        with atomic.writing(folder / FILE_NAME) as file:
            pq.write_table(pa.table(columns, schema=schema), file)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / FILE_NAME
        try:
            table = pq.read_table(path)
            metadata = json.loads((table.schema.metadata or {})[b"biorestore"])
        except (OSError, KeyError, pa.ArrowException):
            raise UserError(
                f"{path} is missing or damaged: restore it with `dvc checkout --force`, or run "
                "`dvc repro`."
            ) from None
        check_format_version(path, metadata["format"], FORMAT_VERSION)
        records = table.drop_columns("status").to_pylist(maps_as_pydicts="strict")
        return cls(
            [ManifestRow(**record) for record in records], metadata["shards"], metadata["is_sample"]
        )


def sample_per_eye(
    rows: Sequence[ManifestRow], per_eye: int, max_eyes: int | None = None
) -> list[int]:
    """The indices of up to `per_eye` rows of each eye.

    Eyes with two images or more come first, since only they can be matched.
    """
    eyes = defaultdict(list)
    for index, row in enumerate(rows):
        eyes[row.person, row.eye].append(index)
    paired_first = sorted(eyes.values(), key=lambda indices: len(indices) < 2)
    return [index for indices in paired_first[:max_eyes] for index in indices[:per_eye]]
