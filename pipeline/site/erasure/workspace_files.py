"""Finds what a workspace's own folders hold of a person, outside DVC's cache."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.journal import Journal
from pipeline.data.manifest import FILE_NAME, Manifest
from pipeline.data.sources import SourceFile, find_files
from pipeline.site.captures import STAGING
from pipeline.site.erasure.base_data import pointer_hash
from pipeline.site.erasure.originals import RemovalStep, is_workspace_copy, removal_steps
from pipeline.site.erasure.traces import contains_person, is_checkpoint_of
from pipeline.site.ledger import Tombstone
from pipeline.tracking.erasure import PAGE, may_show_images_from, without_pictures

_PREPARED = paths.IRIS_CROPS, paths.CAPTURE_CROPS, paths.ALIGNED_FACES, paths.FACE_PRIORS
# What a command that was killed leaves behind, with images under no name.
_SCRATCH = paths.MATCHING, paths.DRY_RUN, paths.SEARCHING, paths.RAW / ".partial"
_EXPERIMENTS = Path(".dvc/tmp/exps")  # The copies in which `dvc exp run --temp` and --queue work.


def workspace_steps(
    tombstone: Tombstone, workspace: Path, their_files: Sequence[SourceFile] = ()
) -> Iterator[RemovalStep]:
    """Yields the steps that erase a person there. `their_files` are already known to be theirs."""
    yield from removal_steps([*their_files, *_originals(tombstone, workspace)], workspace)
    yield from _derived_file_steps(tombstone, workspace)
    for pattern in ("*/dvc.yaml", "standalone/*/dvc.yaml"):
        for graph in (workspace / _EXPERIMENTS).glob(pattern):
            yield from workspace_steps(tombstone, graph.parent)


def scratch_steps(workspace: Path) -> Iterator[RemovalStep]:
    """Yields the steps that remove what killed commands left behind, whoever is in it."""
    for folder in (workspace / scratch for scratch in _SCRATCH):
        if any(folder.glob("*")):
            yield partial(shutil.rmtree, folder, ignore_errors=True)


def _originals(tombstone: Tombstone, workspace: Path) -> list[SourceFile]:
    """Finds the person's images by content. Base data is read only if its version holds them."""
    folders = [workspace / paths.CAPTURES]
    for pointer in (workspace / paths.RAW).glob("*.dvc"):
        if pointer_hash(pointer.read_text()) in tombstone.folders:
            folders.append(pointer.with_suffix(""))
    files = [file for folder in filter(Path.is_dir, folders) for file in find_files(folder)]
    return [
        file
        for file in files
        if file.sha256() in tombstone.images and is_workspace_copy(file, workspace)
    ]


def _derived_file_steps(tombstone: Tombstone, workspace: Path) -> Iterator[RemovalStep]:
    """Yields the steps that remove their shards, staged captures, pictures and checkpoints."""
    state = workspace / paths.STATE
    for folder in _PREPARED:
        yield from (path.unlink for path in _shards(tombstone, workspace / folder))
    for path in (workspace / STAGING).glob("*"):
        if path.name in tombstone.images:
            yield path.unlink
    for root in (workspace, *state.glob("unpublished/*"), *state.glob("tmp*")):
        yield from _picture_steps(tombstone, root)
    for run in (*state.glob("checkpoints/*/*"), *state.glob("study/checkpoints/*/*")):
        files = (*run.glob("journal/run.json"), *run.glob("*.pt*"))
        if any(is_checkpoint_of(tombstone, file.read_bytes()) for file in files):
            yield partial(shutil.rmtree, run)


def _shards(tombstone: Tombstone, folder: Path) -> list[Path]:
    if not (folder / FILE_NAME).exists():  # Its stage was interrupted.
        return [
            path for path in folder.glob("*.tar") if contains_person(tombstone, path.read_bytes())
        ]
    names = {row.shard for row in Manifest.read(folder).kept() if row.sha256 in tombstone.images}
    return [path for path in folder.glob("*.tar") if path.name in names]


def _picture_steps(tombstone: Tombstone, root: Path) -> Iterator[RemovalStep]:
    for folder in (root / paths.RUNS).glob("*"):
        run = (journal := Journal(folder)).run()
        if not (run and may_show_images_from(run.provenance.data_hashes, tombstone.folders)):
            continue
        yield from (picture.unlink for picture in journal.pictures())
        for page in (root / run.report).glob(PAGE) if run.report else ():
            if (stripped := without_pictures(page.read_bytes())) != page.read_bytes():
                yield partial(atomic.write, page, stripped)
