"""Restored files: lossless PNGs with a record that tells them from originals."""

import io
import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo, putchunk

from biorestore.images.pixels import ImageData, to_png

FORMAT_VERSION = 1
RECORD_KEY = "biorestore"
SYNTHESISED_NOTICE = "Restored by biorestore. It holds synthesised detail: never enrol it."
NOT_AN_ORIGINAL = "restored by biorestore, and so not an original"
HEADER_BYTES = 2**16  # The record and the notice come before the pixels.
_END_OF_HEADER = 33  # A PNG's signature and its first chunk.
_UNCHANGED_NOTICE = "Passed by biorestore, which added no detail."


@dataclass(frozen=True)
class Record:
    """Where a restored file came from.

    It holds no time, host or folder, so that one input and one model always give the same bytes.
    """

    model: str
    model_sha256: str
    input_sha256: str
    synthesised: bool
    warning: str
    format: int = FORMAT_VERSION


def restored_png(image: ImageData, record: Record) -> bytes:
    """OpenCV encodes three times as fast as Pillow, and the other chunks are added to its file."""
    planes = [*cv2.split(image.pixels)[::-1], *([] if image.alpha is None else [image.alpha])]
    if len(planes) == 2:  # OpenCV has no grey with alpha.
        png = to_png(np.dstack(planes))
    else:
        png = cv2.imencode(".png", cv2.merge(planes))[1].tobytes()
    # Image viewers show the description.
    notice = SYNTHESISED_NOTICE if record.synthesised else _UNCHANGED_NOTICE
    chunks = PngInfo()
    chunks.add_text(RECORD_KEY, json.dumps(asdict(record)))
    chunks.add_text("Description", f"{notice} {record.warning}".strip())
    if image.colour_profile:
        chunks.add(b"iCCP", b"ICC Profile\0\0" + zlib.compress(image.colour_profile))
    for name, data in image.colour_chunks.items():
        if not (name == b"sRGB" and image.colour_profile):  # A PNG may hold only one of the two.
            chunks.add(name, data)
    added = io.BytesIO()
    for name, data, _ in chunks.chunks:
        putchunk(added, name, data)
    return png[:_END_OF_HEADER] + added.getvalue() + png[_END_OF_HEADER:]


def recorded_input(path: Path) -> str | None:
    """Returns the hash of the input that biorestore made this file from, if it made the file."""
    with suppress(OSError, ValueError, KeyError, TypeError, Image.DecompressionBombError):
        if path.is_file():
            with Image.open(path, formats=["PNG"]) as image:
                return str(json.loads(image.info[RECORD_KEY])["input_sha256"])
    return None


def is_synthesised(text_entries: Mapping[Any, Any]) -> bool:
    """Whether a PNG's text entries say that it holds synthesised detail.

    Either the record or the notice is enough, since an image editor may drop one of them.
    """
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        if json.loads(text_entries[RECORD_KEY])["synthesised"]:
            return True
    return str(text_entries.get("Description", "")).startswith(SYNTHESISED_NOTICE)


def header_is_synthesised(header: bytes) -> bool:
    """Like `is_synthesised`, but from a file's first `HEADER_BYTES`, with no pixel decoded."""
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        return is_synthesised(Image.open(io.BytesIO(header), formats=["PNG"]).info)
    return False
