"""Captures that were filed by hand, which neither git nor DVC carries into a clone."""

from pathlib import Path
from tempfile import TemporaryDirectory

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.stage import Stage
from pipeline.data.manifest import FILE_NAME, Manifest
from pipeline.data.sources import find_files
from pipeline.site.tombstones import forgotten_filter
from pipeline.workspace.graph import read_recorded, recorded_input

_SEEN = "captures-seen-v1"  # DVC's hash of each state of the folder that was read here.


def require_recorded_captures(stage: Stage) -> None:
    """Deleting a capture is the user's choice only in a workspace that once had it."""
    seen = paths.state_folder() / _SEEN
    known = seen.read_text().split() if seen.exists() else []
    present = stage.hashes[paths.CAPTURES.as_posix()]
    recorded, files = recorded_input(stage.name, paths.CAPTURES)
    tracked = paths.CAPTURES.with_suffix(".dvc").exists()
    if files and not tracked and recorded not in (*known, present) and (lacks := _missing(files)):
        raise UserError(
            f"dvc.lock was made with captures that {paths.CAPTURES} lacks here ({lacks}): copy "
            f"them from the workspace that has them, or delete {stage.name} from dvc.lock to "
            "go on without them."
        )
    if present not in known:
        atomic.write(seen, " ".join([*known, present]).encode())


def _missing(count: int) -> str:
    """By name if DVC can get the recorded manifest, and else by their number."""
    if not (data := read_recorded(paths.CAPTURE_CROPS / FILE_NAME)):
        present = sum(path.is_file() for path in paths.CAPTURES.rglob("*"))
        return f"{count - present} of {count} files" if present < count else ""
    with TemporaryDirectory() as folder:
        Path(folder, FILE_NAME).write_bytes(data)
        rows = Manifest.read(Path(folder)).kept()
    here, is_barred = {file.sha256() for file in find_files(paths.CAPTURES)}, forgotten_filter()
    absent = [row.source for row in rows if row.sha256 not in here and not is_barred(row)]
    return f"{len(absent)}, such as {absent[0]}" if absent else ""
