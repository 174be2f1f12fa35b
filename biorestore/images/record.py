"""Restored files: lossless PNGs with a record that tells them from originals."""

import io
import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from biorestore.images.pixels import ImageData

FORMAT_VERSION = 1
RECORD_KEY = "biorestore"
SYNTHESISED_NOTICE = "Restored by biorestore. It holds synthesised detail: never enrol it."
NOT_AN_ORIGINAL = "restored by biorestore, and so not an original"
HEADER_BYTES = 2**16  # The record and the notice come before the pixels.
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


def write_png(file: BinaryIO, image: ImageData, record: Record) -> None:
    text_entries = PngInfo()
    text_entries.add_text(RECORD_KEY, json.dumps(asdict(record)))
    # Image viewers show the description.
    notice = SYNTHESISED_NOTICE if record.synthesised else _UNCHANGED_NOTICE
    text_entries.add_text("Description", f"{notice} {record.warning}".strip())
    for name, data in image.colour_chunks.items():
        text_entries.add(name, data)
    png = Image.fromarray(image.pixels)
    if image.alpha is not None:
        png.putalpha(Image.fromarray(image.alpha))
    # A camera's pixels hold few long repeats, so a search for those would only cost time.
    png.save(
        file,
        "PNG",
        compress_type=zlib.Z_RLE,
        pnginfo=text_entries,
        icc_profile=image.colour_profile,
    )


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
