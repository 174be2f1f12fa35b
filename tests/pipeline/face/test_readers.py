import shutil
from pathlib import Path

import pytest

from pipeline.data.survey import NO_FILE, survey
from pipeline.errors import UserError
from pipeline.face.landmarks import LANDMARK_COLUMNS, landmarks_of
from pipeline.face.params import FaceAlign
from pipeline.face.readers import PHOTOGRAPHS, read_faces
from tests.files import write_images
from tests.recipes import recipe

NAMES = [f"00000{n}.jpg" for n in (1, 2, 3)]
POINTS = [69, 109, 106, 113, 77, 142, 73, 152, 108, 154]
LISTS = {
    "list_landmarks_align_celeba": (LANDMARK_COLUMNS, [POINTS] * 3),
    "list_eval_partition": (["partition"], [[0], [1], [2]]),
    "identity_CelebA": (["identity"], [[7], [8], [9]]),
}


def write_celeba(pictures="img_align_celeba", lists=".", kaggle=False, newline="\n"):
    write_images(f"set/{pictures}", *NAMES, size=(178, 218))
    Path("set", lists).mkdir(exist_ok=True)
    for name, (header, rows) in LISTS.items():
        lines = [[picture, *map(str, row)] for picture, row in zip(NAMES, rows, strict=True)]
        if kaggle:
            lines.insert(0, ["image_id", *header])
        elif len(header) > 1:
            lines[:0] = ["3"], header
        text = "\n".join(("," if kaggle else "   ").join(line) for line in lines)
        Path("set", lists, name + (".csv" if kaggle else ".txt")).write_text(text, newline=newline)


def rows():
    return survey(Path("set"), read_faces, FaceAlign.parse(recipe())).manifest.rows


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        {"lists": "Anno"},
        {"newline": "\r\n"},
        {"pictures": "img_align_celeba/img_align_celeba", "kaggle": True},
        {"pictures": "renamed"},
    ],
)
def test_celeba_in_each_of_its_forms(form, zipped):
    write_celeba(**form)
    if zipped:
        folder = Path("set", form.get("pictures", "img_align_celeba"))
        shutil.make_archive("set/pictures", "zip", folder.parent, folder.name)
        shutil.rmtree(folder)
    found = rows()
    assert [(row.person, row.split) for row in found] == [
        ("CelebA7", "train"),
        ("CelebA8", "val"),
        ("CelebA9", "test"),
    ]
    assert landmarks_of(found[0]).ravel().tolist() == POINTS


@pytest.mark.parametrize("folder", ["img_align_celeba", "renamed"])
def test_celeba_without_its_lists_is_an_error_that_names_them(folder):
    write_images(f"set/{folder}", *NAMES, size=(178, 218))
    with pytest.raises(
        UserError, match=r"list_landmarks_align_celeba\.txt and list_eval_partition"
    ):
        rows()


def test_photographs_beside_celeba_are_each_their_own_person():
    write_celeba()
    write_images("set/holiday", "000001.jpg", "beach.png")
    loose = [row for row in rows() if row.layout == PHOTOGRAPHS]
    assert len({row.person for row in loose}) == len(loose) == 2


def test_many_folders_side_by_side_are_people():
    write_images("set", *(f"lfw/name{person}/{n}.jpg" for person in range(20) for n in range(3)))
    assert len({(row.person, row.split) for row in rows()}) == 20


def test_rows_without_files_and_files_without_rows_are_listed():
    write_celeba()
    Path("set/img_align_celeba/000003.jpg").rename("set/img_align_celeba/000004.jpg")
    reasons = [row.reason for row in rows()]
    assert reasons == ["", "", NO_FILE, "no row in list_landmarks_align_celeba.txt"]


def test_columns_are_found_by_name():
    write_celeba(kaggle=True)
    lines = ["note;Partition;image_id", *(f"9;{2 - n};{name}" for n, name in enumerate(NAMES))]
    Path("set/list_eval_partition.csv").write_text("\n".join(lines))
    assert [row.split for row in rows()] == ["test", "val", "train"]


def test_a_broken_row_is_named():
    write_celeba()
    Path("set/list_eval_partition.txt").write_text("000001.jpg 0\n000002.jpg 5\n")
    with pytest.raises(UserError, match=r"list_eval_partition\.txt, line 2"):
        rows()
