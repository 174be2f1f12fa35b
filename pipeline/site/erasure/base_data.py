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


def hash_in(pointer: str) -> str:
    """DVC's, of the folder that a pointer's text tracks."""
    return str(YAML(typ="safe").load(pointer)["outs"][0].get("md5", ""))


def pointers_to_change(
    tombstone: Tombstone, ledger: Ledger, filed: Sequence[SourceFile]
) -> list[Path]:
    """Those whose data holds them. `filed` are their files here, which may be newer than it."""
    return [
        pointer
        for pointer in _pointers(ledger)
        if hash_in(pointer.read_text()) in tombstone.folders
        or any(Path(f.location).is_relative_to(pointer.with_suffix("").resolve()) for f in filed)
    ]


def require_checked_out(pointer: Path, stores: Sequence[DvcStore], erased: Collection[str]) -> None:
    """Or others' files would drop out of the new version. `erased` may have gone from it."""
    version = hash_in(pointer.read_text())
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
    """With the remotes that are about to lose part of an older version, and with the workers."""
    losing = [dvc for dvc in stores if dvc.remote and not tombstone.files.isdisjoint(dvc.sizes)]
    deployed = published_recipe()
    for pointer in (pointer for pointer in _pointers(ledger) if pointer.with_suffix("").is_dir()):
        name = pointer.as_posix()
        present = {file.name for file in stored_files(pointer.with_suffix(""))}
        for dvc in losing:
            old = (files for md5, files in dvc.originals.items() if md5 in tombstone.folders)
            if not all(map(present.isdisjoint, old)):
                dvc_push([name], dvc.remote)
        if name in deployed and hash_in(deployed[name]) in tombstone.folders:
            dvc_push([name])
            publish_recipe(deployed := deployed | {name: pointer.read_text()})


def _pointers(ledger: Ledger) -> list[Path]:
    """The ledger versions its own captures."""
    by_hand = [POINTER] if POINTER.exists() and not ledger.pointer else []
    return [*sorted(paths.RAW.glob("*.dvc")), *by_hand]


def _md5(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
