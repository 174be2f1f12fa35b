"""Finds the images at or below a path, and names each one's output."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from biorestore.images.decoding import IMAGE_SUFFIXES
from pipeline.core.folders import walk

# These formats are tried too, so that such a file gets a row and a reason, and isn't overlooked.
_OTHER_IMAGES = {".avif", ".cr2", ".dcm", ".dng", ".gif", ".heic", ".heif", ".jxl", ".nef", ".raw"}


@dataclass(frozen=True)
class Input:
    """A file to restore, or a folder with the `error` that kept it from being listed.

    `name` is relative to the source, and `output` to the destination.
    """

    file: Path
    name: Path
    output: Path
    error: OSError | None = None


def find_inputs(source: Path, skip: Path) -> Iterator[Input]:
    """Yields the inputs, with only one folder's listing in memory at a time."""
    if not source.is_dir():
        yield Input(source, Path(source.name), Path(f"{source.stem}.png"))
        return
    for folder in walk(source, skip):
        below = Path(*folder.parts)
        if folder.error:
            yield Input(folder.path, below, below, folder.error)
        images = list(filter(_is_image, folder.files))
        for name, output in zip(images, _output_names(images, folder.folders), strict=True):
            yield Input(folder.path / name, below / name, below / output)


def _is_image(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return suffix in IMAGE_SUFFIXES or suffix in _OTHER_IMAGES


def _output_names(images: list[str], folders: list[str]) -> Iterator[str]:
    """`a.jpg` gives `a.png`, or `a.jpg.png` beside `a.bmp`. Many disks ignore letter case."""
    stems = Counter(Path(name).stem.casefold() for name in images)
    taken = {name.casefold() for name in folders}
    for name in images:
        stem = Path(name).stem
        stem = stem if stems[stem.casefold()] == 1 else name
        choices = (f"{stem}.png" if n == 1 else f"{stem}-{n}.png" for n in count(1))
        output = next(choice for choice in choices if choice.casefold() not in taken)
        taken.add(output.casefold())
        yield output
