"""The addresses of MLflow's pages."""

import os

from pipeline.tracking.store import remote_uri

HEADLINE_VIEW = "headline"  # A saved view of the runs table, with the headline metrics as columns.
# Without this, the UI shows its pages for language models, whatever an experiment's kind.
_WORKFLOW = "workflowType=machine_learning"


def server_address() -> str:
    """Returns where browsers reach MLflow's server, or an empty string if there is no server."""
    if not remote_uri().startswith("http"):
        return ""
    return os.environ.get("BIORESTORE_MLFLOW_PAGE", remote_uri()).rstrip("/")


def runs_page(address: str, experiment: str) -> str:
    return (
        f"{address}/#/experiments/{experiment}/runs?{_WORKFLOW}&viewStateShareKey={HEADLINE_VIEW}"
    )


def run_page(address: str, experiment: str, run_id: str, artifact: str = "") -> str:
    below = f"/artifacts/{artifact}" if artifact else ""
    return f"{address}/#/experiments/{experiment}/runs/{run_id}{below}?{_WORKFLOW}"


def version_page(address: str, model: str, version: int) -> str:
    return f"{address}/#/models/{model}/versions/{version}?{_WORKFLOW}"
