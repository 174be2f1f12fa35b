"""Files that are either whole or absent, whenever the process dies."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(path: Path, fsync: bool = True) -> Iterator[BinaryIO]:
    """With `fsync`, the file also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Hidden, and short however long the name is. A repeat overwrites what a killed write left.
    checksum = zlib.crc32(os.fsencode(path.name))
    partial = path.with_name(f".biorestore.{checksum:08x}{path.suffix}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if fsync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)
