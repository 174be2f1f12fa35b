"""Lists and CSV files as editors and spreadsheets save them."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass

from biorestore.errors import UnusableImageError
from pipeline.core.errors import UserError
from pipeline.data.sources import SourceFile


@dataclass(frozen=True)
class Line:
    number: int
    cells: dict[str, str]


def read_lines(file: SourceFile) -> list[str]:
    try:
        return file.read().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UserError(f"{file.name} isn't UTF-8 text: save it as UTF-8.") from None
    except UnusableImageError as error:
        raise UserError(f"{file.name}: {error}; fix it, or copy it again.") from None


def read_columns(file: SourceFile, columns: Sequence[str]) -> list[Line] | None:
    """The rows below the first line that names all `columns`; None if no line does."""
    try:
        return _below_header(file, read_lines(file), columns)
    except csv.Error:
        raise UserError(f"{file.name} has a cell that never ends: close its quotes.") from None


def _below_header(file: SourceFile, lines: list[str], columns: Sequence[str]) -> list[Line] | None:
    for index, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if not set(columns) <= set(header):
                continue
            if any(header.count(column) > 1 for column in columns):
                raise UserError(f"{file.name}, line {index + 1}, names a column twice: keep one.")
            rows = csv.DictReader(
                lines[index + 1 :], header, restval="", delimiter=delimiter, skipinitialspace=True
            )
            parsed = [
                Line(index + 1 + rows.line_num, {name: row[name].strip() for name in columns})
                for row in rows
            ]
            return [row for row in parsed if any(row.cells.values())]
    return None
