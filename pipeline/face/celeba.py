"""CelebA's aligned pictures and their lists, as its authors, torchvision or Kaggle lay them out."""

import io
import math
import os
import re
from collections.abc import Sequence

from PIL import Image

from pipeline.data.images import UnusableImageError
from pipeline.data.manifest import Row
from pipeline.data.sources import SourceFile
from pipeline.data.splits import SPLITS
from pipeline.data.survey import NO_FILE, Entry
from pipeline.data.tables import read_lines
from pipeline.errors import UserError
from pipeline.face.landmarks import LANDMARK_COLUMNS

LAYOUT = "CelebA"
PICTURE_SIZE = (178, 218)
LANDMARKS, PARTITION, IDENTITIES = (
    "list_landmarks_align_celeba",
    "list_eval_partition",
    "identity_CelebA",
)
_NUMBERED = re.compile(r"\d{6}\.(jpe?g|png)", re.IGNORECASE)


def is_celeba(files: list[SourceFile]) -> bool:
    """Whether one folder's images are CelebA's, by the folder's name or by their names and size."""
    numbered = [file for file in files if _NUMBERED.fullmatch(file.path.name)]
    if numbered and "img_align_celeba" in str(numbered[0].full_path.parent).lower():
        return True
    return any(_size(file) == PICTURE_SIZE for file in numbered[:5])


def read_celeba(images: list[SourceFile], documents: list[SourceFile]) -> list[Entry]:
    """One folder of pictures, with the lists that lie nearest to it."""
    folder = images[0].path.parent
    landmark_list, partition_list, identity_list = (
        _nearest(documents, name, images[0]) for name in (LANDMARKS, PARTITION, IDENTITIES)
    )
    if not (landmark_list and partition_list):
        lists = ((LANDMARKS, landmark_list), (PARTITION, partition_list))
        missing = " and ".join(f"{name}.txt" for name, file in lists if not file)
        raise UserError(
            f"{images[0].full_path.parent} holds CelebA's pictures without {missing}: get the "
            "lists from CelebA's Anno and Eval folders, and put them in the same data folder."
        )
    landmarks = _read_list(landmark_list, LANDMARK_COLUMNS)
    partition = _read_list(partition_list, ["partition"], allowed=range(len(SPLITS)))
    identities = _read_list(identity_list, ["identity"]) if identity_list else {}
    needed = [(landmark_list, landmarks), (partition_list, partition)]
    needed += [(identity_list, identities)] if identity_list else []

    entries = []
    for file in images:
        number = file.path.stem
        if absent := [source.path.name for source, rows in needed if number not in rows]:
            entries.append(Entry(Row(file.name, LAYOUT, reason=f"no row in {absent[0]}"), file))
            continue
        row = Row(
            file.name,
            LAYOUT,
            person=f"CelebA{identities[number][0]:.0f}" if identities else "",
            split=SPLITS[int(partition[number][0])],
            geometry=dict(zip(LANDMARK_COLUMNS, landmarks[number], strict=True)),
        )
        entries.append(Entry(row, file))
    unmatched = sorted(landmarks.keys() - {file.path.stem for file in images})
    return entries + [
        Entry(Row(str(folder / f"{n}.jpg"), LAYOUT, reason=NO_FILE)) for n in unmatched
    ]


def _size(file: SourceFile) -> tuple[int, int] | None:
    try:
        return Image.open(io.BytesIO(file.read())).size
    except (OSError, UnusableImageError, Image.DecompressionBombError):
        return None


def _nearest(documents: list[SourceFile], name: str, image: SourceFile) -> SourceFile | None:
    named = [file for file in documents if file.path.stem.lower() == name.lower()]
    return max(
        named, key=lambda file: len(os.path.commonpath([file.name, image.name])), default=None
    )


def _read_list(
    file: SourceFile, columns: Sequence[str], allowed: range | None = None
) -> dict[str, list[float]]:
    """Numbers by picture. The lists come with or without a count and a header, in any spacing."""
    rows: dict[str, list[float]] = {}
    header = list(columns)
    for number, line in enumerate(read_lines(file), 1):
        cells = re.findall(r"[^\s,;|\"']+", line.lower())
        pictures = [cell for cell in cells if _NUMBERED.fullmatch(cell)]
        if not pictures:
            header = cells if set(columns) <= set(cells) else header
            continue
        if len(cells) != len(header):  # The authors' header has no name for the picture.
            cells.remove(pictures[0])
        try:
            named = dict(zip(header, cells, strict=True))
            values = [float(named[column]) for column in columns]
        except ValueError:
            values = []
        valid = all(math.isfinite(v) and (allowed is None or v in allowed) for v in values)
        if len(values) != len(columns) or not valid:
            wanted = "0, 1 or 2" if allowed else f"{len(columns)} number{'s' * (len(columns) > 1)}"
            raise UserError(
                f"{file.name}, line {number}: write a picture's name and then {wanted}."
            )
        if rows.setdefault(pictures[0][:6], values) != values:
            raise UserError(
                f"{file.name}, line {number}: {pictures[0]} is listed twice; keep one row."
            )
    return rows
