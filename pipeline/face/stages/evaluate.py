"""Stage `face_evaluate`: compares SAM3D with bicubic upscaling, on cameras' and clean faces."""

from functools import partial
from statistics import fmean

import numpy as np
import torch

from biorestore.face.alignment import FACE_SIZE
from biorestore.face.detection import detector_file
from biorestore.face.restoration import FaceRestorer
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
from pipeline.face.evaluation import conditions_report
from pipeline.face.evaluation.conditions import CameraResults, evaluate_conditions
from pipeline.face.evaluation.identity import enrol
from pipeline.face.evaluation.recognizers import open_recognizer
from pipeline.face.evaluation.report import ScaleResult, build_report, write_plot_data
from pipeline.face.inference import TorchFaceNetwork
from pipeline.face.params import SCALES, FaceEvaluateParams
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.full_reference import FullReferenceMetrics
from pipeline.metrics.results import Results, write_headline, write_results
from pipeline.training.device import Device
from pipeline.training.tensors import to_images
from pipeline.training.weights import load_weights

FOLDER = paths.REPORTS / "face"
_BATCH_SIZE, _IMAGES_SHOWN = 32, 8


def run(stage: Stage) -> None:
    params, device = stage.params(FaceEvaluateParams), Device.deterministic()
    faces = Shards(paths.FACE_PRIORS, params.split)
    title = f"{faces.manifest.label} · {params.split} people"
    journal = stage.begin_run(title, str(device), report=FOLDER.as_posix())
    resolvers = {
        scale: load_weights(
            paths.weights(f"face_train@{scale}"), FaceSuperResolver, FaceSuperResolverConfig
        )
        for scale in SCALES
    }
    detector, count = detector_file() if params.detect else None, min(params.faces, len(faces))
    restorers = {
        scale: FaceRestorer(TorchFaceNetwork(resolver, device), detector)
        for scale, resolver in resolvers.items()
    }
    with open_recognizer(params) as recognizer:
        identity = None
        if recognizer:
            training = Shards(paths.FACE_PRIORS, "train")
            identity = recognizer, enrol(recognizer, faces, count, training)
        cameras = evaluate_conditions(faces, count, restorers, identity, params.resamples)
    results = [_evaluate(faces, resolver, params, device) for resolver in resolvers.values()]

    metrics: Results = {
        f"x{result.scale}": {"bicubic": result.bicubic, "sam3d": result.sam3d, "gain": result.gains}
        for result in results
    }
    values = write_results(FOLDER, {**metrics, **_camera_metrics(cameras)})
    psnr_gain = fmean(one.gain["psnr"].value for one in cameras.conditions)
    journal.log(0, write_headline(FOLDER, {"psnr_gain": psnr_gain}) | values)
    for result in results:
        rows = [result.examples[row] for row in ("Bicubic", "3D face", "Enlarged", "Original")]
        journal.log_picture(f"x{result.scale}", to_png(tile(rows)))
    write_plot_data(FOLDER, results)
    name, gallery = (identity[0].name, identity[1]) if identity else ("", None)
    sections = conditions_report.sections(cameras, name, gallery, params.detect)
    build_report(cameras, sections, results, faces, params).write(FOLDER)


def _camera_metrics(cameras: CameraResults) -> Results:
    conditions: Results = {
        one.condition.name: {**one.by_method, "gain": one.gain, **one.rates}
        for one in cameras.conditions
    }
    skin_tones: Results = {
        one.key: {"faces": one.faces, **one.measures} for one in cameras.skin_tones
    }
    sharp = {"sharp": cameras.sharp} if cameras.sharp else {}
    return {"cameras": conditions, "skin_tone": skin_tones, **sharp}


def _evaluate(
    faces: Shards, resolver: FaceSuperResolver, params: FaceEvaluateParams, device: Device
) -> ScaleResult:
    """The paper's protocol: the network alone, on every face's clean reduction."""
    network, scale = resolver.sam3d, resolver.config.sam3d.scale
    morphable = resolver.prior.morphable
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
    vectors = vectors.to(next(morphable.buffers()).device)
    return {
        "Input": [faces.image(index, small_field(scale)) for index in indices],
        "3D face": to_images(render(morphable, Coefficients.from_vector(vectors), FACE_SIZE).image),
        "Prior": [faces.image(index, rendered) for index in indices],
    }
