"""Tells CelebA from loose photographs, folder by folder."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

from pipeline.data.manifest import Row
from pipeline.data.sources import SourceFile
from pipeline.data.survey import Entry
from pipeline.face.celeba import is_celeba, read_celeba

PHOTOGRAPHS = "photographs"
# So many folders side by side are people, as in LFW, and each stays within one split.
FOLDERS_OF_PEOPLE = 20


def read_faces(images: list[SourceFile], documents: list[SourceFile]) -> list[Entry]:
    folders: dict[PurePosixPath, list[SourceFile]] = defaultdict(list)
    for file in images:
        folders[file.path.parent].append(file)
    entries = []
    siblings = Counter(folder.parent for folder in folders)
    for folder, files in folders.items():
        if is_celeba(files):
            entries += read_celeba(files, documents)
        else:
            person = folder.name if siblings[folder.parent] >= FOLDERS_OF_PEOPLE else ""
            entries += [Entry(Row(file.name, PHOTOGRAPHS, person=person), file) for file in files]
    return entries
