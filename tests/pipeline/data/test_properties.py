"""Seeded random data sets: however they are saved, they read as their clean form does."""

import csv
import io
import random
import shutil
from pathlib import Path

import pytest

from pipeline.data.scan import scan_dataset
from pipeline.data.splits import split_of
from pipeline.face.datasets.landmarks import LANDMARK_COLUMNS
from pipeline.face.datasets.readers import read_faces
from pipeline.face.params import FaceAlignParams
from pipeline.iris.datasets.readers import read_irises
from pipeline.iris.params import IrisCropParams
from tests.files import write_images
from tests.recipes import recipe

IRIS, FACE = IrisCropParams.parse(recipe()), FaceAlignParams.parse(recipe())
NAMES = ["Ann", "O'Neil, Bo", "007", "Zoë", "李", "=1+1", "<b>", 'a "b"; c', "1e3", "NA"]
SYSTEM_FILES = [
    "Thumbs.db",
    ".DS_Store",
    "__MACOSX/._1.png",
    "desktop.ini",
    "notes.txt",
    "film.avi",
]
seeded = pytest.mark.parametrize("rng", range(25), indirect=True)


@pytest.fixture
def rng(request):
    return random.Random(request.param)


def as_saved(header, rows, rng):
    """A table as a spreadsheet or an editor on Windows might leave it."""
    order = rng.sample(range(len(header)), len(header))
    header = [rng.choice([str, str.upper, str.title])(name) for name in header]
    lines = [[line[index] for index in order] for line in (header, *rng.sample(rows, len(rows)))]
    for _ in range(rng.randrange(3)):
        lines.insert(rng.randrange(len(lines) + 1), rng.choice([[], [""] * len(header)]))
    text, quoting = io.StringIO(), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    style = {"delimiter": rng.choice(",;\t"), "lineterminator": rng.choice(["\n", "\r\n"])}
    csv.writer(text, quoting=quoting, **style).writerows(rng.choice([[], [["Export"]]]) + lines)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"]))


def as_unpacked(rng):
    """The folder `set`, with system files, below extra folders, and perhaps zipped."""
    for name in rng.sample(SYSTEM_FILES, 3):
        folder = rng.choice(sorted({path.parent for path in Path("set").rglob("*.*")}))
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("litter")
    Path(deep := rng.choice(["root", "root/set", "root/New folder (2)/v1.0"])).mkdir(parents=True)
    shutil.move("set", f"{deep}/set")
    return Path(shutil.make_archive("packed", "zip", "root") if rng.random() < 0.5 else "root")


def kept(root, reader, params):
    rows = scan_dataset(Path(root), reader, params).manifest.kept()
    return sorted((r.key, r.person, r.eye, r.split, sorted(r.geometry.items())) for r in rows)


@seeded
def test_irises_listed_in_a_table(rng):
    rows = [[f"day {n % 3}/{n}.png", rng.choice(NAMES), rng.choice("LR")] for n in range(12)]
    write_images("set", *(file for file, *_ in rows))
    with Path("set/list.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["file", "person", "eye"], *rows])
    clean = kept("set", read_irises, IRIS)
    assert sorted(row[1:3] for row in clean) == sorted(tuple(row[1:]) for row in rows)

    spelled = {"L": ["L", "l", "Left"], "R": ["R", "r", "RIGHT"]}
    rows = [[f.replace("/", rng.choice("/\\")), p, rng.choice(spelled[e])] for f, p, e in rows]
    rows += [rng.choice(rows), ["gone.png", "Ann", "L"]]
    Path("set/list.csv").write_bytes(as_saved(["file", "person", "eye"], rows, rng))
    write_images("set", "unlisted.png")
    assert kept(as_unpacked(rng), read_irises, IRIS) == clean


@seeded
@pytest.mark.parametrize(
    "layout", ["{0:03}/{1}/S2{0:03}{1}{2:02}.jpg", "{0:03}/{2:02}_{1}.bmp", "p{0}/{1}/{2}.PNG"]
)
def test_irises_in_folders(layout, rng):
    shots = {(rng.randrange(1, 6), rng.choice("LR"), rng.randrange(1, 4)) for _ in range(12)}
    write_images("set", *(layout.format(*shot) for shot in shots))
    clean = kept("set", read_irises, IRIS)
    assert len({row[1:3] for row in clean}) == len({shot[:2] for shot in shots})

    person, eye, number = rng.choice(sorted(shots))
    original, copy, cut = (Path("set", layout.format(person, eye, n)) for n in (number, 8, 9))
    shutil.copy(original, copy)
    cut.write_bytes(original.read_bytes()[:60])
    assert kept(as_unpacked(rng), read_irises, IRIS) == clean


@seeded
def test_celebas_lists(rng):
    names = [f"{n:06}.jpg" for n in rng.sample(range(1, 202_600), 6)]
    write_images("set/img_align_celeba", *names, size=(178, 218))
    lists = {
        name: (header, [[image, *(rng.randrange(top) for _ in header)] for image in names])
        for name, header, top in (
            ("list_landmarks_align_celeba", LANDMARK_COLUMNS, 178),
            ("list_eval_partition", ["partition"], 3),
            ("identity_CelebA", ["identity"], 10_000),
        )
    }
    for name, (_, rows) in lists.items():
        Path(f"set/{name}.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
    clean = kept("set", read_faces, FACE)
    assert len(clean) == 6

    for name, (header, rows) in lists.items():
        Path(f"set/{name}.txt").unlink()
        file = rng.choice([name, name.lower(), name.upper()]) + rng.choice([".txt", ".CSV"])
        Path("set", file).write_bytes(as_saved(["image_id", *header], rows, rng))
    assert kept(as_unpacked(rng), read_faces, FACE) == clean


@seeded
def test_a_larger_validation_share_takes_only_training_people(rng):
    test, val, more = rng.uniform(0, 0.4), rng.uniform(0, 0.2), rng.uniform(0.1, 0.3)
    before, after = (
        IRIS.model_copy(update={"test_fraction": test, "val_fraction": share})
        for share in (val, val + more)
    )
    people = [rng.choice(NAMES) + str(n) for n in range(1000)]
    moves = [(split_of(p, before), split_of(p, after)) for p in people]
    assert {move for move in moves if move[0] != move[1]} == {("train", "val")}
    assert moves.count(("train", "val")) / 1000 == pytest.approx(more, abs=0.06)
