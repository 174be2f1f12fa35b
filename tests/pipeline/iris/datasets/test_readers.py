import shutil
from pathlib import Path

import pytest

from pipeline.core.errors import UserError
from pipeline.data.preparation import scan_source
from pipeline.data.scan import NO_FILE, NOT_A_PHOTOGRAPH, scan_dataset
from pipeline.data.splits import SPLITS, split_of
from pipeline.iris.datasets.readers import UNLABELLED, read_irises
from pipeline.iris.params import IrisCropParams
from tests.files import write_images
from tests.recipes import recipe

LAYOUTS = {
    "Lamp/001/L/S2001L01.jpg": ("S2001", "L"),
    "Thousand/Thousand/001/R/S5001R00.jpg": ("S5001", "R"),
    "Interval/001/L/S1001L01.jpg": ("S1001", "L"),
    "Twins/00/1L/S3001L02.jpg": ("S3001-1", "L"),
    "Twins/00/2L/S3001L02.jpg": ("S3001-2", "L"),
    "IITD/001/06_R.bmp": ("IITD001", "R"),
    "site/Zoë Li/left/first one.PNG": ("Zoë Li", "L"),
}
CSV = "file,person,eye\nin/a.png,Zoë,L\nin/b.png,007,R\n"


def labels():
    rows = scan_dataset(Path("set"), read_irises, IrisCropParams.parse(recipe())).manifest.rows
    return {row.source: row.reason or (row.person, row.eye) for row in rows}


def labels_under(csv, encoding="utf-8"):
    write_images("set", "in/a.png", "in/b.png")
    Path("set/labels.csv").write_text(csv, encoding, newline="")
    return labels()


def test_every_layout_side_by_side():
    others = {"IITD/Normalized_Images/001_1.bmp": NOT_A_PHOTOGRAPH, "stray.png": UNLABELLED}
    write_images("set", *LAYOUTS, *others)
    Path("set/Thousand/index.csv").write_text(",Label,ImagePath\n0,001-R,S5001R00.jpg\n")
    assert labels() == LAYOUTS | others


@pytest.mark.parametrize(
    "csv",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";"),
        CSV.replace("ë", "e\u0308"),
        CSV.replace("/", "\\"),
        'Site\n\nEye, Person, Camera, File\nleft, "Zoë", 1, IN/A.PNG\n,,,\nr, 007, 2, ./in/b.png',
    ],
)
def test_a_csv_as_people_save_it(csv):
    assert labels_under(csv) == {"in/a.png": ("Zoë", "L"), "in/b.png": ("007", "R")}


def test_one_name_in_two_sets_is_an_error_unless_one_is_a_copy():
    write_images("set", "north/001/L/1.png")
    shutil.copytree("set/north", "set/south")
    assert labels()["north/001/L/1.png"] == ("001", "L")
    write_images("set", "south/001/L/2.png")
    with pytest.raises(UserError, match="'001' of north/001 and '001' of south/001"):
        labels()


def test_rows_without_files_and_files_without_rows_are_listed():
    by_file = labels_under(CSV.replace("b.png", "c.png"))
    assert (by_file["in/b.png"], by_file["in/c.png"]) == (UNLABELLED, NO_FILE)


@pytest.mark.parametrize(
    ("csv", "encoding", "message"),
    [
        (CSV, "cp1252", "save it as UTF-8"),
        (CSV + "in/a.png,Bo,L\n", "utf-8", "line 4: in/a.png is already listed"),
        (CSV.replace("007", "ZOË"), "utf-8", "may be one person or two"),
        (CSV.replace(",R", ",both"), "utf-8", "line 3: the eye is 'both'"),
        (CSV.replace("person", "who"), "utf-8", "give labels.csv a header"),
        (CSV.replace("in/", "out/"), "utf-8", "No file that the CSV lists exists"),
    ],
)
def test_an_unclear_csv_is_an_error_that_names_the_cause(csv, encoding, message):
    with pytest.raises(UserError, match=message):
        labels_under(csv, encoding)


def test_two_spellings_in_two_layouts_are_one_person_in_one_split():
    names = [f"eve{n}" for n in range(12)]
    write_images("set", *(f"{name}/L/1.png" for name in names), *(f"{n}.png" for n in names))
    lines = (f"{name}.png,{name.upper()},R" for name in names)
    Path("set/labels.csv").write_text("\n".join(["file,person,eye", *lines]))
    params = IrisCropParams.parse(recipe())
    rows = scan_dataset(Path("set"), read_irises, params).manifest.kept()
    assert (len(rows), len({(row.person, row.split) for row in rows})) == (24, 12)
    for row in rows:  # No one who may have trained becomes a test person.
        splits = (split_of(name, params) for name in (row.person.lower(), row.person.upper()))
        assert row.split == min(splits, key=SPLITS.index)


def test_casias_distance_and_synthetic_sets_are_no_loss():
    write_images("set", *(f"Distance/00{n}/S400{n}D00.jpg" for n in range(9)))
    write_images("set", *(f"Syn/00{n}/S600{n}S00.jpg" for n in range(9)))
    params = IrisCropParams.parse(recipe({"iris_crop": {"source": "set", "max_rejected": 0.0}}))
    with pytest.raises(UserError, match="CASIA-Iris-Distance or -Syn"):
        scan_source(read_irises, params)
    write_images("set", *(f"Lamp/0{n}/L/S20{n}L01.jpg" for n in range(10, 40)))
    manifest = scan_source(read_irises, params).manifest
    assert (len(manifest.kept()), len(manifest.left_out())) == (30, 18)
