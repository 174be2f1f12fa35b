"""A page that shows each image before and after, close up on the iris or the largest face."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from biorestore import atomic
from biorestore.errors import UnusableImageError
from biorestore.images.inputs import read_input
from biorestore.images.pixels import Box, to_png
from biorestore.result import Status
from pipeline.core.errors import UserError
from pipeline.core.folders import open_file

FILE_NAME = "before-and-after.html"
MAX_IMAGES = 200
_MARK = b'<meta name="generator" content="biorestore">'
_SIDE, _IRIS_RADII = 256, 1.15
Row = Mapping[str, str]


def clear_page(folder: Path, for_another: bool) -> None:
    """Removes an earlier run's page, which would show outputs that have since changed."""
    with suppress(OSError), open_file(page := folder / FILE_NAME) as file:
        if _MARK in file.read(256):
            page.unlink()
    if for_another and page.exists():
        raise UserError(f"{page} wasn't written by biorestore: name another folder.")


def write_page(source: Path, folder: Path, rows: list[Row], total: int, cropped: bool) -> Path:
    """The page holds its own pictures, since a browser can't show every format that is read."""
    text = (files(__package__) / "page.html").read_text(encoding="utf-8")
    page = jinja2.Template(text, autoescape=True, trim_blocks=True).render(
        cards=_cards(source, folder, rows, cropped), shown=len(rows), total=total, first=rows[0]
    )
    atomic.write(folder / FILE_NAME, page.encode(errors="backslashreplace"))
    return folder / FILE_NAME


def _cards(
    source: Path, folder: Path, rows: Iterable[Row], cropped: bool
) -> Iterator[tuple[Row, str, str]]:
    for row in rows:
        original, region = source / row["input"] if source.is_dir() else source, _region(row)
        before = "" if row["status"] == Status.ERROR else _picture(original, region)
        if not row["output"]:
            yield row, before, ""
        elif cropped or not region:
            yield row, before, _picture(folder / row["output"], None)
        else:
            yield row, before, _picture(folder / row["output"], region.scaled(int(row["enlarged"])))


def _region(row: Row) -> Box | None:
    if "iris_radius" in row:
        x, y, radius = (float(row[f"iris_{name}"]) for name in ("x", "y", "radius"))
        reach = round(_IRIS_RADII * radius)
        return Box(round(x) - reach, round(y) - reach, 2 * reach, 2 * reach)
    faces = [Box(*box) for box in json.loads(row.get("face_boxes", "[]"))]
    return max(faces, key=lambda box: box.width, default=None)


def _picture(path: Path, region: Box | None) -> str:
    """A data URI, which is empty if the file can't be shown."""
    try:
        pixels = read_input(path)[0].pixels
    except (OSError, UnusableImageError):
        return ""
    image = Image.fromarray(pixels[region.clipped_to(pixels).slices] if region else pixels)
    image.thumbnail((_SIDE, _SIDE))
    return "data:image/png;base64," + base64.b64encode(to_png(np.asarray(image))).decode()
