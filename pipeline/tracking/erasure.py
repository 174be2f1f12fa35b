"""What `forget` does in MLflow. A run's tags have DVC's hash of each of its inputs."""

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
from pipeline.tracking.model_status import FORGOTTEN, record_status
from pipeline.tracking.registry import status_of, versions_of
from pipeline.tracking.runs import HASH_OF, own_experiments
from pipeline.tracking.store import artifacts_of, connected, stores_in_use, tracking_uri

_PICTURES, _REPORT = "pictures", "report"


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
        made = {
            run.info.run_id
            for run in _runs(client)
            if any(digest in hashes for digest in _inputs(run).values())
        }
        return sorted(
            Version(model.name, int(version.version), champion == int(version.version))
            for model in client.search_registered_models(max_results=1000)
            for champion in [
                int(client.get_registered_model(model.name).aliases.get("champion", 0))
            ]
            for version in versions_of(client, model.name)
            if version.run_id in made
        )


def mark_versions(trained_on: Collection[str], uri: str = "") -> list[Version]:
    """Tags those that trained on any of this data, and returns them."""
    versions = versions_made_from(trained_on, uri)
    for version in versions:
        with connected(uri) as client:
            found = client.get_model_version(version.model, str(version.number))
            client.set_model_version_tag(found.name, str(found.version), "forgotten", FORGOTTEN)
            record_status(replace(status_of(client, found), gate="", reason="", forgotten=True))
    return versions


def pictures_in_mlflow(folders: Collection[str]) -> Iterator[tuple[str, list[Callable[[], None]]]]:
    """For each store, its name and the steps that remove what was pictured of these folders."""
    for uri in stores_in_use() if folders else ():
        steps: list[Callable[[], None]] = []
        with connected(uri) as client:
            for run in (run for run in _runs(client) if may_show(_inputs(run), folders)):
                here = artifacts_of(run.info.run_id)
                place = here.resolve().as_uri() if here.exists() else run.info.artifact_uri
                files = get_artifact_repository(place, uri)
                for picture in files.list_artifacts(_PICTURES):
                    steps.append(partial(_delete, uri, files, picture.path))
                if (page := _page(files)) != (plain := without_pictures(page)):
                    steps.append(partial(_replace_page, uri, files, plain))
        yield "MLflow" if uri == tracking_uri() else "this workspace's own MLflow store", steps


def _runs(client: MlflowClient) -> Iterator[Run]:
    """A run that was deleted in MLflow's pages still has its files."""
    search = partial(client.search_runs, own_experiments(client), "", ViewType.ALL)
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


def _inputs(run: Run) -> dict[str, str]:
    tags = run.data.tags.items()
    return {tag.removeprefix(HASH_OF): digest for tag, digest in tags if tag.startswith(HASH_OF)}


def _page(files: ArtifactRepository) -> bytes:
    if not any(item.path == f"{_REPORT}/{PAGE}" for item in files.list_artifacts(_REPORT)):
        return b""
    with TemporaryDirectory() as folder:
        return Path(files.download_artifacts(f"{_REPORT}/{PAGE}", folder)).read_bytes()


def _delete(uri: str, files: ArtifactRepository, path: str) -> None:
    with connected(uri):
        files.delete_artifacts(path)


def _replace_page(uri: str, files: ArtifactRepository, page: bytes) -> None:
    with connected(uri), TemporaryDirectory() as folder:
        Path(folder, PAGE).write_bytes(page)
        files.log_artifact(str(Path(folder, PAGE)), _REPORT)


PAGE = "index.html"
_SOURCES = paths.IRIS_CROPS, paths.ALIGNED_FACES, paths.FACE_PRIORS  # Never a site's captures.
_GALLERY = re.compile(rb'<table class="gallery">.*?</table>', re.DOTALL)


def may_show(inputs: Mapping[str, str], folders: Collection[str]) -> bool:
    """Whether a run with these inputs, which are DVC's hashes by path, drew on those folders."""
    return any(inputs.get(source.as_posix()) in folders for source in _SOURCES)


def without_pictures(page: bytes) -> bytes:
    return _GALLERY.sub(b"<p>The pictures were removed when a person was forgotten.</p>", page)
