"""Stage `face_evaluate`: compares SAM3D with bicubic upscaling, at both scales."""

from functools import partial

import numpy as np
import torch

from biorestore.face.alignment import FACE_SIZE
from biorestore.images.pixels import Pixels, resize, tile, to_png
from models.face.mesh.coefficients import Coefficients
from models.face.mesh.morphable import MorphableModel
from models.face.mesh.renderer import render
from models.face.sam3d import Network
from models.face.super_resolution import FaceSuperResolver, FaceSuperResolverConfig
from pipeline.core import paths
from pipeline.core.progress import track
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.face.datasets.prior_shards import (
    load_example,
    network_inputs,
    prior_fields,
    small_field,
    translate,
)
from pipeline.face.params import SCALES, FaceEvaluateParams
from pipeline.face.report import ScaleResult, build_report, write_plot_data
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.full_reference import FullReferenceMetrics
from pipeline.metrics.results import write_results
from pipeline.training.device import Device
from pipeline.training.tensors import to_images
from pipeline.training.weights import load_weights

FOLDER = paths.REPORTS / "face"
_BATCH_SIZE, _IMAGES_SHOWN = 32, 8


def run(stage: Stage) -> None:
    params, device = stage.params(FaceEvaluateParams), Device.best()
    faces = Shards(paths.FACE_PRIORS, params.split)
    title = f"{faces.manifest.label} · {params.split} people"
    journal = stage.begin_run(title, str(device), report=FOLDER.as_posix())
    results = [_evaluate(faces, scale, params, device) for scale in SCALES]
    metrics = {
        f"x{result.scale}": {"bicubic": result.bicubic, "sam3d": result.sam3d, "gain": result.gains}
        for result in results
    }
    journal.log(0, write_results(FOLDER, metrics))
    for result in results:
        rows = [result.examples[row] for row in ("Bicubic", "3D face", "Enlarged", "Original")]
        journal.log_picture(f"x{result.scale}", to_png(tile(rows)))
    write_plot_data(FOLDER, results)
    build_report(results, faces, params).write(FOLDER)


def _evaluate(faces: Shards, scale: int, params: FaceEvaluateParams, device: Device) -> ScaleResult:
    resolver = load_weights(
        paths.weights(f"face_train@{scale}"), FaceSuperResolver, FaceSuperResolverConfig
    )
    network, morphable = device.place(resolver.sam3d), resolver.prior.morphable
    bicubic = FullReferenceMetrics(params.lpips_images)
    sam3d = FullReferenceMetrics(params.lpips_images)
    super_resolve = partial(_super_resolve, network, device, faces, params.prior_shift)
    batches = faces.batches(_BATCH_SIZE)
    for indices in track(batches, f"Super-resolving {scale}x", len(batches)):
        images = super_resolve(indices)
        bicubic.add(images["Bicubic"], images["Original"])
        sam3d.add(images["Enlarged"], images["Original"])
    people = [row.person for row in faces.rows]
    bootstrap, shown = Bootstrap(people, params.resamples), batches[0][:_IMAGES_SHOWN]
    return ScaleResult(
        scale=scale,
        network=network.config.network.upper()
        + ("" if network.config.with_prior else " without prior"),
        mirror_average=network.config.mirror_average,
        bicubic=bicubic.estimates(bootstrap, people),
        sam3d=sam3d.estimates(bootstrap, people),
        bicubic_psnr=np.array(bicubic.scores["psnr"]),
        sam3d_psnr=np.array(sam3d.scores["psnr"]),
        examples=_input_images(morphable, faces, scale, shown) | super_resolve(shown),
    )


@torch.no_grad()
def _super_resolve(
    network: Network, device: Device, faces: Shards, prior_shift: int, indices: range
) -> dict[str, list[Pixels]]:
    examples = [load_example(faces, network.config.scale, index) for index in indices]
    for example in examples:
        example["render"] = torch.from_numpy(translate(example["render"].numpy(), 0, prior_shift))
    small, prior = network_inputs(torch.utils.data.default_collate(examples))
    with device.autocast():
        output = network(small.to(device.device), prior.to(device.device))
    return {
        "Bicubic": [resize(image, FACE_SIZE) for image in to_images(small)],
        "Enlarged": to_images(output),
        "Original": [faces.image(index) for index in indices],
    }


def _input_images(
    morphable: MorphableModel, faces: Shards, scale: int, indices: range
) -> dict[str, list[Pixels]]:
    coefficients, rendered = prior_fields(scale, mirror=False)
    vectors = torch.from_numpy(np.stack([faces.array(index, coefficients) for index in indices]))
    return {
        "Input": [faces.image(index, small_field(scale)) for index in indices],
        "3D face": to_images(render(morphable, Coefficients.from_vector(vectors), FACE_SIZE).image),
        "Prior": [faces.image(index, rendered) for index in indices],
    }
