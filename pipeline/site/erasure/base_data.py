"""Gives everyone else's data a new version in DVC, before the old one loses a person's files."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path

from ruamel.yaml import YAML

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.folders import is_system_file
from pipeline.data.sources import SourceFile, stored_files
from pipeline.data.zips import is_zip
from pipeline.site.captures import POINTER
from pipeline.site.erasure.dvc_stores import DvcStore
from pipeline.site.ledger import Ledger, Tombstone
from pipeline.workspace.remote import dvc_push
from pipeline.workspace.shared_results import publish_recipe, published_recipe


def pointer_hash(pointer: str) -> str:
    """Returns DVC's hash of the folder that a .dvc file's text tracks."""
    return str(YAML(typ="safe").load(pointer)["outs"][0].get("md5", ""))


def pointers_to_change(
    tombstone: Tombstone, ledger: Ledger, their_files: Sequence[SourceFile]
) -> list[Path]:
    """Returns the .dvc files whose data holds the person.

    `their_files` are in the workspace, and may be newer than the version that a .dvc file records.
    """
    return [
        pointer
        for pointer in _pointers(ledger)
        if pointer_hash(pointer.read_text()) in tombstone.folders
        or any(
            Path(file.location).is_relative_to(pointer.with_suffix("").resolve())
            for file in their_files
        )
    ]


def require_checked_out(pointer: Path, stores: Sequence[DvcStore], erased: Collection[str]) -> None:
    """Checks that the tracked files are all here, or the new version would lose other people's.

    Files whose hashes are in `erased` may be gone already.
    """
    version = pointer_hash(pointer.read_text())
    listing = next((dvc.folders[version] for dvc in stores if version in dvc.folders), {})
    for name, md5 in listing.items():
        path = pointer.with_suffix("") / name
        if is_system_file(path.name) or (md5 in erased and (path.exists() or not is_zip(name))):
            continue
        if _md5(path) != md5 and md5 != hashlib.md5().hexdigest():
            raise UserError(
                f"{path} is missing, or isn't as {pointer} has it: run `dvc pull {pointer}` to get "
                f"it, or `dvc commit {pointer}` to keep the change."
            )


def push_new_versions(tombstone: Tombstone, ledger: Ledger, stores: Sequence[DvcStore]) -> None:
    """Pushes the data to the workers, and to each remote that will lose part of an old version."""
    affected_remotes = [
        dvc for dvc in stores if dvc.remote and not tombstone.files.isdisjoint(dvc.sizes)
    ]
    deployed = published_recipe()
    for pointer in (pointer for pointer in _pointers(ledger) if pointer.with_suffix("").is_dir()):
        name = pointer.as_posix()
        present = {file.name for file in stored_files(pointer.with_suffix(""))}
        for dvc in affected_remotes:
            old_listings = (
                files for md5, files in dvc.originals.items() if md5 in tombstone.folders
            )
            if not all(map(present.isdisjoint, old_listings)):
                dvc_push([name], dvc.remote)
        if name in deployed and pointer_hash(deployed[name]) in tombstone.folders:
            dvc_push([name])
            publish_recipe(deployed := deployed | {name: pointer.read_text()})


def _pointers(ledger: Ledger) -> list[Path]:
    """Leaves out data/captures.dvc if the ledger versions the captures."""
    hand_filed = [POINTER] if POINTER.exists() and not ledger.pointer else []
    return [*sorted(paths.RAW.glob("*.dvc")), *hand_filed]


def _md5(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
