"""The `reproduce` flow: a task for each stale stage, here or on the work pools."""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_link_artifact
from prefect.futures import PrefectFuture

from flows.lanes import Lanes
from flows.local import run_locally
from flows.pools import run_on_pool
from flows.retries import RETRY_POLICY, logging_to_prefect
from flows.worker import has_server, workspace_for
from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.core.journal import Journal
from pipeline.core.progress import log
from pipeline.site.captures import POINTER, check_out_captures
from pipeline.site.erasure.erase import erase_local_copies
from pipeline.site.ledger import read_ledger
from pipeline.tracking.runs import run_url
from pipeline.workspace.graph import StageNode, describe_stage, plan_stages
from pipeline.workspace.initialization import check_installation, provide_untracked_folders
from pipeline.workspace.params_file import read_params
from pipeline.workspace.remote import (
    Remote,
    Settings,
    default_remote,
    dvc_pull,
    dvc_push,
    require_supported_remote,
    site_store,
)
from pipeline.workspace.shared_results import apply_snapshot, fetch_result, published_recipe


@flow(name="reproduce")
def reproduce(
    targets: Sequence[str] = (), remote: str = "", settings: dict[str, Any] | None = None
) -> list[str]:
    """Returns the stages that ran. With `remote` it works on the recipe that was deployed there."""
    with logging_to_prefect(), flow_workspace("reproduce", remote, settings):
        if remote:
            check_out_captures(read_ledger(site_store())[0])
        return Reproduction().run(targets)


@contextmanager
def flow_workspace(purpose: str, remote: str, settings: Settings | None = None) -> Iterator[None]:
    """Enters the current workspace or, with `remote`, a worker's with the deployed recipe."""
    if not remote:
        check_installation()
        read_params()
        provide_untracked_folders()
        if (ledger := erase_local_copies([Path()])) and ledger.pointer:
            check_out_captures(ledger)
        yield
        return
    with workspace_for(purpose, remote, settings or {}):
        if not (recipe := published_recipe()):
            raise UserError(f"{remote} holds no recipe: run `biorestore deploy`.")
        # The ledger sets the captures' pointer, and the recipe doesn't.
        captures = {POINTER.as_posix(): POINTER.read_text()} if POINTER.exists() else {}
        apply_snapshot(captures | recipe)
        dvc_pull([name for name in recipe if name.endswith(".dvc")])
        yield


class Reproduction:
    """Brings stages up to date. If `may_run` is given, other stages are fetched and never run."""

    def __init__(self, may_run: Collection[str] | None = None) -> None:
        self.may_run, self.workers_remote = may_run, _workers_remote() if has_server() else None
        self.stop = threading.Event()
        self.dvc_mutex = threading.Lock()  # DVC's library is for one thread at a time.

    def run(self, targets: Sequence[str]) -> list[str]:
        futures: dict[str, PrefectFuture[bool]] = {}
        try:
            self.lanes = Lanes(stale := [node for node in plan_stages(targets) if node.stale])
            for node in stale:
                upstream = [futures[name] for name in node.after if name in futures]
                update: Any = task(name=node.name, **RETRY_POLICY)(self._update)
                futures[node.name] = update.submit(node, wait_for=upstream)
            for future in futures.values():
                future.wait()  # A branch that fails lets the other finish.
            return [name for name, future in futures.items() if future.result()]
        finally:
            self.stop.set()

    def _update(self, node: StageNode) -> bool:
        """Brings one stage up to date, and returns whether it had to run."""
        with logging_to_prefect():
            if self.stop.is_set():
                raise UserError(f"{node.name} was cancelled.")
            with self.dvc_mutex:
                # An earlier stage may have run and given the same result.
                if not plan_stages([node.name])[-1].stale:
                    return False
            if not node.pool:
                run_locally(node.name, self.stop)
                return False
            remote = self.workers_remote
            ran = self._run_on_pool(node, remote) if remote else self._run_here(node)
            _publish_links(node.name)
            return ran

    def _run_here(self, node: StageNode) -> bool:
        self._require_allowed(node)
        with self.lanes.running(node) as variables:
            run_locally(node.name, self.stop, **variables)
        return True

    def _run_on_pool(self, node: StageNode, remote: Remote) -> bool:
        with self.dvc_mutex:
            stage = describe_stage(node.name, read_params())
            if fetch_result(stage):
                log(f"{node.name}: fetched, as it has run before with these inputs.")
                return False
            self._require_allowed(node)
            dvc_push(node.after)
        log(f"{node.name}: sent to the {node.pool} pool.")
        run_on_pool(node.pool, stage, remote, self.stop)
        with self.dvc_mutex:
            if not fetch_result(stage):
                raise TransientError(
                    f"The worker left no result of {node.name} in {remote.address}."
                )
        return True

    def _require_allowed(self, node: StageNode) -> None:
        if self.may_run is not None and node.name not in self.may_run:
            raise UserError(
                f"{node.name} is stale, and retraining never runs it: run "
                "`biorestore reproduce iris_evaluate` first."
            )


def _workers_remote() -> Remote:
    if not (remote := default_remote()):
        raise UserError("Workers share results through a DVC remote: run `biorestore deploy`.")
    require_supported_remote()
    return remote


def _publish_links(name: str) -> None:
    if not (run := Journal(paths.journal(name)).run()):
        return
    links = {"MLflow run": run_url(run)}
    if run.report:
        local = (Path(run.report) / "index.html").resolve().as_uri()
        links["report"] = run_url(run, "report/index.html") or local
    for title, address in links.items():
        if address:
            create_link_artifact(address, f"{name}: {title}", description=f"{name}: {title}")
            log(f"{name}: {title} at {address}")
