"""Faces that are small in their own photographs, from WIDER FACE or any folder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from biorestore.errors import UnusableImageError
from biorestore.face.alignment import Window, window_for
from biorestore.face.detection import detect_faces, detector_file
from biorestore.images.decoding import decode_original
from biorestore.images.pixels import Box, Pixels
from pipeline.core.errors import UserError
from pipeline.core.progress import log
from pipeline.core.seeds import seed_for
from pipeline.data.sources import SourceFile, find_files, images_and_documents
from pipeline.data.text_files import read_lines

SIDES = range(24, 49)  # About the 32 px that the networks train on. At 4x, NIQE needs 24.
_MAX_FACES, _MIN_PHOTOGRAPHS = 500, 2
# A WIDER box runs from hairline to chin. These are the window's side and its upward
# shift, in heights of the box.
_WINDOW, _RISE = 1.3, 0.1
_NUMBERS_PER_BOX, _INVALID_COLUMN = 10, 7
Windows = dict[tuple[str, ...], list[Window]]


@dataclass(frozen=True)
class SmallFace:
    source: str
    pixels: Pixels


def find_small_faces(root: Path) -> list[SmallFace]:
    """Returns a random sample of the small faces under `root`, the same on every call."""
    images, documents = images_and_documents(find_files(root))
    lists = [file for file in documents if file.path.name.lower().endswith("_bbx_gt.txt")]
    listed = {key: windows for file in lists for key, windows in read_boxes(file).items()}
    images.sort(key=lambda file: seed_for("small faces", *file.full_path.parts[-2:]))
    faces = list(islice(_crop_faces(images, listed if lists else None), _MAX_FACES))
    if len({face.source for face in faces}) < _MIN_PHOTOGRAPHS:
        raise UserError(
            f"{root} has too few faces of {SIDES.start} to {SIDES.stop - 1} px across: give WIDER "
            "FACE with its lists, photographs of distant people, or crops of that size."
        )
    return faces


def read_boxes(file: SourceFile) -> Windows:
    """Reads a WIDER list into windows, keyed by each photograph's folder and name.

    In these lists, a count of 0 is still followed by a row of zeros.
    """
    windows: Windows = defaultdict(list)
    key: tuple[str, ...] = ()
    for number, line in enumerate(read_lines(file), 1):
        cells = line.split()
        if not cells or (key and len(cells) == 1 and cells[0].isdecimal()):
            continue
        if len(cells) == 1 and "." in cells[0]:
            key = PurePosixPath(cells[0]).parts[-2:]
            continue
        if (
            not key
            or len(cells) != _NUMBERS_PER_BOX
            or not all(cell.removeprefix("-").isdecimal() for cell in cells)
        ):
            raise UserError(
                f"{file.name}, line {number}, isn't a path, count or box: get the list again."
            )
        left, top, width, height = map(int, cells[:4])
        if not int(cells[_INVALID_COLUMN]):
            centre = left + width / 2, top + (0.5 - _RISE) * height
            windows[key].append(Window(*centre, round(_WINDOW * height)))
    return windows


def _crop_faces(images: Sequence[SourceFile], listed: Windows | None) -> Iterator[SmallFace]:
    for file in images:
        known = None if listed is None else listed.get(file.full_path.parts[-2:], [])
        if known is not None and not any(window.side in SIDES for window in known):
            continue
        try:
            photograph = decode_original(file.read(), "RGB")
        except UnusableImageError as error:
            log(f"Left out {file.name}: {error}")
            continue
        for window in known or _detect_windows(photograph):
            if window.side in SIDES and (box := _upright_box(window)) == box.clipped_to(photograph):
                yield SmallFace(file.name, photograph[box.slices].copy())


def _detect_windows(photograph: Pixels) -> list[Window]:
    height, width = photograph.shape[:2]
    if min(height, width) < SIDES.stop:  # It is a crop already.
        return [Window(width / 2, height / 2, min(height, width))]
    faces = detect_faces(photograph, detector_file())
    return [window_for(landmarks, height, width) for landmarks in faces]


def _upright_box(window: Window) -> Box:
    """Ignores the window's rotation, because resampling would add blur."""
    left, top = (round(centre - window.side / 2) for centre in (window.x, window.y))
    return Box(left, top, window.side, window.side)
