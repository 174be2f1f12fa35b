"""Keeps data/captures, DVC's remote and the ledger in step."""

import re
import shutil

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.manifest import FILE_NAME, Manifest
from pipeline.site.ledger import KEY, Ledger, read_ledger, write_ledger
from pipeline.workspace.remote import dvc_add, dvc_pull, dvc_push, remote_address, site_store
from pipeline.workspace.storage import ABSENT, FolderStore

POINTER = paths.CAPTURES.with_suffix(".dvc")
STAGING = paths.STATE / "ingest"  # New captures wait here until they are accepted.
_INGESTED_NAME = re.compile(rf"[0-9a-f]{{64}}|{re.escape(FILE_NAME)}")


def current_ledger() -> tuple[Ledger | None, str]:
    """Returns the site's ledger, if it has one yet, and the tag that `save_ledger` needs.

    A ledger that has gone missing is an error: starting anew would bring forgotten people back.
    """
    ledger, tag = read_ledger(site_store())
    if ledger:
        atomic.write(paths.HAD_LEDGER, b"")
    elif local_ledger := read_ledger(FolderStore(paths.LOCAL_SITE))[0]:
        move_to_remote(local_ledger)
        return read_ledger(site_store())
    else:
        _require_never_had_ledger()
    return ledger, tag


def find_ledger() -> Ledger | None:
    """Returns the ledger that `current_ledger` would, and neither moves nor marks anything."""
    ledger = read_ledger(site_store())[0] or read_ledger(FolderStore(paths.LOCAL_SITE))[0]
    if not ledger:
        _require_never_had_ledger()
    return ledger


def _require_never_had_ledger() -> None:
    if paths.HAD_LEDGER.exists():
        raise UserError(
            f"The capture ledger isn't in {remote_address() or paths.LOCAL_SITE}: mount "
            "or set the DVC remote that has it. To start with no record of captures or of "
            f"forgotten people, delete {paths.HAD_LEDGER.resolve()}."
        )


def save_ledger(ledger: Ledger, replacing: str) -> None:
    """Writes the ledger, unless another run has changed it since the tag `replacing` was read."""
    write_ledger(site_store(), ledger, replacing)
    atomic.write(paths.HAD_LEDGER, b"")


def move_to_remote(ledger: Ledger) -> None:
    """Moves a workspace's own ledger, with its captures, to a remote that has no ledger yet."""
    if ledger.pointer:
        POINTER.write_text(ledger.pointer)
        dvc_push([POINTER.as_posix()])
    save_ledger(ledger, ABSENT)
    FolderStore(paths.LOCAL_SITE).delete(KEY)


def check_out_captures(ledger: Ledger | None) -> None:
    """Makes data/captures hold the captures that the ledger has in use."""
    paths.CAPTURES.mkdir(parents=True, exist_ok=True)
    for path in paths.CAPTURES.iterdir():
        if not _INGESTED_NAME.fullmatch(path.name):
            raise UserError(f"{path} didn't come through the inbox: move it there.")
    if ledger and ledger.pointer:
        POINTER.write_text(ledger.pointer)
        dvc_pull([POINTER.as_posix()])


def version_captures(ledger: Ledger) -> str:
    """Puts the captures in use into data/captures and the remote, and returns DVC's pointer."""
    rows = ledger.rows()
    wanted, present = {row.source for row in rows}, {path.name for path in paths.CAPTURES.iterdir()}
    for name in present - wanted:
        (paths.CAPTURES / name).unlink()
    for name in wanted - present:
        shutil.move(STAGING / name, paths.CAPTURES / name)
    Manifest(rows).write(paths.CAPTURES)
    dvc_add(paths.CAPTURES)
    dvc_push([POINTER.as_posix()])
    return POINTER.read_text()
