"""Restores one file into the output folder, and describes the outcome as a row of results.csv."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from biorestore.errors import TooLargeError, UserError
from biorestore.images.decoding import check_file_bytes
from biorestore.images.record import recorded_input
from biorestore.result import Result, Status
from pipeline.core.folders import open_file
from pipeline.tools.model_source import ModelSource
from pipeline.tools.restore.finished import FinishedImage
from pipeline.tools.restore.inputs import Input


@dataclass(frozen=True)
class FileRestorer:
    """`options` are those of `Model.restore`."""

    source: Path
    destination: Path
    model: ModelSource
    options: Mapping[str, Any]

    def __call__(self, item: Input, earlier: FinishedImage | None) -> FinishedImage:
        """Returns what an `earlier` run made of the image, if both files are still the same."""
        digest, target = "", self.destination / item.output
        try:
            if item.error:
                raise item.error
            check_file_bytes(item.file.stat().st_size)
            with open_file(item.file) as file:
                digest = hashlib.sha256(data := file.read()).hexdigest()
            if earlier and earlier.is_current(digest, path_as_text(item.output), _sha256(target)):
                return replace(earlier, is_skipped=True)
            self._remove_earlier_output(target, item, digest)
            result = self.model.load().restore(data, **self.options)
            if result.output:
                result.save(target)
        except TooLargeError as error:
            result = Result.refusal(f"{error}: crop it")
        except UserError:  # It concerns the model or the detector, and so every image.
            raise
        except FileExistsError as error:
            result = Result(Status.ERROR, f"{error}: name another folder")
        except OSError as error:
            result = Result(Status.ERROR, f"can't be read or written: {error.strerror}")
        except Exception as error:  # One bad file never stops the rest.
            result = Result(Status.ERROR, f"{type(error).__name__}: {error}")
        row = self._row(item, result, digest)
        return FinishedImage(str(item.name), row, _sha256(target) if result.output else "")

    def _row(self, item: Input, result: Result, digest: str) -> dict[str, str]:
        model = self.model.info
        return {
            "input": path_as_text(item.name),
            "status": result.status,
            "reason": result.reason,
            "output": path_as_text(item.output) if result.output else "",
            **{name: f"{round(value, 3):g}" for name, value in result.details.items()},
            **({"face_boxes": json.dumps(result.face_boxes)} if result.face_boxes else {}),
            "input_sha256": digest,
            "model": model.name if model.name.startswith("models:/") else path_as_text(model.name),
            "warning": model.warning,
        }

    def _remove_earlier_output(self, target: Path, item: Input, digest: str) -> None:
        """An earlier output must not outlive a refusal. Any other file in its place is an error."""
        resolved, source = target.resolve(), self.source.resolve()
        destination = self.destination.resolve()
        in_outputs = destination.is_relative_to(source) and resolved.is_relative_to(destination)
        if resolved == item.file.resolve() or (resolved.is_relative_to(source) and not in_outputs):
            raise FileExistsError("its output would land on the inputs")
        if target.exists() and recorded_input(target) != digest:
            raise FileExistsError("another image has its output's name")
        target.unlink(missing_ok=True)


def path_as_text(path: Path | str) -> str:
    """`./` keeps a spreadsheet from taking a name for a formula, and leaves it a valid path."""
    name = path.as_posix() if isinstance(path, Path) else path
    return name if name[0].isalnum() and "." in name else f"./{name}"


def _sha256(path: Path) -> str:
    with suppress(OSError), open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
