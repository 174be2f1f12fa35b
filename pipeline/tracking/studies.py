"""A study in MLflow: one run that holds its table, with its experiments' runs below it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from mlflow.exceptions import MlflowException

from pipeline.core.errors import TransientError
from pipeline.core.journal import Run
from pipeline.tracking.experiments import experiment_of
from pipeline.tracking.runs import FINGERPRINT, sync
from pipeline.tracking.store import open_client, tracking_uri

_PARENT = "mlflow.parentRunId"


def publish_study(name: str, members: Sequence[tuple[Run, str]], folder: Path) -> None:
    """Groups a study's runs, which `members` pairs with the labels of their rows.

    A run that the study reused from elsewhere is tagged, but not moved below the study's run.
    """
    list(sync())
    fingerprints = sorted(run.fingerprint for run, _ in members)
    fingerprint = hashlib.sha256(" ".join([name, *fingerprints]).encode()).hexdigest()[:32]
    tags = {FINGERPRINT: fingerprint, "study": name}
    try:
        client = open_client(tracking_uri())
        experiment = experiment_of(client, members[0][0].stage)
        (parent, *_) = client.search_runs(
            [experiment], f"tags.{FINGERPRINT} = '{fingerprint}'"
        ) or [client.create_run(experiment, None, tags, f"study {fingerprint[:6]} · {name}")]
        client.log_artifacts(parent.info.run_id, str(folder), "report")
        for run, label in members:
            for mlflow_run in client.search_runs(
                [experiment], f"tags.{FINGERPRINT} = '{run.fingerprint}'"
            ):
                client.set_tag(mlflow_run.info.run_id, f"row in {name}", label)
                if run.provenance.study == name:
                    client.set_tag(mlflow_run.info.run_id, _PARENT, parent.info.run_id)
        client.set_terminated(parent.info.run_id)
    except MlflowException as error:
        raise TransientError(f"MLflow didn't answer ({error.error_code}).") from error
