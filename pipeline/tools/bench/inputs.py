"""The benchmark's inputs: synthetic eyes and faces in real shards, and untrained networks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from biorestore.face.alignment import CELEBA_WINDOW, FACE_SIZE
from biorestore.images.pixels import to_png
from biorestore.iris.geometry import crop_iris
from models.face.mesh.head import built_in_head
from models.face.regressor import SMALL, Regressor, RegressorConfig
from models.face.super_resolution import PriorRenderer
from pipeline.core import paths
from pipeline.core.seeds import rng_for
from pipeline.data.manifest import ManifestRow
from pipeline.data.shards import Fields, write_shards
from pipeline.face.datasets.landmarks import LANDMARK_COLUMNS
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.params import FacePriorsParams
from pipeline.face.priors import PriorEstimator, prior_samples
from pipeline.iris.datasets.frames import frame_fields
from pipeline.iris.datasets.synthetic import Eye, capture
from pipeline.iris.networks import Network, build_network
from pipeline.iris.params import IrisCropParams, IrisPriorParams, IrisTrainParams
from pipeline.iris.training.stylegan2 import prior_config

Params = Mapping[str, Any]
FRAMES = [Path(f"{number}.jpg") for number in range(16)]
_VALIDATION_IMAGES = 2


def untrained_gformer(params: Params) -> Network:
    prior = prior_config(IrisPriorParams.parse(params), IrisCropParams.parse(params).size)
    return build_network(IrisTrainParams.parse(params), prior)


def shots_of(params: Params) -> int:
    """One camera shot of each face costs a step as much as more would."""
    return min(1, FacePriorsParams.parse(params).shots)


def write_inputs(params: Params) -> None:
    """Writes frames, crops, faces and priors. The frames are JPEGs of 640x480, as CASIA's are."""
    crop_params, crops, faces, geometries = IrisCropParams.parse(params), [], {}, []
    for number, file in enumerate(FRAMES):
        rng = rng_for("bench", number)
        frame, iris = capture(Eye.draw(rng), rng)
        Image.fromarray(frame).save(file, quality=95)
        crop = crop_iris(frame, iris, crop_params.window_radii, crop_params.size)[0]
        crops.append({"png": to_png(crop), **frame_fields(frame, iris)})
        portrait = draw_portrait(0, number, 0)
        faces[str(number)] = CELEBA_WINDOW.crop(portrait.image, FACE_SIZE)
        landmarks = CELEBA_WINDOW.to_aligned(portrait.landmarks).ravel().tolist()
        geometries.append(dict(zip(LANDMARK_COLUMNS, landmarks, strict=True)))
    renderer = PriorRenderer(Regressor(RegressorConfig(SMALL, 64)), built_in_head(), 64).eval()
    priors = prior_samples(faces, PriorEstimator(renderer), shots_of(params))
    _write(paths.IRIS_CROPS, crops, [{}] * len(crops))
    _write(paths.ALIGNED_FACES, [{"png": to_png(face)} for face in faces.values()], geometries)
    _write(paths.FACE_PRIORS, priors, geometries)


def _write(folder: Path, samples: list[Fields], geometries: list[dict[str, float]]) -> None:
    splits = ["train"] * (len(samples) - _VALIDATION_IMAGES) + ["val"] * _VALIDATION_IMAGES
    rows = (
        ManifestRow(str(number), key=str(number), split=split, geometry=geometry)
        for number, (split, geometry) in enumerate(zip(splits, geometries, strict=True))
    )
    write_shards(folder, zip(rows, samples, strict=True), is_sample=True).write(folder)
