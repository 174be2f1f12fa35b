"""Atomic writes: whenever the process dies, a file has its old contents or all its new ones."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(path: Path, fsync: bool = True) -> Iterator[BinaryIO]:
    """Yields a temporary file, which replaces `path` if the block ends without an error.

    With `fsync`, the contents also survive a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The temporary name is hidden, and short however long the real one is. It is the same each
    # time, so that the next write replaces what a killed one left.
    checksum = zlib.crc32(os.fsencode(path.name))
    partial = path.with_name(f".biorestore.{checksum:08x}{path.suffix[:16]}.partial")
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
