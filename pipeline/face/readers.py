"""Tells CelebA from loose photographs, folder by folder."""

from collections import defaultdict
from pathlib import PurePosixPath

from pipeline.data.manifest import Row
from pipeline.data.sources import SourceFile
from pipeline.data.survey import Entry
from pipeline.face.celeba import is_celeba, read_celeba

PHOTOGRAPHS = "photographs"


def read_faces(images: list[SourceFile], documents: list[SourceFile]) -> list[Entry]:
    folders: dict[PurePosixPath, list[SourceFile]] = defaultdict(list)
    for file in images:
        folders[file.path.parent].append(file)
    entries = []
    for files in folders.values():
        if is_celeba(files):
            entries += read_celeba(files, documents)
        else:
            entries += [Entry(Row(file.name, PHOTOGRAPHS), file) for file in files]
    return entries
