"""WebDataset shards: written byte for byte the same each time, and read by index."""

import hashlib
import io
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from biorestore.images.pixels import Pixels, from_png
from pipeline.core.errors import UserError
from pipeline.data.manifest import Manifest, ManifestRow

SAMPLES_PER_SHARD = 1000
CACHE_BYTES = 2**28  # The limit on decoded samples, for each set in each process.
Fields = dict[str, bytes]


def write_shards(
    folder: Path,
    samples: Iterable[tuple[ManifestRow, Fields]],
    is_sample: bool,
    group_of: Callable[[ManifestRow], str] = lambda row: row.split,
) -> Manifest:
    """Streams the kept samples into shards, one group to a shard, and returns the manifest.

    The kept samples of a group must arrive together. The caller writes the manifest, once it has
    checked it: a folder without one is no result.
    """
    from webdataset import TarWriter  # Imported late: it loads PyTorch, which workers don't need.

    folder.mkdir(parents=True, exist_ok=True)
    rows: list[ManifestRow] = []

    def assign_shards() -> Iterator[tuple[ManifestRow, Fields]]:
        counts: dict[str, int] = defaultdict(int)
        for row, fields in samples:
            if row.reason:
                rows.append(row)
                continue
            group = group_of(row)
            rows.append(replace(row, shard=f"{group}-{counts[group] // SAMPLES_PER_SHARD:05}.tar"))
            counts[group] += 1
            yield rows[-1], fields

    hashes = {}
    for name, members in groupby(assign_shards(), key=lambda sample: sample[0].shard):
        assert name not in hashes, "a group's samples must arrive together"
        with (folder / name).open("wb") as file, TarWriter(file, encoder=False, mtime=0) as tar:
            for row, fields in members:
                tar.write({"__key__": row.key, **fields})
        hashes[name] = _sha256(folder / name)
    return Manifest(sorted(rows, key=lambda row: row.source), hashes, is_sample)


def to_npy(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


class Shards:
    """The kept samples of one split, or of all, checked against the manifest.

    Samples are read by index, not streamed, so that a step's batch follows from its number.
    """

    def __init__(self, folder: Path, split: str | None = None, memory: int = CACHE_BYTES) -> None:
        self.folder, self._memory = folder, memory
        self.manifest = Manifest.read(folder)
        # Keys are content hashes, so the first few samples are a random subset.
        self.rows = sorted(self.manifest.kept(split), key=lambda row: row.key)
        # Offset and size by field and index: at CelebA's size, tuples would take a gigabyte.
        self._spans: dict[str, NDArray[np.int64]] = {}
        self._cache: dict[tuple[int, str], NDArray[Any]] = {}
        self._cache_bytes_left = 0
        indices = {row.key: index for index, row in enumerate(self.rows)}
        for name in {row.shard for row in self.rows}:
            path = folder / name
            if not path.exists() or _sha256(path) != self.manifest.shards[name]:
                raise UserError(
                    f"{path} is missing or differs from its manifest: "
                    "restore it with `dvc checkout --force`."
                )
            with tarfile.open(path) as tar:
                for item in tar:
                    key, _, field = item.name.partition(".")
                    if field not in self._spans:
                        self._spans[field] = np.zeros((len(self), 2), np.int64)
                    self._spans[field][indices[key]] = item.offset_data, item.size

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int) -> list[range]:
        """Splits the indices, in order, into batches of `size`."""
        return [range(len(self))[start : start + size] for start in range(0, len(self), size)]

    def has(self, field: str) -> bool:
        return field in self._spans

    def read(self, index: int, field: str) -> bytes:
        offset, size = self._spans[field][index]
        with (self.folder / self.rows[index].shard).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def cached(self) -> Self:
        """Turns on the cache, so that as many samples as fit in it are decoded only once."""
        self._cache_bytes_left = self._memory
        return self

    def image(self, index: int, field: str = "png") -> Pixels:
        return self._decode(index, field, from_png)

    def array(self, index: int, field: str) -> NDArray[np.float32]:
        return self._decode(index, field, lambda data: np.load(io.BytesIO(data)))

    def _decode(self, index: int, field: str, decode: Callable[[bytes], Any]) -> NDArray[Any]:
        if (values := self._cache.get((index, field))) is None:
            values = decode(self.read(index, field))
            if values.nbytes <= self._cache_bytes_left:
                self._cache[index, field] = values
                self._cache_bytes_left -= values.nbytes
        return values.copy()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
