"""biorestore's experiments in MLflow, one for each branch, and how their runs are listed."""

import json

from mlflow import MlflowClient
from mlflow.entities import ViewType

from pipeline.core import paths
from pipeline.metrics.results import HEADLINE, HEADLINE_METRICS
from pipeline.tracking.pages import HEADLINE_VIEW, runs_page
from pipeline.tracking.store import connected, remote_uri

_PREFIX, _DATASET = "biorestore-", "attributes.`Dataset`"


def experiment_of(client: MlflowClient, stage: str) -> str:
    """Returns the id of the experiment for a stage's branch, which it creates if need be."""
    branch = stage.partition("_")[0]
    name, tags = _PREFIX + branch, _tags(branch)
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "active":
            for key in tags.keys() - experiment.tags.keys():
                client.set_experiment_tag(experiment.experiment_id, key, tags[key])
            return str(experiment.experiment_id)
        # A deleted experiment takes no runs and keeps its name, which only a live one can change.
        client.restore_experiment(experiment.experiment_id)
        client.rename_experiment(
            experiment.experiment_id, f"{name} (deleted, {experiment.experiment_id})"
        )
        client.delete_experiment(experiment.experiment_id)
    location = (
        None if remote_uri().startswith("http") else (paths.state_folder() / "artifacts").as_uri()
    )
    return client.create_experiment(name, location, tags)


def own_experiments(client: MlflowClient) -> list[str]:
    """Returns the ids of biorestore's experiments, including the deleted ones."""
    experiments = client.search_experiments(ViewType.ALL, filter_string=f"name LIKE '{_PREFIX}%'")
    return [experiment.experiment_id for experiment in experiments]


def runs_pages(address: str) -> dict[str, str]:
    """Returns the page that lists each branch's runs, on the server at this address."""
    with connected() as client:
        return {
            branch: runs_page(address, experiment_of(client, branch)) for branch in HEADLINE_METRICS
        }


def _tags(branch: str) -> dict[str, str]:
    columns = [f"metrics.`{HEADLINE}/{name}`" for name in HEADLINE_METRICS.get(branch, ())]
    widths = {"attributes.`Run Name`": 220, **dict.fromkeys(columns, 150), _DATASET: 250}
    view = {
        "selectedColumns": [*columns, _DATASET],
        "columnOrder": [*widths],
        "columnWidths": widths,
    }
    return {
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{HEADLINE_VIEW}": json.dumps(view),
    }
