"""Captures that were filed by hand, which neither git nor DVC carries into a clone."""

from pathlib import Path
from tempfile import TemporaryDirectory

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.progress import count_of
from pipeline.core.stage import Stage
from pipeline.data.manifest import FILE_NAME, Manifest
from pipeline.data.sources import find_files
from pipeline.site.tombstones import forgotten_filter
from pipeline.workspace.graph import read_recorded, recorded_input

_SEEN_HASHES = "captures-seen-v1"  # DVC's hash of each state of the folder that was read here.


def require_recorded_captures(stage: Stage) -> None:
    """Refuses to run without the captures that dvc.lock records, as a fresh clone would.

    In a workspace that once had them, their absence is the user's choice, and is allowed.
    """
    record = paths.state_folder() / _SEEN_HASHES
    seen_hashes = record.read_text().split() if record.exists() else []
    current_hash = stage.hashes[paths.CAPTURES.as_posix()]
    recorded_hash, file_count = recorded_input(stage.name, paths.CAPTURES)
    tracked = paths.CAPTURES.with_suffix(".dvc").exists()
    if (
        file_count
        and not tracked
        and recorded_hash not in (*seen_hashes, current_hash)
        and (missing := _describe_missing(file_count))
    ):
        raise UserError(
            f"dvc.lock was made with captures that {paths.CAPTURES} lacks here ({missing}): copy "
            f"them from the workspace that has them, or delete {stage.name} from dvc.lock to "
            "go on without them."
        )
    if current_hash not in seen_hashes:
        atomic.write(record, " ".join([*seen_hashes, current_hash]).encode())


def _describe_missing(count: int) -> str:
    """Names a missing capture if DVC can get the recorded manifest, and else only counts them."""
    if not (data := read_recorded(paths.CAPTURE_CROPS / FILE_NAME)):
        present = sum(path.is_file() for path in paths.CAPTURES.rglob("*"))
        return f"{count - present} of {count_of(count, 'file')}" if present < count else ""
    with TemporaryDirectory() as folder:
        Path(folder, FILE_NAME).write_bytes(data)
        rows = Manifest.read(Path(folder)).kept()
    digests, is_forgotten = (
        {file.sha256() for file in find_files(paths.CAPTURES)},
        forgotten_filter(),
    )
    absent = [row.source for row in rows if row.sha256 not in digests and not is_forgotten(row)]
    return f"{len(absent)}, such as {absent[0]}" if absent else ""
