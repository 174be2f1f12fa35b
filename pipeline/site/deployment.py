"""Puts a workspace's recipe, data and results where a site's workers find them."""

from typing import Any

from pipeline import paths, sharing, workspace
from pipeline.errors import UserError
from pipeline.graph import describe, plan, snapshot
from pipeline.iris.params import IrisCrop
from pipeline.progress import say
from pipeline.recipe import read_params
from pipeline.site.ingest import POINTER, check_out, current_ledger, move_to_remote
from pipeline.site.ledger import read_ledger
from pipeline.storage import S3Store
from pipeline.tracking import runs


def share_workspace(remote: str, inbox: str) -> dict[str, Any]:
    """Returns the remote's settings, as the workers need them."""
    workspace.check_installation()
    params = read_params()
    workspace.provide_untracked_folders()
    _check_addresses(remote, inbox)
    shared = sharing.remote_at(remote)
    settings = shared.settings_for_workers()
    ledger, _ = current_ledger()
    if ledger:
        ledger.require_splits(IrisCrop.parse(params))
    check_out(ledger)
    S3Store(remote, shared.settings).create_bucket()
    if inbox.startswith("s3://"):
        S3Store(inbox).create_bucket()
    sharing.set_remote(remote)

    if any(paths.MORPHABLE_FILES.iterdir()):
        sharing.track(paths.MORPHABLE_FILES)
    for node in plan([]):
        if not node.pool:
            if node.stale:
                raise UserError(
                    f"The data differs from {node.name}: run `dvc commit {node.name}` to keep the "
                    "change, or `dvc pull --force` to drop it."
                )
            say(f"Pushing {node.name}")
            sharing.push([node.name])
        elif not node.stale:
            sharing.publish_result(describe(node.name, params))
    # What `biorestore retrain` took in before there was this remote.
    if ledger and not read_ledger(sharing.site_store())[0]:
        move_to_remote(ledger)
    # Each flow has a lock of its own, and the ledger has the captures.
    own = {paths.LOCK.as_posix(), POINTER.as_posix()}
    sharing.publish_recipe({name: text for name, text in snapshot().items() if name not in own})
    list(runs.sync())
    return settings


def _check_addresses(remote: str, inbox: str) -> None:
    if not remote.startswith("s3://"):
        raise UserError(f"The remote {remote} isn't on S3: give s3://BUCKET/PREFIX.")
    if not inbox.startswith(("s3://", "/")):
        raise UserError(f"Workers can't find {inbox}: give s3://BUCKET/PREFIX or an absolute path.")
    if f"{remote.rstrip('/')}/".startswith(f"{inbox.rstrip('/')}/"):
        raise UserError(f"The remote {remote} lies within the inbox: give it a prefix of its own.")
