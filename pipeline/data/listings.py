"""Labels from CSV files that list each image's person and, for irises, eye."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import NO_FILE, Entry
from pipeline.data.sources import SourceFile
from pipeline.data.splits import normalize_name
from pipeline.data.text_files import read_columns

IRIS_COLUMNS, FACE_COLUMNS = ("file", "person", "eye"), ("file", "person")
TABLE_SUFFIXES = (".csv", ".tsv")
EYES = {"l": "L", "left": "L", "r": "R", "right": "R"}


def label_images(
    images: list[SourceFile],
    tables: list[SourceFile],
    columns: Sequence[str],
    from_path: Callable[[SourceFile], Entry],
) -> list[Entry]:
    """Labels each image from the tables, or else from its path. A missing file gets a row too."""
    listed: dict[str, Entry] = {}
    for location, entry in read_listings(tables, images, columns):
        if listed.setdefault(entry.row.source, entry).row != entry.row:
            raise UserError(
                f"{location}: {entry.row.source} is already listed as another {columns[-1]}; "
                "keep one row."
            )
    entries = [replace(listed.pop(file.name, from_path(file)), file=file) for file in images]
    if entries and listed and not any(entry.row.person for entry in entries):
        raise UserError(
            f"No file that the CSV lists exists, {next(iter(listed))} among them: "
            "give each path from the CSV's own folder."
        )
    return entries + [Entry(entry.row.rejected(NO_FILE)) for entry in listed.values()]


def tables_among(documents: list[SourceFile]) -> list[SourceFile]:
    return [file for file in documents if file.path.suffix.lower() in TABLE_SUFFIXES]


def read_listings(
    tables: list[SourceFile], images: list[SourceFile], columns: Sequence[str] = IRIS_COLUMNS
) -> Iterator[tuple[str, Entry]]:
    """Yields each CSV row's file and line, for messages, and its entry.

    A table without the columns, such as Kaggle's index, is skipped.
    """
    names = {file.name for file in images}
    # A list made on Windows may spell a name in another case.
    folded = {normalize_name(name).casefold(): name for name in sorted(names)}
    for table in tables:
        for line in read_columns(table, columns) or []:
            location = f"{table.name}, line {line.number}"
            file, person, eye = (line.cells.get(column, "") for column in IRIS_COLUMNS)
            if not (file and person):
                raise UserError(f"{location}: the file or the person is empty; fill in both.")
            if "eye" in columns and eye.lower() not in EYES:
                raise UserError(f"{location}: the eye is {eye!r}; write L or R.")
            name = posixpath.normpath(str(table.path.parent / file.replace("\\", "/")))
            name = name if name in names else folded.get(normalize_name(name).casefold(), name)
            row = ManifestRow(
                name, "CSV", person=normalize_name(person), eye=EYES.get(eye.lower(), "")
            )
            yield location, Entry(row, named_in=table.name)
