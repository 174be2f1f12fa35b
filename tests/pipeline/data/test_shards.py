from pathlib import Path

import numpy as np
import pytest
import webdataset

from biorestore.images.pixels import from_png, to_png
from pipeline.core.errors import UserError
from pipeline.data import manifest, shards
from pipeline.data.manifest import Manifest, ManifestRow
from pipeline.data.shards import Shards, write_shards


def write(folder):
    samples = [
        (
            ManifestRow(
                f"{n}.png", key=f"k{n}", split="train" if n < 5 else "val", quality={"radius": n}
            ),
            {"png": to_png(np.full((4, 4), n, np.uint8))},
        )
        for n in range(7)
    ]
    samples.insert(2, (ManifestRow("bad.png", reason="blurred"), {}))
    written = write_shards(Path(folder), samples, is_sample=False)
    written.write(Path(folder))
    return written


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SAMPLES_PER_SHARD", 3)


def test_the_manifest_reads_back_with_a_row_for_every_file():
    written = write("a")
    assert Manifest.read(Path("a")) == written
    assert (len(written.kept()), written.reasons()) == (7, [("blurred", 1)])
    assert sorted(written.shards) == ["train-00000.tar", "train-00001.tar", "val-00000.tar"]


def test_shards_read_the_same_by_index_and_with_webdataset():
    write("a")
    train = Shards(Path("a"), "train")
    by_index = {row.key: int(train.image(index)[0, 0]) for index, row in enumerate(train.rows)}
    stock = webdataset.WebDataset("a/train-{00000..00001}.tar", shardshuffle=False)
    assert by_index == {sample["__key__"]: int(from_png(sample["png"])[0, 0]) for sample in stock}
    assert by_index == {f"k{n}": n for n in range(5)}


def test_two_runs_write_the_same_bytes():
    write("a"), write("b")
    for file in Path("a").iterdir():
        assert file.read_bytes() == Path("b", file.name).read_bytes()


def test_batches_hold_each_sample_once():
    write("a")
    assert [list(batch) for batch in Shards(Path("a"), "train").batches(2)] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("name", ["val-00000.tar", "manifest.parquet"])
@pytest.mark.parametrize("corrupt", [lambda data: data[:2048], lambda data: data[:-1] + b"!"])
def test_a_truncated_or_altered_file_is_an_error(name, corrupt):
    write("a")
    Path("a", name).write_bytes(corrupt(Path("a", name).read_bytes()))
    with pytest.raises(UserError, match=f"{name} is missing or .*dvc checkout"):
        Shards(Path("a"), "val")


def test_a_later_format_is_an_error(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(manifest, "FORMAT_VERSION", manifest.FORMAT_VERSION + 1)
        write("a")
    with pytest.raises(UserError, match="later biorestore"):
        Manifest.read(Path("a"))
