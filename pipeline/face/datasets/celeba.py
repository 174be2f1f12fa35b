"""Reads CelebA's images and lists, as its authors, torchvision or Kaggle lay them out."""

import io
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from PIL import Image

from biorestore.errors import UnusableImageError
from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import NO_FILE, Entry
from pipeline.data.sources import SourceFile
from pipeline.data.splits import SPLITS
from pipeline.data.text_files import read_lines
from pipeline.face.datasets.landmarks import LANDMARK_COLUMNS

LAYOUT = "CelebA"  # CelebA's aligned images.
PHOTOGRAPHS = "photographs"  # Any image whose face has yet to be detected.
IMAGE_SIZE = (178, 218)
LANDMARKS, PARTITION, IDENTITIES = (
    "list_landmarks_align_celeba",
    "list_eval_partition",
    "identity_CelebA",
)
_COLUMNS: dict[str, Sequence[str]] = {
    LANDMARKS: LANDMARK_COLUMNS,
    PARTITION: ["partition"],
    IDENTITIES: ["identity"],
}
_NUMBERED = re.compile(r"\d{6}\.(jpe?g|png)", re.IGNORECASE)


def celeba_folders(
    folders: Mapping[PurePosixPath, list[SourceFile]], documents: list[SourceFile]
) -> dict[PurePosixPath, str]:
    """Maps each folder of CelebA's images, aligned or in the wild, to its layout."""
    layouts = {folder: layout for folder, files in folders.items() if (layout := _layout_of(files))}
    if layouts or not any(file.path.stem.lower() == PARTITION for file in documents):
        return layouts
    # A partition list with no known folder means that the in-the-wild folder was renamed.
    return {
        folder: PHOTOGRAPHS
        for folder, files in folders.items()
        if all(_NUMBERED.fullmatch(file.path.name) for file in files)
    }


def read_celeba(images: list[SourceFile], documents: list[SourceFile], layout: str) -> list[Entry]:
    """Reads one folder of images, with the lists that lie nearest to it."""
    required = [LANDMARKS, PARTITION] if layout == LAYOUT else [PARTITION]
    files = {
        name: file
        for name in (*required, IDENTITIES)
        if (file := _nearest_list(documents, name, images[0]))
    }
    if missing := " and ".join(f"{name}.txt" for name in required if name not in files):
        raise UserError(
            f"{images[0].full_path.parent} holds CelebA's images without {missing}: get the "
            "lists from CelebA's Anno and Eval folders, and put them in the same data folder."
        )
    lists = {
        name: _read_list(file, _COLUMNS[name], range(len(SPLITS)) if name == PARTITION else None)
        for name, file in files.items()
    }

    def row_of(image: SourceFile) -> ManifestRow:
        number = image.path.stem
        if absent := [files[name].path.name for name in lists if number not in lists[name]]:
            return ManifestRow(image.name, layout, reason=f"no row in {absent[0]}")
        listed = {name: rows[number] for name, rows in lists.items()}
        return ManifestRow(
            image.name,
            layout,
            person=f"CelebA{listed[IDENTITIES][0]:.0f}" if IDENTITIES in listed else "",
            split=SPLITS[int(listed[PARTITION][0])],
            geometry=dict(zip(LANDMARK_COLUMNS, listed.get(LANDMARKS, []), strict=False)),
        )

    folder = images[0].path.parent
    unmatched = sorted(lists[required[0]].keys() - {image.path.stem for image in images})
    return [Entry(row_of(image), image) for image in images] + [
        Entry(ManifestRow(str(folder / f"{n}.jpg"), layout, reason=NO_FILE)) for n in unmatched
    ]


def _layout_of(files: list[SourceFile]) -> str:
    """Recognises CelebA by the folder's name, or the files' names and size. Else it is empty."""
    if not (numbered := [file for file in files if _NUMBERED.fullmatch(file.path.name)]):
        return ""
    folder = numbered[0].full_path.parent
    if folder.stem.lower() == "img_celeba":
        return PHOTOGRAPHS
    if "img_align_celeba" in str(folder).lower():
        return LAYOUT
    return LAYOUT if any(_size(file) == IMAGE_SIZE for file in numbered[:5]) else ""


def _size(file: SourceFile) -> tuple[int, int] | None:
    try:
        return Image.open(io.BytesIO(file.read())).size
    except (OSError, UnusableImageError, Image.DecompressionBombError):
        return None


def _nearest_list(documents: list[SourceFile], name: str, image: SourceFile) -> SourceFile | None:
    named = [file for file in documents if file.path.stem.lower() == name.lower()]
    return max(
        named, key=lambda file: len(os.path.commonpath([file.name, image.name])), default=None
    )


def _read_list(
    file: SourceFile, columns: Sequence[str], allowed: range | None
) -> dict[str, list[float]]:
    """Maps each image's number to its values. A count and a header are optional."""
    rows: dict[str, list[float]] = {}
    header = list(columns)
    for number, line in enumerate(read_lines(file), 1):
        cells = re.findall(r"[^\s,;|\"']+", line.lower())
        names = [cell for cell in cells if _NUMBERED.fullmatch(cell)]
        if not names:
            header = cells if set(columns) <= set(cells) else header
            continue
        if len(cells) != len(header):  # The authors' header has no column for the file name.
            cells.remove(names[0])
        try:
            named = dict(zip(header, cells, strict=True))
            values = [float(named[column]) for column in columns]
        except ValueError:
            values = []
        valid = all(math.isfinite(v) and (allowed is None or v in allowed) for v in values)
        if len(values) != len(columns) or not valid:
            expected = (
                "0, 1 or 2" if allowed else f"{len(columns)} number{'s' * (len(columns) > 1)}"
            )
            raise UserError(
                f"{file.name}, line {number}: write an image's name and then {expected}."
            )
        if rows.setdefault(names[0][:6], values) != values:
            raise UserError(
                f"{file.name}, line {number}: {names[0]} is listed twice; keep one row."
            )
    return rows
