"""The images at or below a path, and the name of each one's output."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pipeline.data.images import SUFFIXES
from pipeline.data.sources import is_litter

# Tried too, so that they get a row and a reason where they would otherwise be missed.
_OTHER_IMAGES = {".avif", ".cr2", ".dcm", ".dng", ".gif", ".heic", ".heif", ".jxl", ".nef", ".raw"}


@dataclass(frozen=True)
class Input:
    """`name` and `output` are relative. `file` is a folder if that couldn't be listed."""

    file: Path
    name: Path
    output: Path


def find_inputs(source: Path, skip: Path) -> Iterator[Input]:
    """In order of name, with one folder's names in memory at a time. `skip` is resolved."""
    if source.is_dir():
        yield from _walk(source, Path(), {skip, source.resolve()})
    else:
        yield Input(source, Path(source.name), Path(f"{source.stem}.png"))


def _walk(folder: Path, below: Path, closed: set[Path]) -> Iterator[Input]:
    """`closed` has the folders above this one too, to which a link may lead back."""
    try:
        names = sorted(path.name for path in folder.iterdir() if not is_litter(path.name))
        folders = [name for name in names if (folder / name).is_dir()]
    except OSError:
        yield Input(folder, below, below / "unlisted.png")
        return
    images = sorted({name for name in names if _is_image(name)}.difference(folders))
    for name, output in zip(images, _output_names(images, folders), strict=True):
        yield Input(folder / name, below / name, below / output)
    for name in folders:
        if (resolved := (folder / name).resolve()) not in closed:
            yield from _walk(folder / name, below / name, closed | {resolved})


def _is_image(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return suffix in SUFFIXES or suffix in _OTHER_IMAGES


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
