"""The marks by which an image that `biorestore restore` made is told from an original."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import Image

RECORD_KEY = "biorestore"
SENTENCE = "Restored by biorestore. It holds synthesised detail: never enrol it."
SYNTHESISED = "restored by biorestore, and so not an original"  # As a reason to leave it out.
HEADER_BYTES = 2**16  # The marks come before the pixels.


def is_marked(notes: Mapping[Any, Any]) -> bool:
    """`notes` are a PNG's text entries. Either mark is enough, since an editor may drop one."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        if json.loads(notes[RECORD_KEY])["synthesised"]:
            return True
    return str(notes.get("Description", "")).startswith(SENTENCE)


def starts_marked(header: bytes) -> bool:
    """From a file's first `HEADER_BYTES`, with no pixel decoded."""
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        return is_marked(Image.open(io.BytesIO(header), formats=["PNG"]).info)
    return False
