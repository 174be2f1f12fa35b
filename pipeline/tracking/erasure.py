"""What `forget` does in MLflow. It finds runs by their tags, which hold their inputs' hashes."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from pipeline.core import paths
from pipeline.tracking.experiments import own_experiments
from pipeline.tracking.model_status import FORGOTTEN, record_status
from pipeline.tracking.registry import status_of, versions_of
from pipeline.tracking.runs import HASH_OF
from pipeline.tracking.store import artifacts_of, connected, stores_in_use, tracking_uri

PAGE = "index.html"
_PICTURES, _REPORT = "pictures", "report"
# Pictures and reports show images from these folders, and never a site's captures.
_PICTURED_FOLDERS = paths.IRIS_CROPS, paths.ALIGNED_FACES, paths.FACE_PRIORS
_GALLERY = re.compile(rb'<table class="gallery">.*?</table>', re.DOTALL)


@dataclass(frozen=True, order=True)
class Version:
    model: str
    number: int
    is_champion: bool

    def __str__(self) -> str:
        return f"{self.model} {self.number}{', the champion' * self.is_champion}"


def versions_made_from(hashes: Collection[str], uri: str = "") -> list[Version]:
    if not hashes:
        return []
    with connected(uri) as client:
        run_ids = {
            run.info.run_id
            for run in _all_runs(client)
            if any(digest in hashes for digest in _input_hashes(run).values())
        }
        return sorted(
            Version(model.name, int(version.version), champion == int(version.version))
            for model in client.search_registered_models(max_results=1000)
            for champion in [
                int(client.get_registered_model(model.name).aliases.get("champion", 0))
            ]
            for version in versions_of(client, model.name)
            if version.run_id in run_ids
        )


def mark_versions(trained_on: Collection[str], uri: str = "") -> list[Version]:
    """Tags as forgotten the versions that trained on any of these hashes, and returns them."""
    versions = versions_made_from(trained_on, uri)
    for version in versions:
        with connected(uri) as client:
            registered = client.get_model_version(version.model, str(version.number))
            client.set_model_version_tag(
                registered.name, str(registered.version), "forgotten", FORGOTTEN
            )
            record_status(
                replace(status_of(client, registered), gate="", reason="", forgotten=True)
            )
    return versions


def pictures_in_mlflow(folders: Collection[str]) -> Iterator[tuple[str, list[Callable[[], None]]]]:
    """Yields each store's name, and the steps that remove its pictures of these folders."""
    for uri in stores_in_use() if folders else ():
        steps: list[Callable[[], None]] = []
        with connected(uri) as client:
            for run in (
                run
                for run in _all_runs(client)
                if may_show_images_from(_input_hashes(run), folders)
            ):
                local = artifacts_of(run.info.run_id)
                location = local.resolve().as_uri() if local.exists() else run.info.artifact_uri
                artifacts = get_artifact_repository(location, uri)
                for picture in artifacts.list_artifacts(_PICTURES):
                    steps.append(partial(_delete, uri, artifacts, picture.path))
                if (page := _read_page(artifacts)) != (cleaned := without_pictures(page)):
                    steps.append(partial(_replace_page, uri, artifacts, cleaned))
        yield "MLflow" if uri == tracking_uri() else "this workspace's own MLflow store", steps


def may_show_images_from(inputs: Mapping[str, str], folders: Collection[str]) -> bool:
    """Returns whether a run's pictures may show images from the folders with these hashes.

    `inputs` has DVC's hash of each of the run's inputs, by path.
    """
    return any(inputs.get(source.as_posix()) in folders for source in _PICTURED_FOLDERS)


def without_pictures(page: bytes) -> bytes:
    return _GALLERY.sub(b"<p>The pictures were removed when a person was forgotten.</p>", page)


def _all_runs(client: MlflowClient) -> Iterator[Run]:
    """Includes the runs that were deleted in MLflow's UI, because they keep their files."""
    search = partial(client.search_runs, own_experiments(client), "", ViewType.ALL)
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


def _input_hashes(run: Run) -> dict[str, str]:
    tags = run.data.tags.items()
    return {tag.removeprefix(HASH_OF): digest for tag, digest in tags if tag.startswith(HASH_OF)}


def _read_page(artifacts: ArtifactRepository) -> bytes:
    if not any(item.path == f"{_REPORT}/{PAGE}" for item in artifacts.list_artifacts(_REPORT)):
        return b""
    with TemporaryDirectory() as folder:
        return Path(artifacts.download_artifacts(f"{_REPORT}/{PAGE}", folder)).read_bytes()


def _delete(uri: str, artifacts: ArtifactRepository, path: str) -> None:
    with connected(uri):
        artifacts.delete_artifacts(path)


def _replace_page(uri: str, artifacts: ArtifactRepository, page: bytes) -> None:
    with connected(uri), TemporaryDirectory() as folder:
        Path(folder, PAGE).write_bytes(page)
        artifacts.log_artifact(str(Path(folder, PAGE)), _REPORT)
