import os
from itertools import islice
from pathlib import Path

import pytest

from pipeline.core.folders import walk
from pipeline.workspace.storage import FolderStore
from tests.files import write_images


def keys(root="set"):
    """Cut short, so that a walk without end fails the test and doesn't hang it."""
    return sorted(item.key for item in islice(FolderStore(Path(root)).list(), 20))


def test_links_that_lead_back_or_above_add_nothing():
    write_images(".", "set/ann/L/1.png", "neighbour/2.png")
    for link, target in {"latest": ".", "ann/up": "..", "out": "..", "self": "self"}.items():
        Path("set", link).symlink_to(target)
    assert keys() == ["ann/L/1.png"]


def test_a_folder_that_many_paths_lead_to_is_listed_once():
    write_images("30", "1.png")
    for level in range(30):
        Path(str(level)).mkdir()
        for name in "ab":
            Path(str(level), name).symlink_to(f"../{level + 1}")
    assert keys("0") == ["a/" * 30 + "1.png"]


@pytest.mark.parametrize("with_system_files", [False, True])
def test_a_folder_goes_by_its_own_name_unless_that_is_hidden_or_outside(with_system_files):
    write_images(".", "set/zoe/1.png", "set/.store/2.png", "elsewhere/3.png")
    for link, target in {"alias": "zoe", "bo": ".store", "cy": "../elsewhere"}.items():
        Path("set", link).symlink_to(target)
    listings = {
        folder.parts: folder.files
        for folder in walk(Path("set"), with_system_files=with_system_files)
    }
    assert listings == {(): [], ("zoe",): ["1.png"], ("bo",): ["2.png"], ("cy",): ["3.png"]}


def test_a_store_lists_hidden_files_but_no_pipe_or_dead_link():
    write_images("set", ".dvc/cache/1.png")
    os.mkfifo("set/pipe.png")
    Path("set/gone.png").symlink_to("nowhere")
    assert keys() == [".dvc/cache/1.png"]
    assert [item.key for item in FolderStore(Path("set")).list(".dvc/")] == [".dvc/cache/1.png"]
