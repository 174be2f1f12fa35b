import shutil
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from pipeline.core.errors import UserError
from pipeline.data.preparation import scan_source, write_prepared
from pipeline.data.scan import CONFLICT, DUPLICATE, NOT_AN_IMAGE, scan_dataset
from pipeline.data.sources import SAMPLE_MARKER, find_files
from pipeline.data.splits import split_of
from pipeline.iris.datasets.readers import read_irises
from pipeline.iris.params import IrisCropParams
from tests.files import write_images
from tests.recipes import recipe

PEOPLE = [f"person{n}/{eye}/1.png" for n in range(20) for eye in "LR"]


def params(*layers, **keys):
    return IrisCropParams.parse(recipe(*layers, {"iris_crop": {"source": "set", **keys}}))


def rows(root):
    return scan_dataset(Path(root), read_irises, params()).manifest.rows


def test_splits_have_their_stated_shares():
    chosen = params(val_fraction=0.1, test_fraction=0.3)
    counts = Counter(split_of(f"p{n}", chosen) for n in range(10_000))
    assert counts == pytest.approx({"train": 6000, "val": 1000, "test": 3000}, abs=150)


def test_a_person_keeps_one_split_when_data_is_added():
    write_images("set", *PEOPLE[:20])
    before = {(row.person, row.split) for row in rows("set")}
    write_images("set", *PEOPLE[20:])
    after = {(row.person, row.split) for row in rows("set")}
    assert len(after) == 20
    assert before < after


def test_a_zip_with_system_files_reads_as_the_clean_folder():
    write_images("set", *PEOPLE[:4])
    clean = [(row.key, row.person, row.eye, row.split) for row in rows("set")]
    write_images("set", "__MACOSX/person0/L/1.png", "person0/L/._1.png")
    Path("set/person0/Thumbs.db").write_text("litter")
    archive = shutil.make_archive("packed", "zip", base_dir="set")
    assert [(row.key, row.person, row.eye, row.split) for row in rows(archive)] == clean


def test_copies_are_kept_once_or_if_their_labels_differ_never():
    write_images("set", "a/L/1.png", "a/R/1.png", "b/L/1.png")
    shutil.copy("set/a/L/1.png", "set/a/L/2.png")
    shutil.copy("set/b/L/1.png", "set/a/R/2.png")
    Path("set/a/L/film.avi").write_text("film")
    assert {row.source: row.reason for row in rows("set") if row.reason} == {
        "a/L/2.png": DUPLICATE,
        "a/L/film.avi": NOT_AN_IMAGE,
        "a/R/2.png": CONFLICT,
        "b/L/1.png": CONFLICT,
    }


@pytest.mark.parametrize("profile", ["gpu", "paper"])
def test_long_recipes_refuse_the_sample_data(profile):
    write_images("set", *PEOPLE)
    Path("set", SAMPLE_MARKER).touch()
    with pytest.raises(UserError, match="built-in sample data"):
        scan_source(read_irises, params(profile))
    assert scan_source(read_irises, params(profile, allow_sample=True)).is_sample


def test_real_people_beside_the_sample_data_make_it_real():
    write_images("set/synthetic", *PEOPLE)
    Path("set/synthetic", SAMPLE_MARKER).touch()
    assert scan_source(read_irises, params()).is_sample
    write_images("set/real", "ann/L/1.png")
    assert not scan_source(read_irises, params()).is_sample


def test_images_that_cannot_be_read_count_as_lost():
    write_images("set", *PEOPLE)
    for n in range(30):
        Path(f"set/{n}.HEIC").write_text(str(n))
    with pytest.raises(UserError, match=r"30 of the 70 images.*convert"):
        scan_source(read_irises, params())


def test_unusable_data_stops_the_run_and_says_why():
    write_images("set", *PEOPLE[:2])
    with pytest.raises(UserError, match="No one in set falls in"):
        scan_source(read_irises, params())
    Path("set", PEOPLE[0]).write_text("broken")
    with pytest.raises(UserError, match=r"1 of the 2 images .*not a readable image"):
        scan_source(read_irises, params())


def test_preparing_ends_once_too_many_are_lost_and_leaves_no_manifest():
    write_images("set", *PEOPLE)
    scan, tried = scan_source(read_irises, params()), []

    def finding_nothing(entry):
        tried.append(entry)
        return entry.row.rejected("no iris found"), {}

    with pytest.raises(UserError, match=r"At least 13 of the 40 .*no iris found"):
        write_prepared(Path("out"), scan, finding_nothing, "Locating", params())
    assert len(tried) < 20
    assert not Path("out/manifest.parquet").exists()


def test_a_zip_packed_with_backslashes_has_folders():
    with zipfile.ZipFile("set.zip", "w") as archive:
        for name in ("ann\\", "ann\\1.jpg", "ann\\Thumbs.db"):
            archive.writestr(name, name)
    (file,) = find_files(Path("set.zip"))
    assert (file.name, file.full_path.parent.name) == ("set.zip/ann/1.jpg", "ann")
    assert file.read() == b"ann\\1.jpg"
