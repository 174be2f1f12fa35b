"""What `add` and `inspect` make of links, pipes, huge files and restored images."""

import json
import os
from pathlib import Path

import pytest

from pipeline.workspace.initialization import create_workspace
from tests.files import write_images, write_restored, zipped


@pytest.fixture(autouse=True)
def _workspace():
    create_workspace(Path())
    write_images(".set", "set/ann/L/1.png")


def test_a_folder_is_copied_once_however_it_is_linked(biorestore):
    for link, target in {"latest": ".", "ann/up": "..", "alias": "ann"}.items():
        Path(".set/set", link).symlink_to(target)
    write_restored(".set/set/ann/L/unchanged.png", synthesised=False)
    biorestore("add", "iris", ".set/set")
    copies = sorted(path.name for path in Path("data/raw/iris").rglob("*"))
    assert copies == ["1.png", "L", "ann", "set", "unchanged.png"]


def huge(path):
    with path.open("wb") as file:
        file.truncate(2**30 + 1)


def restored_in_a_zip(path):
    write_restored("restored.png")
    path.write_bytes(zipped({"bo/L/2.png": Path("restored.png").read_bytes()}))


@pytest.mark.parametrize("branch", ["iris", "face"])
@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("2.png", os.mkfifo, "Not a regular file"),
        ("2.png", lambda path: path.symlink_to("nowhere"), "No such file"),
        ("2.png", huge, "larger than 1024 MiB"),
        ("2.png", write_restored, "restored by biorestore"),
        ("2.zip", restored_in_a_zip, "restored by biorestore"),
    ],
)
def test_add_refuses_before_it_copies_what_inspect_leaves_out(
    biorestore, branch, name, make, words
):
    make(Path(".set/set/ann/L", name))
    Path(".set/set/PERSON_PER_FOLDER.txt").touch()
    summary = json.loads(biorestore("inspect", branch, ".set/set", "--json"))
    (left_out,) = summary["left_out"]
    assert summary["images"] == 1 and words in left_out["reason"]
    message = biorestore("add", branch, ".set/set", fails=True)
    assert name in message and words in message
    assert not list(Path("data").glob("raw/*"))

    os.renames(".set", f"data/raw/{branch}")
    assert words in biorestore("add", branch, f"data/raw/{branch}/set", fails=True)
