"""Restores a file or a folder, one image at a time, and writes results.csv as it goes."""

import codecs
import csv
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from PIL import Image

from biorestore.errors import TooLargeError, UnusableImageError
from biorestore.images.decoding import IMAGE_SUFFIXES, read_image
from biorestore.images.pixels import ImageData
from biorestore.images.record import RECORD_KEY, Record, is_synthesised, write_restored
from biorestore.result import Result, Status
from pipeline.core.errors import UserError
from pipeline.core.folders import open_file
from pipeline.core.progress import track
from pipeline.data.size_limits import check_file_size
from pipeline.tools.restore.inputs import Input, find_inputs
from pipeline.training.model_file import ModelFile

RESULTS = "results.csv"
_FIRST_COLUMNS = ("input", "status", "reason", "output")
_LAST_COLUMNS = ("input_sha256", "model", "warning")
Restorer = Callable[[ImageData], Result]


@dataclass(frozen=True)
class RestoreSummary:
    counts: Counter[Status]
    last: Result | None  # The last image's result, which is a single file's only one.


@dataclass(frozen=True)
class RestoreJob:
    source: Path
    destination: Path
    images: int

    @classmethod
    def checked(cls, source: Path, destination: Path) -> Self:
        if not source.exists():
            raise UserError(f"{source} doesn't exist: name an image or a folder of them.")
        if source.is_file() and source.suffix.lower() == ".zip":
            raise UserError(f"{source} is a zip: unpack it, and name the folder.")
        named_like_image = destination.suffix.lower() in IMAGE_SUFFIXES
        if not destination.is_dir() and (destination.exists() or named_like_image):
            raise UserError(f"{destination} must be a folder: results.csv goes there too.")
        results = destination / RESULTS
        if results.exists() and not _is_results_file(results):
            raise UserError(f"{results} wasn't written by biorestore: name another folder.")
        if destination.resolve() == source.resolve() or (
            destination.resolve().is_relative_to(source.resolve())
            and not results.exists()
            and any(destination.glob("*"))
        ):
            raise UserError(f"{destination} holds inputs: name another folder for the outputs.")
        if images := sum(1 for _ in find_inputs(source, destination.resolve())):
            return cls(source, destination, images)
        raise UserError(
            f"{source} holds no PNG, JPEG, BMP, TIFF, WebP or JPEG 2000 image: name a folder that "
            "does."
        )

    @property
    def results(self) -> Path:
        return self.destination / RESULTS

    def run(self, restore: Restorer, model: ModelFile, details: Sequence[str]) -> RestoreSummary:
        """`details` are the restorer's own columns."""
        counts: Counter[Status] = Counter()
        result = None
        try:
            self.destination.mkdir(parents=True, exist_ok=True)
            # Without the byte-order mark, Excel garbles every name that isn't ASCII.
            with (
                FileLock(self.destination / ".biorestore.lock", timeout=0),
                self.results.open("w", 1, "utf-8-sig", "backslashreplace", newline="") as file,
            ):
                table = csv.DictWriter(file, [*_FIRST_COLUMNS, *details, *_LAST_COLUMNS])
                table.writeheader()
                inputs = find_inputs(self.source, self.destination.resolve())
                for item in track(inputs, "Restoring", self.images):
                    result, digest = self._restore_file(item, restore, model)
                    table.writerow(_row(item, result, digest, model))
                    counts[result.status] += 1
        except Timeout:
            raise UserError(f"Another restore is writing to {self.destination}: wait.") from None
        except OSError as error:
            raise UserError(f"Can't write {self.results} ({error.strerror}): fix that.") from None
        return RestoreSummary(counts, result)

    def _restore_file(self, item: Input, restore: Restorer, model: ModelFile) -> tuple[Result, str]:
        """Returns the result and the input's SHA-256."""
        digest, target = "", self.destination / item.output
        try:
            if item.error:
                raise item.error
            with open_file(item.file) as file:
                check_file_size(item.file.name, item.file.stat().st_size)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                self._remove_earlier_output(target, item, digest)
                image = read_image(file)
            if is_synthesised(image.text_entries):
                return Result.refusal("already restored: give the original capture"), digest
            result = restore(image)
            if result.image:
                synthesised = result.status is Status.RESTORED
                record = Record(model.name, model.sha256, digest, synthesised, model.warning)
                write_restored(target, result.image, record)
        except TooLargeError as error:
            result = Result.refusal(f"{error}: crop it")
        except UnusableImageError as error:
            result = Result(Status.ERROR, f"{error}: copy it again, or convert it to PNG")
        except FileExistsError as error:
            result = Result(Status.ERROR, f"{error}: name another folder")
        except OSError as error:
            result = Result(Status.ERROR, f"can't be read or written: {error.strerror}")
        except Exception as error:  # One bad file never stops the rest.
            result = Result(Status.ERROR, f"{type(error).__name__}: {error}")
        return result, digest

    def _remove_earlier_output(self, target: Path, item: Input, digest: str) -> None:
        """An earlier output must not outlive a refusal. Any other file in its place is an error."""
        resolved, source = target.resolve(), self.source.resolve()
        destination = self.destination.resolve()
        in_output_folder = destination.is_relative_to(source) and resolved.is_relative_to(
            destination
        )
        if resolved == item.file.resolve() or (
            resolved.is_relative_to(source) and not in_output_folder
        ):
            raise FileExistsError("its output would land on the inputs")
        if target.exists() and _input_hash_of(target) != digest:
            raise FileExistsError("another image has its output's name")
        target.unlink(missing_ok=True)


def _is_results_file(path: Path) -> bool:
    start = codecs.BOM_UTF8 + ",".join(_FIRST_COLUMNS).encode()
    with suppress(OSError), open_file(path) as file:
        return start.startswith(file.read(len(start)))
    return False


def _row(item: Input, result: Result, digest: str, model: ModelFile) -> dict[str, str]:
    return {
        "input": path_as_text(item.name.as_posix()),
        "status": result.status,
        "reason": result.reason,
        "output": path_as_text(item.output.as_posix()) if result.image else "",
        **{name: f"{round(value, 3):g}" for name, value in result.details.items()},
        **({"face_boxes": json.dumps(result.face_boxes)} if result.face_boxes else {}),
        "input_sha256": digest,
        "model": model.name if model.name.startswith("models:/") else path_as_text(model.name),
        "warning": model.warning,
    }


def path_as_text(name: str) -> str:
    """`./` keeps a spreadsheet from taking a name for a formula, and leaves it a valid path."""
    return name if name[0].isalnum() and "." in name else f"./{name}"


def _input_hash_of(path: Path) -> str | None:
    """Returns the hash of the input that biorestore made this file from, if it made the file."""
    try:
        with open_file(path) as file, Image.open(file, formats=["PNG"]) as image:
            return str(json.loads(image.info[RECORD_KEY])["input_sha256"])
    except (OSError, ValueError, KeyError, Image.DecompressionBombError):
        return None
