"""Reads each file's person from CelebA's lists, LFW's folders or a marker file."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import PurePosixPath

from pipeline.core.errors import UserError
from pipeline.data.listings import FACE_COLUMNS, label_images, tables_among
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry
from pipeline.data.sources import SourceFile
from pipeline.data.splits import normalize_name
from pipeline.face.datasets.celeba import PHOTOGRAPHS, celeba_folders, read_celeba

PER_FOLDER, PER_PHOTO = "PERSON_PER_FOLDER", "PERSON_PER_PHOTO"
_UNLABELLED = "no identity: not in the CSV or, if there is none, in person/file"
Folders = dict[PurePosixPath, list[SourceFile]]


def read_faces(images: list[SourceFile], documents: list[SourceFile]) -> list[Entry]:
    folders: Folders = defaultdict(list)
    for file in images:
        folders[file.path.parent].append(file)
    entries = []
    for folder, layout in celeba_folders(folders, documents).items():
        entries += read_celeba(folders.pop(folder), documents, layout)
    for folder, person in _people(folders, _markers(documents)).items():
        entries += [
            Entry(ManifestRow(file.name, PHOTOGRAPHS, person=person), file)
            for file in folders[folder]
        ]
    return entries


def read_labelled_faces(images: list[SourceFile], documents: list[SourceFile]) -> list[Entry]:
    """For a trial, where every face needs a name: from a CSV, or else from its folder.

    Beside a CSV, a folder's name is not taken for a person's, since it may be `images`.
    """
    # An earlier trial's outputs may lie among the images.
    tables = [table for table in tables_among(documents) if table.path.name != "probes.csv"]
    entries = label_images(
        images, tables, FACE_COLUMNS, _unlabelled if tables else _by_folder(images)
    )
    if images and not any(entry.row.person for entry in entries):
        remedy = "arrange them as person/file, or add a CSV with the columns file and person"
        if tables:
            remedy = f"give {tables[0].name} the columns file and person, or move it out"
        raise UserError(f"{images[0].name} and the other faces have no identities: {remedy}.")
    return entries


def _unlabelled(file: SourceFile) -> Entry:
    return Entry(ManifestRow(file.name, reason=_UNLABELLED))


def _by_folder(images: list[SourceFile]) -> Callable[[SourceFile], Entry]:
    """People are the folders below the one that all images share, such as a zip's top folder."""
    shared = PurePosixPath(posixpath.commonpath([str(file.path.parent) for file in images] or [""]))
    if (
        shared.name
        and shared.suffix.lower() != ".zip"
        and any(f.path.parent == shared for f in images)
    ):
        shared = shared.parent  # They are all of one person.

    def label(file: SourceFile) -> Entry:
        if not (below := file.path.parent.relative_to(shared).parts):
            return _unlabelled(file)
        row = ManifestRow(file.name, PHOTOGRAPHS, person=normalize_name(below[0]))
        return Entry(row, named_in=str(shared))

    return label


def _markers(documents: list[SourceFile]) -> dict[PurePosixPath, str]:
    """Maps each folder that holds a marker file to that marker."""
    markers: dict[PurePosixPath, str] = {}
    for file in documents:
        name = file.path.name.partition(".")[0].upper()
        if name in (PER_FOLDER, PER_PHOTO) and markers.setdefault(file.path.parent, name) != name:
            raise UserError(
                f"{file.full_path.parent} holds {PER_FOLDER}.txt and {PER_PHOTO}.txt: keep one."
            )
    return markers


def _people(folders: Folders, markers: dict[PurePosixPath, str]) -> dict[PurePosixPath, str]:
    """Maps each folder to its person, or to an empty name if each photograph is another person."""
    lfw = {folder for folder, files in folders.items() if _is_named_as_in_lfw(files)}
    lfw_siblings = Counter(folder.parent for folder in lfw)
    people, unmarked = {}, []
    for folder in folders:
        if marked := next((above for above in (folder, *folder.parents) if above in markers), None):
            below = folder.relative_to(marked).parts if markers[marked] == PER_FOLDER else ()
            people[folder] = below[0] if below else ""
        elif folder in lfw and lfw_siblings[folder.parent] > 1:
            people[folder] = folder.name
        else:
            unmarked.append(folder)
    # A lone folder is a flat set: if it were one person, no one would be left to test on.
    if len(unmarked) > 1 or any(lfw_siblings[folder.parent] > 1 for folder in unmarked):
        examples = " and ".join(folders[folder][0].name for folder in unmarked[:2])
        raise UserError(
            f"It isn't clear who is in {examples}: if folders are people, put an empty file "
            f"{PER_FOLDER}.txt beside those folders; if no one is in two photographs, put "
            f"{PER_PHOTO}.txt in their folder or any above it."
        )
    return people | dict.fromkeys(unmarked, "")


def _is_named_as_in_lfw(files: list[SourceFile]) -> bool:
    """Whether any file is named for its folder, as `Ann_Lee/Ann_Lee_0001.jpg` is."""
    return any(
        re.sub(r"_\d{4}$", "/", file.path.stem) == f"{file.path.parent.name}/" for file in files
    )
