from pathlib import Path

import pytest

from biorestore import atomic


def test_a_file_changes_only_when_the_block_ends():
    path = Path("new/folder/a.png")
    atomic.write(path, b"old")
    with atomic.writing(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(failure):
    path = Path("folder/a.png")
    atomic.write(path, b"old")
    with pytest.raises(failure), atomic.writing(path) as file:
        file.write(b"half")
        raise failure
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a" * 251 + ".png", "v1." + "a" * 252], ids=["stem", "suffix"])
def test_a_name_of_255_bytes_can_be_written(name):
    atomic.write(Path(name), b"data")
    assert Path(name).read_bytes() == b"data"
