"""Small image files for the readers' tests."""

import io
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from biorestore.images import record
from biorestore.images.pixels import ImageData
from pipeline.core.seeds import rng_for


def write_images(folder, *names, size=(16, 12)):
    """A different picture for each name."""
    for name in names:
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng_for(name).integers(256, size=size[::-1], dtype=np.uint8)).save(path)


def raw_png(rows, width, bits, colour_type, **chunks):
    """For the layouts that Pillow doesn't write."""
    header = struct.pack(">IIB4B", width, len(rows), bits, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    file = io.BytesIO()
    for name, data in {"IHDR": header, **chunks, "IDAT": pixels, "IEND": b""}.items():
        PngImagePlugin.putchunk(file, name.encode(), data)
    return b"\x89PNG\r\n\x1a\n" + file.getvalue()


def deep_png(values, **chunks):
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[np.atleast_3d(values).shape[2]]
    rows = [row.tobytes() for row in values.astype(">u2")]
    return raw_png(rows, values.shape[1], 16, colour_type, **chunks)


def zipped(members, method=zipfile.ZIP_DEFLATED, **lies):
    """`lies` replace what the zip's directory says of its first member."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
        for field, value in lies.items():
            setattr(archive.infolist()[0], field, value)
    return file.getvalue()


def write_restored(path, pixels=None, synthesised=True):
    """As `biorestore restore` writes it."""
    pixels = np.eye(12, dtype=np.uint8) if pixels is None else pixels
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    origin = record.Record("model", "", "", synthesised, "")
    Path(path).write_bytes(record.restored_png(ImageData(pixels), origin))
