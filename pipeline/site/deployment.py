"""Puts a workspace's recipe, data and results where a site's workers find them."""

from typing import Any

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.progress import log
from pipeline.iris.params import IrisCropParams
from pipeline.site.captures import POINTER, check_out_captures, current_ledger, move_to_remote
from pipeline.site.ledger import read_ledger
from pipeline.tracking import runs
from pipeline.workspace.graph import describe_stage, plan_stages, snapshot
from pipeline.workspace.initialization import check_installation, provide_untracked_folders
from pipeline.workspace.params_file import read_params
from pipeline.workspace.remote import dvc_add, dvc_push, remote_at, set_remote, site_store
from pipeline.workspace.shared_results import publish_recipe, publish_result
from pipeline.workspace.storage import S3Store


def share_workspace(remote: str, inbox: str) -> dict[str, Any]:
    """Pushes the workspace to the remote, and returns the remote's settings for the workers."""
    check_installation()
    params = read_params()
    provide_untracked_folders()
    _check_addresses(remote, inbox)
    dvc_remote = remote_at(remote)
    settings = dvc_remote.settings_for_workers()
    ledger, _ = current_ledger()
    if ledger:
        ledger.require_splits(IrisCropParams.parse(params))
    check_out_captures(ledger)
    S3Store(remote, dvc_remote.settings).create_bucket()
    if inbox.startswith("s3://"):
        S3Store(inbox).create_bucket()
    set_remote(remote)

    if any(paths.MORPHABLE_FILES.iterdir()):
        dvc_add(paths.MORPHABLE_FILES)
    for node in plan_stages([]):
        if not node.pool:
            if node.stale:
                raise UserError(
                    f"The data differs from {node.name}: run `dvc commit {node.name}` to keep the "
                    "change, or `dvc pull --force` to drop it."
                )
            log(f"Pushing {node.name}")
            dvc_push([node.name])
        elif not node.stale:
            publish_result(describe_stage(node.name, params))
    # `biorestore retrain` may have ingested captures before this remote was set.
    if ledger and not read_ledger(site_store())[0]:
        move_to_remote(ledger)
    # Each flow keeps its own dvc.lock, and the ledger holds the captures' pointer.
    unshared = {paths.LOCK.as_posix(), POINTER.as_posix()}
    publish_recipe({name: text for name, text in snapshot().items() if name not in unshared})
    list(runs.sync())
    return settings


def _check_addresses(remote: str, inbox: str) -> None:
    if not remote.startswith("s3://"):
        raise UserError(f"The remote {remote} isn't on S3: give s3://BUCKET/PREFIX.")
    if not inbox.startswith(("s3://", "/")):
        raise UserError(f"Workers can't find {inbox}: give s3://BUCKET/PREFIX or an absolute path.")
    if f"{remote.rstrip('/')}/".startswith(f"{inbox.rstrip('/')}/"):
        raise UserError(f"The remote {remote} lies within the inbox: give it a prefix of its own.")
