"""Restores a file or a folder on every core, and writes results.csv as it goes."""

import codecs
import csv
from collections import Counter, deque
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from biorestore.face import restoration as face
from biorestore.images.decoding import IMAGE_SUFFIXES
from biorestore.iris import restoration as iris
from biorestore.result import Status
from pipeline.core.errors import UserError
from pipeline.core.folders import open_file
from pipeline.core.progress import log, track
from pipeline.core.workers import start_workers
from pipeline.tools.model_source import ModelSource
from pipeline.tools.restore.finished import FinishedImage, FinishedLog, finished_log
from pipeline.tools.restore.inputs import Input, find_inputs
from pipeline.tools.restore.outputs import FileRestorer
from pipeline.tools.restore.page import MAX_IMAGES

RESULTS = "results.csv"
_FIRST_COLUMNS = ("input", "status", "reason", "output")
_LAST_COLUMNS = ("input_sha256", "model", "warning")
_ERRORS_SHOWN = 10
_IMAGES_PER_PROCESS = 8  # Fewer don't repay its start.
_QUEUED_PER_PROCESS = 16  # Results come in order, so the others work ahead of a slow image.
Work = Iterable[tuple[Input, FinishedImage | None]]


@dataclass
class RestoreSummary:
    counts: Counter[str] = field(default_factory=Counter)
    skipped: int = 0  # Of those counted, the images that an earlier run had finished.
    first_rows: list[Mapping[str, str]] = field(default_factory=list)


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

    def run(self, model: ModelSource, **options: bool) -> RestoreSummary:
        """`options` are those of `Model.restore`."""
        restore = FileRestorer(self.source, self.destination, model, options)
        settings = {"model": asdict(model.info), **options, "runtime": model.runtime}
        details = iris.COLUMNS if model.info.branch == "iris" else face.COLUMNS
        try:
            self.destination.mkdir(parents=True, exist_ok=True)
            # Without the byte-order mark, Excel garbles every name that isn't ASCII.
            with (
                FileLock(self.destination / ".biorestore.lock", timeout=0),
                finished_log(self.destination, settings) as finished,
                self.results.open("w", 1, "utf-8-sig", "backslashreplace", newline="") as file,
            ):
                table = csv.DictWriter(file, [*_FIRST_COLUMNS, *details, *_LAST_COLUMNS])
                table.writeheader()
                return self._restore_all(restore, finished, table)
        except SystemExit:
            log("Stopped. Run the same command again, and it goes on from here.")
            raise
        except Timeout:
            raise UserError(f"Another restore is writing to {self.destination}: wait.") from None
        except OSError as error:
            raise UserError(f"Can't write {self.results} ({error.strerror}): fix that.") from None

    def _restore_all(
        self, restore: FileRestorer, finished: FinishedLog, table: "csv.DictWriter[str]"
    ) -> RestoreSummary:
        inputs = find_inputs(self.source, self.destination.resolve())
        work = ((item, finished.earlier.pop(str(item.name), None)) for item in inputs)
        processes = min(restore.model.max_processes, self.images // _IMAGES_PER_PROCESS)
        summary = RestoreSummary()
        with closing(_outcomes(restore, work, processes)) as outcomes:
            for image in track(outcomes, "Restoring", self.images):
                if image.is_skipped:
                    summary.skipped += 1
                else:
                    finished.add(image)
                table.writerow(image.row)
                if (
                    image.row["status"] == Status.ERROR
                    and summary.counts[Status.ERROR] < _ERRORS_SHOWN
                ):
                    log(f"{image.name!r}: {image.row['reason']}")
                summary.counts[image.row["status"]] += 1
                if len(summary.first_rows) < MAX_IMAGES:
                    summary.first_rows.append(image.row)
        return summary


def _outcomes(
    restore: FileRestorer, work: Work, processes: int
) -> Generator[FinishedImage, None, None]:
    """Yields each image's outcome, in the order of the work."""
    if processes < 2:
        yield from starmap(restore, work)
        return
    pool, queued = start_workers(processes), deque[Future[FinishedImage]]()
    try:
        for item, earlier in work:
            queued.append(pool.submit(restore, item, earlier))
            if len(queued) > _QUEUED_PER_PROCESS * processes:
                yield queued.popleft().result()
        yield from (future.result() for future in queued)
    except BrokenProcessPool:
        raise UserError(
            "A restoring process was killed, perhaps for want of memory: run this again, and it "
            "goes on from there."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _is_results_file(path: Path) -> bool:
    start = codecs.BOM_UTF8 + ",".join(_FIRST_COLUMNS).encode()
    with suppress(OSError), open_file(path) as file:
        return start.startswith(file.read(len(start)))
    return False
