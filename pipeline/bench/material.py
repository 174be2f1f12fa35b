"""Drawn eyes and faces in real shards, and untrained networks of a recipe's size."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from models.face.enlarger import PriorRenderer
from models.face.mesh.head import built_in_head
from models.face.regressor import SMALL, Regressor, RegressorConfig
from pipeline import paths
from pipeline.data.images import to_png
from pipeline.data.manifest import Row
from pipeline.data.shards import Fields, write_shards
from pipeline.face.params import FACE_SIZE
from pipeline.face.portraits import draw_portrait
from pipeline.face.priors import PriorMaker, fields_for
from pipeline.face.window import CELEBA_WINDOW
from pipeline.iris.geometry import crop
from pipeline.iris.networks import Network, untrained
from pipeline.iris.params import IrisCrop, IrisPrior, IrisTrain
from pipeline.iris.prior import prior_config
from pipeline.iris.procedural import Eye, capture
from pipeline.seeds import generator_of

Params = Mapping[str, Any]
FRAMES = [Path(f"{number}.jpg") for number in range(16)]


def untrained_gformer(params: Params) -> Network:
    prior = prior_config(IrisPrior.parse(params), IrisCrop.parse(params).size)
    return untrained(IrisTrain.parse(params), prior)


def write_material(params: Params) -> None:
    """The frames are JPEGs of 640x480, as CASIA's are."""
    cut, crops, faces = IrisCrop.parse(params), [], []
    for number, file in enumerate(FRAMES):
        random = generator_of("bench", number)
        frame, iris = capture(Eye.draw(random), random)
        Image.fromarray(frame).save(file, quality=95)
        crops.append({"png": to_png(crop(frame, iris, cut.window_radii, cut.size)[0])})
        faces.append(CELEBA_WINDOW.cut(draw_portrait(0, number, 0).picture, FACE_SIZE))
    renderer = PriorRenderer(Regressor(RegressorConfig(SMALL, 64)), built_in_head(), 64).eval()
    _write(paths.IRIS_CROPS, crops)
    _write(paths.FACE_PRIORS, fields_for(faces, PriorMaker(renderer)))


def _write(folder: Path, samples: list[Fields]) -> None:
    rows = (Row(str(number), key=str(number), split="train") for number in range(len(samples)))
    write_shards(folder, zip(rows, samples, strict=True), is_sample=True).write(folder)
