"""Makes a site's first weeks in the current folder, for test_released.py.

It runs on the released commit's packages, `tests` included. Its imports name the modules as they
were then, so leave them alone when today's move.
"""

import hashlib
import json
import shutil
from contextlib import chdir, nullcontext
from datetime import date
from pathlib import Path

import numpy as np
from biorestore.cli import app
from PIL import Image
from pipeline.recipe import read_params, update_params
from pipeline.site.params import Retrain
from pipeline.storage import open_store

from pipeline import graph, paths, runner, sharing
from pipeline.data.shards import Shards
from pipeline.iris.params import IrisCrop
from pipeline.site.ingest import current_ledger, ingest
from pipeline.site.ledger import mark_decided
from pipeline.tracking import promotion
from tests.captures import people, png_of, uploads
from tests.recipes import TINY, recipe

# So that three steps leave a network whose output plainly depends on its weights.
CHANGES = {"iris_train": {"average_decay": 0, "lr": 0.02}}
IRIS = "sample@iris", "iris_crop", "iris_prior", "iris_train"
FACE = "sample@face", "face_align", "face_morphable", "face_regressor", "face_priors"


def biorestore(*arguments):
    assert not app(list(map(str, arguments)), standalone_mode=False)


def run_stages(*names):
    for name in names:
        biorestore("stage", name)
    with graph.open_repository() as repository:
        for name in names:
            repository.commit(name, force=True)
    for name in names:
        sharing.publish_result(graph.describe(name, read_params()))


def take_in(inbox, files):
    for key, data in files.items():
        inbox.write(key, data)
    params = read_params()
    ingest(inbox, IrisCrop.parse(params), Retrain.parse(params), date.today())


def samples(folder):
    shards = Shards(folder)
    return [
        [row.source, row.person, row.split, hashlib.sha256(shards.read(index, "png")).hexdigest()]
        for index, row in enumerate(shards.rows)
    ]


def build(top):
    kept, gone = people("train", 2)
    update_params(recipe(TINY, CHANGES))
    sharing.set_remote(str(top / "remote"))
    sharing.publish_recipe(graph.snapshot())
    run_stages(*IRIS, *FACE, "face_train@4")

    (top / "inbox").mkdir()
    take_in(open_store(str(top / "inbox")), uploads([kept, gone], range(2)))
    biorestore("forget", gone, "--yes")
    run_stages("capture_crop", "iris_adapt")

    # MLflow gets the champion's run, and lacks the others, as after an outage.
    paths.RUNS.rename("waiting")
    shutil.copytree("waiting/iris_adapt", paths.journal("iris_adapt"))
    biorestore("sync")
    shutil.rmtree(paths.RUNS)
    Path("waiting").rename(paths.RUNS)
    # What the gate does on a pass, for which it would need far more people.
    promotion.record(1, "passed", "a lead over no restoration", 0, {"gain": 0.01})
    promotion.promote(1, replacing=0)
    ledger = current_ledger()[0]
    mark_decided(sharing.site_store(), ledger.new(), ledger.unsettled())

    (top / "blurred.png").write_bytes(png_of("stranger", focus=3))
    (top / "sharp.png").write_bytes(png_of("stranger", 1))
    biorestore("restore", "iris", top / "blurred.png", top / "restored")
    face = Shards(paths.ALIGNED_FACES).image(0)
    Image.fromarray(face).resize((32, 32)).save(top / "face.png")
    biorestore("restore", "face", top / "face.png", top / "enlarged", "--aligned")
    np.save(top / "crop.npy", Shards(paths.IRIS_CROPS).image(0))

    folders = paths.IRIS_CROPS, paths.CAPTURE_CROPS, paths.ALIGNED_FACES, paths.FACE_PRIORS
    facts = {
        "kept": kept,
        "gone": gone,
        "params": read_params(),
        "recipe": sharing.published_recipe(),
        "samples": {str(folder): samples(folder) for folder in folders},
        "captures": {digest: [*c.label, c.split] for digest, c in ledger.captures.items()},
    }
    (top / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    runner.publishing = nullcontext  # One `sync` is quicker than a publisher for each stage.
    top = Path.cwd()
    biorestore("init", "site")
    with chdir("site"):
        build(top)
