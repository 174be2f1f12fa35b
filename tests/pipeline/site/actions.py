"""What a site's tests do in the current workspace, and how they read the outcome."""

from datetime import date, timedelta
from pathlib import Path

import pytest

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.manifest import Manifest
from pipeline.iris.params import IrisCropParams
from pipeline.site.erasure.forget import forget
from pipeline.site.ingest.run import ingest
from pipeline.workspace.params_file import RetrainParams
from pipeline.workspace.storage import FolderStore
from tests.recipes import TINY, recipe


def run_ingest(files=(), day=0, inbox=None, **sections):
    """Uploads the files and ingests the inbox. `sections` change the tiny recipe."""
    inbox, values = inbox or FolderStore(Path("inbox")), recipe(TINY, sections)
    for key, data in dict(files).items():
        inbox.write(key, data)
    today = date(2030, 1, 1) + timedelta(day)
    return ingest(inbox, IrisCropParams.parse(values), RetrainParams.parse(values), today)


def run_forget(person, yes=True):
    return "\n".join(forget(person, yes))


def run_incomplete_forget(person):
    """Returns the lines of a `forget` that must end by saying that the person remains somewhere."""
    lines = []
    with pytest.raises(UserError, match="not erased everywhere"):
        lines.extend(forget(person, yes=True))
    return lines


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def statuses(result):
    return {capture.name: capture.status for capture in result.judged}


def labels_in_use():
    return sorted((row.person, row.eye) for row in Manifest.read(paths.CAPTURES).rows)
