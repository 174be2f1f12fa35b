"""Time and memory at scale: `python -m tests.scale FOLDER SIZE...`, on a quiet machine."""

import shutil
import zipfile
from argparse import ArgumentParser
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image

from pipeline.core import paths
from pipeline.core.parallel import parallel_map
from pipeline.core.stage import Stage
from pipeline.data.manifest import Manifest
from pipeline.data.shards import Shards, write_shards
from pipeline.face.datasets.celeba import IDENTITIES, LANDMARKS, PARTITION
from pipeline.tools.check.dry_run import dry_run
from pipeline.workspace.stages import TRAINING
from tests.recipes import recipe
from tests.stand_ins import eye_frame

DRAWN, MOST_IRISES, COPIED_IRISES = 2000, 20_000, 400
IRIS = "iris_crop iris_prior iris_train iris_adapt iris_evaluate capture_crop"
FACE = (
    "face_align face_morphable face_regressor face_priors face_train@4 face_train@8 face_evaluate"
)


def write_celeba(drawn, folder, size):
    """The drawn faces over and over, in a zip. A number after each JPEG's end makes it new."""
    folder.mkdir(parents=True)
    pictures = [path.read_bytes() for path in sorted(drawn.rglob("*.jpg"))]
    with zipfile.ZipFile(folder / "img_align_celeba.zip", "w") as archive:
        for n in range(size):
            name = f"img_align_celeba/{n + 1:06}.jpg"
            archive.writestr(name, pictures[n % DRAWN] + b"%d" % n)
    for name in (LANDMARKS, PARTITION):
        lines = next(drawn.rglob(f"{name}.txt")).read_text().splitlines()[-DRAWN:]
        rows = (f"{n + 1:06}{lines[n % DRAWN][6:]}\n" for n in range(size))
        (folder / f"{name}.txt").write_text("".join(rows))
    rows = (f"{n + 1:06}.jpg {n // 2}\n" for n in range(size))
    (folder / f"{IDENTITIES}.txt").write_text("".join(rows))


def write_irises(folder, size):
    """Twenty images a person. Each eye is drawn anew: a repeated one would be left out."""
    list(parallel_map(partial(write_person, folder), range(size // 20)))


def write_person(folder, person):
    for side in "LR":
        (eye := folder / f"p{person}" / side).mkdir(parents=True)
        for n in range(10):
            Image.fromarray(eye_frame(f"{person}{side}", n)[0]).save(eye / f"{n}.jpg", quality=95)


def copy_crops(source, folder, copies):
    """The crops over and over, each time as new people. A new key brings a new degradation."""
    crops = Shards(source)
    fields = {"train": ["png"], "val": ["png"], "test": ["png", "frame.png", "circles.npy"]}
    samples = (
        (
            replace(row, key=f"{n}-{row.key}", person=f"{n}-{row.person}"),
            {field: crops.read(index, field) for field in fields[row.split]},
        )
        for index, row in sorted(enumerate(crops.rows), key=lambda entry: entry[1].split)
        for n in range(copies)
    )
    write_shards(folder, samples, is_sample=False).write(folder)


def measure(name, folder, size):
    params = recipe(
        {trainer.partition("@")[0]: {"steps": 2} for trainer in TRAINING},
        {
            "sample_iris": {"people": DRAWN // 20, "captures": 10},
            "sample_face": {"people": DRAWN // 2},
            "iris_crop": {"source": "irises"},
            "iris_evaluate": {"model": "iris_train", "frames": 2, "lpips_images": 0},
            "face_align": {"source": "celeba"},
        },
    )
    folder.mkdir(parents=True, exist_ok=True)
    done = dry_run(Stage(name, params, "scale"), folder)
    print(f"{name:16}{size:8}{done.seconds:7.0f} s{done.memory / 1e9:6.2f} GB", flush=True)


def print_probes(folder):
    print(len(Manifest.read(folder / paths.IRIS_CROPS).kept("test")), "probes", flush=True)


def evaluate_copies(root, sizes):
    """Only `iris_evaluate`, on copies of a few eyes, which are quick to prepare."""
    if not (root / paths.weights("iris_train")).exists():
        write_irises(root / "irises", COPIED_IRISES)
        for name in ("iris_crop", "iris_prior", "iris_train"):
            measure(name, root, COPIED_IRISES)
    for size in sizes:
        folder = root / str(size)
        copy_crops(root / paths.IRIS_CROPS, folder / paths.IRIS_CROPS, size // COPIED_IRISES)
        shutil.copytree(root / "weights", folder / "weights", dirs_exist_ok=True)
        print_probes(folder)
        measure("iris_evaluate", folder, size)


def main(root, sizes):
    for name in ("sample@face", "sample@iris"):
        measure(name, root, DRAWN)
    for size in sizes:
        folder = root / str(size)
        write_celeba(root / paths.SAMPLE / "face", folder / "celeba", size)
        if size > MOST_IRISES:
            measure("face_align", folder, size)
            continue
        write_irises(folder / "irises", size)
        (folder / paths.CAPTURE_CROPS).mkdir(parents=True)
        Manifest([]).write(folder / paths.CAPTURE_CROPS)
        for name in f"{FACE} {IRIS}".split():
            if name == "capture_crop":
                shutil.move(folder / "irises", folder / paths.CAPTURES)
            measure(name, folder, size)
        print_probes(folder)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", type=int, nargs="+")
    parser.add_argument("--copies", action="store_true", help=evaluate_copies.__doc__)
    args = parser.parse_args()
    (evaluate_copies if args.copies else main)(args.folder.resolve(), args.sizes)
