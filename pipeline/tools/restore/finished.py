"""The log of what `restore` has finished in an output folder, so that a later run can skip it.

results.csv won't do: each run starts it anew, and a spreadsheet may have saved it since.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

from biorestore.result import Status

FORMAT_VERSION = 1
FILE_NAME = ".biorestore-finished.jsonl"


@dataclass(frozen=True)
class FinishedImage:
    name: str
    row: dict[str, str]
    output_sha256: str = ""
    is_skipped: bool = False

    def is_current(self, input_sha256: str, output: str, output_sha256: str) -> bool:
        """Whether the input is the same, and the output is whole and has the name that is due."""
        expected = self.row["input_sha256"], self.row["output"] or output, self.output_sha256
        return expected == (input_sha256, output, output_sha256)


@dataclass(frozen=True)
class FinishedLog:
    earlier: dict[str, FinishedImage]
    file: TextIO

    def add(self, image: FinishedImage) -> None:
        """An error is left out, so the next run tries that image again."""
        if image.row["status"] != Status.ERROR:
            self.file.write("\n" + json.dumps(asdict(image)))  # The last line may be cut short.


@contextmanager
def finished_log(folder: Path, settings: Mapping[str, Any]) -> Iterator[FinishedLog]:
    """The log's first line holds the `settings`. With any others, nothing counts as finished."""
    header, earlier = json.dumps({"format": FORMAT_VERSION, **settings}), {}
    with (folder / FILE_NAME).open("a+", 1, "ascii", "replace") as file:
        file.seek(0)
        if file.readline().rstrip("\n") != header:
            file.seek(file.truncate(0))
            file.write(header)
        for line in file:
            with suppress(ValueError, TypeError):
                image = FinishedImage(**json.loads(line))
                earlier[image.name] = image
        yield FinishedLog(earlier, file)
