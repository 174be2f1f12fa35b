"""Output files: lossless PNGs that say where they came from."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pipeline.data.pictures import Picture
from pipeline.data.synthesis import RECORD_KEY, SENTENCE, is_marked
from pipeline.folders import open_file

FORMAT_VERSION = 1
_UNCHANGED = "Passed by biorestore, which added no detail."


@dataclass(frozen=True)
class Record:
    """No time, host or folder, so that one input and one model always give the same bytes."""

    model: str
    model_sha256: str
    input_sha256: str
    synthesised: bool
    warning: str
    format: int = FORMAT_VERSION


def write_output(path: Path, picture: Picture, record: Record) -> None:
    notes = PngInfo()
    notes.add_text(RECORD_KEY, json.dumps(asdict(record)))
    # Picture viewers show this one.
    sentence = SENTENCE if record.synthesised else _UNCHANGED
    notes.add_text("Description", f"{sentence} {record.warning}".strip())
    for name, data in picture.colour_chunks.items():
        notes.add(name, data)
    image = Image.fromarray(picture.pixels)
    if picture.alpha is not None:
        image.putalpha(Image.fromarray(picture.alpha))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(".biorestore.partial")
    try:
        image.save(
            partial, "PNG", compress_level=3, pnginfo=notes, icc_profile=picture.colour_profile
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_synthesised(picture: Picture) -> bool:
    return is_marked(picture.notes)


def origin_of(path: Path) -> str | None:
    """The hash of the input that biorestore made this file from, if it did."""
    try:
        with open_file(path) as file, Image.open(file, formats=["PNG"]) as image:
            return str(json.loads(image.info[RECORD_KEY])["input_sha256"])
    except (OSError, ValueError, KeyError):
        return None
