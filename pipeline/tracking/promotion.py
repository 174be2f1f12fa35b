"""The `champion` alias of `gformer`, and the gate's decisions on its versions."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pipeline import paths
from pipeline.errors import PassingError
from pipeline.tracking.store import open_client, tracking_uri

MODEL, ALIAS = "gformer", "champion"
FORGOTTEN = "it trained on a person who has since been forgotten"
# On the registered model: the champion that the gate last saw or chose, and the one it replaced.
_LAST_SEEN, _REPLACED = "gate.last_champion", "gate.replaced"


@contextmanager
def _registry() -> Iterator[MlflowClient]:
    try:
        yield open_client(tracking_uri())
    except MlflowException as error:
        raise PassingError(
            f"MLflow's registry didn't answer ({error.error_code}): check MLFLOW_TRACKING_URI."
        ) from error


def version_of(fingerprint: str) -> int:
    with _registry() as client:
        found = client.search_model_versions(
            f"name = '{MODEL}' and tags.fingerprint = '{fingerprint}'"
        )
    if not found:
        raise PassingError("The new model isn't in MLflow's registry: run `biorestore sync`.")
    return min(int(version.version) for version in found)


def champion() -> int:
    """Its version, or 0."""
    with _registry() as client:
        found = client.search_registered_models(f"name = '{MODEL}'")
        return int(client.get_registered_model(MODEL).aliases.get(ALIAS, 0)) if found else 0


def is_held() -> bool:
    """Whether a person has moved the alias back or removed it, and not yet called `release`."""
    with _registry() as client:
        tags, present = client.get_registered_model(MODEL).tags, champion()
        last_seen = int(tags.get(_LAST_SEEN, 0))
        if present != last_seen and (present < last_seen or str(present) == tags.get(_REPLACED)):
            return True
        client.set_registered_model_tag(MODEL, _LAST_SEEN, present)
    return False


def tags_of(version: int) -> dict[str, str]:
    with _registry() as client:
        return dict(client.get_model_version(MODEL, str(version)).tags)


def release() -> None:
    with _registry() as client:
        if client.search_registered_models(f"name = '{MODEL}'"):
            client.set_registered_model_tag(MODEL, _LAST_SEEN, champion())


def promote(version: int, replacing: int) -> None:
    if champion() != replacing:
        raise PassingError("The champion changed while the gate ran: run it again.")
    with _registry() as client:
        client.set_registered_model_tag(MODEL, _REPLACED, replacing)
        client.set_registered_model_alias(MODEL, ALIAS, str(version))
    finish_promotion(version)


def finish_promotion(version: int) -> None:
    with _registry() as client:
        client.set_registered_model_tag(MODEL, _LAST_SEEN, version)
        client.set_model_version_tag(MODEL, str(version), "gate", "promoted")


def record(
    version: int, decision: str, reason: str, against: int, figures: Mapping[str, float]
) -> None:
    tags = {
        "gate.against": f"version {against}" if against else "no restoration",
        "gate.figures": json.dumps({name: float(f"{x:.4g}") for name, x in figures.items()}),
        "gate.reason": reason,
        "gate": decision,
    }
    with _registry() as client:
        for name, value in tags.items():
            client.set_model_version_tag(MODEL, str(version), name, value)


def captures_of_versions() -> dict[int, str]:
    """DVC's hash of the prepared captures that each was made from."""
    name, hashes, token = f"hash of {paths.CAPTURE_CROPS.as_posix()}", {}, None
    with _registry() as client:
        while True:
            page = client.search_model_versions(f"name = '{MODEL}'", 1000, page_token=token)
            for version in page:
                try:
                    tags = client.get_run(version.run_id).data.tags if version.run_id else {}
                except MlflowException as error:
                    if error.error_code != "RESOURCE_DOES_NOT_EXIST":  # Its run was purged.
                        raise
                    tags = {}
                hashes[int(version.version)] = tags.get(name, "")
            if not (token := page.token):
                return hashes


def mark_forgotten(trained_on: Collection[str]) -> set[int]:
    """Tags the versions that trained on any of these sets of captures, and returns them."""
    versions = captures_of_versions() if trained_on else {}
    marked = {version for version, captures in versions.items() if captures in trained_on}
    with _registry() as client:
        for version in marked:
            client.set_model_version_tag(MODEL, str(version), "forgotten", FORGOTTEN)
    return marked
