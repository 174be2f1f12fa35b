import shutil
from pathlib import Path

import pytest

from pipeline.core.errors import UserError
from pipeline.data.scan import NO_FILE, scan_dataset
from pipeline.data.splits import split_of
from pipeline.face.datasets.celeba import PHOTOGRAPHS
from pipeline.face.datasets.landmarks import LANDMARK_COLUMNS, landmarks_of
from pipeline.face.datasets.readers import read_faces
from pipeline.face.params import FaceAlignParams
from tests.files import write_images
from tests.recipes import recipe

NAMES = [f"00000{n}.jpg" for n in (1, 2, 3)]
POINTS = [69, 109, 106, 113, 77, 142, 73, 152, 108, 154]
LISTS = {
    "list_landmarks_align_celeba": (LANDMARK_COLUMNS, [POINTS] * 3),
    "list_eval_partition": (["partition"], [[0], [1], [2]]),
    "identity_CelebA": (["identity"], [[7], [8], [9]]),
}


def write_celeba(images="img_align_celeba", lists=".", kaggle=False, newline="\n"):
    write_images(f"set/{images}", *NAMES, size=(178, 218))
    Path("set", lists).mkdir(exist_ok=True)
    for name, (header, rows) in LISTS.items():
        lines = [[image, *map(str, row)] for image, row in zip(NAMES, rows, strict=True)]
        if kaggle:
            lines.insert(0, ["image_id", *header])
        elif len(header) > 1:
            lines[:0] = ["3"], header
        text = "\n".join(("," if kaggle else "   ").join(line) for line in lines)
        Path("set", lists, name + (".csv" if kaggle else ".txt")).write_text(text, newline=newline)


def rows():
    return scan_dataset(Path("set"), read_faces, FaceAlignParams.parse(recipe())).manifest.rows


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        {"lists": "Anno"},
        {"newline": "\r\n"},
        {"images": "img_align_celeba/img_align_celeba", "kaggle": True},
        {"images": "renamed"},
    ],
)
def test_celeba_in_each_of_its_forms(form, zipped):
    write_celeba(**form)
    if zipped:
        folder = Path("set", form.get("images", "img_align_celeba"))
        shutil.make_archive("set/images", "zip", folder.parent, folder.name)
        shutil.rmtree(folder)
    scanned = rows()
    assert [(row.person, row.split) for row in scanned] == [
        ("CelebA7", "train"),
        ("CelebA8", "val"),
        ("CelebA9", "test"),
    ]
    assert landmarks_of(scanned[0]).ravel().tolist() == POINTS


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
    photographs = [row for row in rows() if row.layout == PHOTOGRAPHS]
    assert len({row.person for row in photographs}) == len(photographs) == 2


@pytest.mark.parametrize("count", [2, 19, 20])
def test_lfws_folders_are_people_beside_a_flat_set(count):
    names = [f"Ann_{person}" for person in range(count)]
    write_images("set", *(f"lfw/{name}/{name}_000{n}.jpg" for name in names for n in (1, 2)))
    write_images("set", "flat/flat_0001.jpg", "flat/flat_0002.jpg")
    scanned = rows()
    assert {row.person for row in scanned[2:]} == set(names)
    assert len({(row.person, row.split) for row in scanned}) == count + 2


@pytest.mark.parametrize("count", [2, 19, 20])
@pytest.mark.parametrize("layout", ["all/{}/{}.jpg", "all/{}/day{}/1.jpg", "all/{}/raw/{}.jpg"])
def test_other_folders_may_be_people_or_not_until_a_file_says_which(count, layout):
    names = [f"name{person}" for person in range(count)]
    write_images("set", *(layout.format(name, n) for name in names for n in range(2)))
    with pytest.raises(UserError, match=r"PERSON_PER_FOLDER\.txt.*PERSON_PER_PHOTO\.txt"):
        rows()
    Path("set/PERSON_PER_PHOTO.txt").touch()
    assert len({row.person for row in rows()}) == 2 * count
    Path("set/all/person_per_folder.txt.txt").touch()  # As Windows saves it. The nearer one holds.
    params = FaceAlignParams.parse(recipe())
    assert {(row.person, row.split) for row in rows()} == {(n, split_of(n, params)) for n in names}
    Path("set/all/PERSON_PER_PHOTO.txt").touch()
    with pytest.raises(UserError, match="keep one"):
        rows()


def test_a_folder_among_lfws_is_not_split_by_photograph():
    write_images("set", "Ann/Ann_0001.jpg", "Bo/Bo_0001.jpg", "me/1.jpg", "me/2.jpg")
    with pytest.raises(UserError, match="PERSON_PER_FOLDER"):
        rows()


@pytest.mark.parametrize("folder", ["Img/img_celeba", "renamed"])
def test_celeba_in_the_wild_keeps_its_identities_and_partition(folder):
    write_celeba()
    aligned = [(row.person, row.split) for row in rows()]
    shutil.rmtree("set/img_align_celeba")
    Path("set/list_landmarks_align_celeba.txt").unlink()
    write_images(f"set/{folder}", *NAMES, size=(200, 300))
    assert [(row.person, row.split) for row in rows()] == aligned
    assert {row.layout for row in rows()} == {PHOTOGRAPHS}  # So the face is detected.


def test_celeba_in_the_wild_needs_its_partition():
    write_images("set/img_celeba", *NAMES)
    with pytest.raises(UserError, match=r"without list_eval_partition\.txt"):
        rows()


def test_numbered_photographs_beside_celeba_take_none_of_its_identities():
    write_celeba()
    write_images("set/video", *NAMES)
    assert sum(row.person.startswith("CelebA") for row in rows()) == 3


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
