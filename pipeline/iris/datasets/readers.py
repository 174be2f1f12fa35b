"""Reads each file's person and eye from CASIA's and IIT Delhi's layouts, a CSV or folders."""

import re

from pipeline.core.errors import UserError
from pipeline.data.listings import EYES, IRIS_COLUMNS, label_images, tables_among
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import NOT_A_PHOTOGRAPH, UNUSED_SET, Entry
from pipeline.data.sources import SourceFile
from pipeline.data.splits import normalize_name
from pipeline.data.text_files import read_columns

UNLABELLED = "no identity: not in person/L|R/file, and in no CSV of file, person, eye"
_FOLDERS = "person/eye folders"
_CASIA_SETS = {"1": "Interval", "2": "Lamp", "3": "Twins", "5": "Thousand"}
_CASIA_NAME = re.compile(r"(S([1235])\d{3})([LR])\d{2}", re.IGNORECASE)
_UNUSED_CASIA_NAME = re.compile(r"S(4\d{3}D|6\d{3}S)\d{2}", re.IGNORECASE)
_TWIN_FOLDER = re.compile(r"([12])[LR]", re.IGNORECASE)
_IITD_STRIP = re.compile(r"normalized_images/(\d{3})_\w+", re.IGNORECASE)
_IITD_PATH = re.compile(r"(\d{3})/\d{2}_([LR])", re.IGNORECASE)


def read_irises(images: list[SourceFile], documents: list[SourceFile]) -> list[Entry]:
    tables = tables_among(documents)
    entries = label_images(images, tables, IRIS_COLUMNS, _from_path)
    if images and not any(entry.row.person for entry in entries):
        if all(entry.row.reason == UNUSED_SET for entry in entries):
            raise UserError(f"All the images are {UNUSED_SET}: bring another of CASIA's sets.")
        remedy = "arrange them as person/L|R/file, or add a CSV with the columns file, person, eye"
        if unusable := [table for table in tables if read_columns(table, IRIS_COLUMNS) is None]:
            remedy = f"give {unusable[0].name} a header with the columns file, person, eye"
        raise UserError(f"{images[0].name} and the other irises have no identities: {remedy}.")
    return entries


def row_from_path(file: SourceFile) -> ManifestRow:
    path = file.full_path
    folder = path.parent.name
    if folder.lower() == "normalized_images":
        return ManifestRow(file.name, "IIT Delhi", reason=NOT_A_PHOTOGRAPH)
    if name := _CASIA_NAME.fullmatch(path.stem):
        # Folder numbers repeat between CASIA's sets, so the person comes from the file's name.
        person, subset, eye = (group.upper() for group in name.groups())
        if twin := _TWIN_FOLDER.fullmatch(folder):
            person = f"{person}-{twin[1]}"
        return ManifestRow(file.name, f"CASIA-Iris-{_CASIA_SETS[subset]}", person=person, eye=eye)
    if name := _IITD_PATH.fullmatch(f"{folder}/{path.stem}"):
        return ManifestRow(file.name, "IIT Delhi", person=f"IITD{name[1]}", eye=name[2].upper())
    if folder.lower() in EYES:
        owner = path.parent.parent
        person = owner.stem if owner.suffix.lower() == ".zip" else owner.name
        return ManifestRow(
            file.name, _FOLDERS, person=normalize_name(person), eye=EYES[folder.lower()]
        )
    unused = _UNUSED_CASIA_NAME.fullmatch(path.stem)
    return ManifestRow(file.name, reason=UNUSED_SET if unused else UNLABELLED)


def owner_of_normalized_iris(file: SourceFile) -> str:
    """The person in one of IIT Delhi's normalized irises, or an empty string for any other file."""
    name = _IITD_STRIP.fullmatch(f"{file.full_path.parent.name}/{file.path.stem}")
    return f"IITD{name[1]}" if name else ""


def _from_path(file: SourceFile) -> Entry:
    row = row_from_path(file)
    return Entry(row, named_in=str(file.path.parent.parent) if row.layout == _FOLDERS else "")
