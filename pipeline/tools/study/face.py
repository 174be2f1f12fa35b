"""The studies that rebuild SAM3D's Tables 1 and 3, and section 2 of its supplement."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from biorestore.images.pixels import resize
from models.face.baselines import BODIES
from models.face.super_resolution import FaceSuperResolver, FaceSuperResolverConfig
from pipeline.core import paths
from pipeline.core.progress import track
from pipeline.face.datasets.small_faces import SIDES, SmallFace, find_small_faces
from pipeline.face.params import SCALES
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.no_reference import PristineModel, niqe, piqe
from pipeline.metrics.results import read_estimates
from pipeline.tools.study.plan import Estimates, Measure, Params, StudyPlan, StudyRow, reseeded
from pipeline.training.device import Device
from pipeline.training.tensors import to_batch, to_images
from pipeline.training.weights import load_weights

_FULL_REFERENCE = [
    Measure.of(metric, f"x{scale}/", heading.format(scale))
    for metric, heading in (("psnr", "PSNR at {}x, dB"), ("ssim", "SSIM at {}x"))
    for scale in SCALES
]
_NO_REFERENCE = [Measure.of("niqe"), Measure.of("piqe")]
_TABLE_3 = {
    "srcnn-alone": (27.57, 22.51, 0.8452, 0.6659),
    "srcnn": (28.66, 24.18, 0.8501, 0.6959),
    "vdsr-alone": (28.13, 22.76, 0.8554, 0.6618),
    "vdsr": (29.29, 24.66, 0.8727, 0.7127),
    "sam3d-alone": (28.92,),
    "sam3d": (29.69, 25.39, 0.8817, 0.7551),
}
_PSNR_BY_SHIFT = {1: 29.53, 2: 29.32, 5: 29.08, 10: 29.05, 20: 29.03}
_TABLE_1 = {
    "bicubic": (14.69, 41.65),
    "vdsr-alone": (14.38, 45.92),
    "vdsr": (14.17, 34.86),
    "sam3d": (14.15, 33.64),
}
_TRAINER, _REPORT = "face_train@4", paths.REPORTS / "face"
_FULL_MODEL = {"face_train.network": "sam3d", "face_train.with_prior": True}


def ablation(params: Params) -> StudyPlan:
    figures = _TABLE_3 | {f"shift-{pixels}": (psnr,) for pixels, psnr in _PSNR_BY_SHIFT.items()}
    rows = [
        StudyRow("bicubic", "Bicubic", condition="bicubic"),
        *(row for network in (*BODIES, "sam3d") for row in _without_and_with_prior(network)),
        reseeded(params, "face_train", against="sam3d"),
        *(
            StudyRow(
                f"shift-{n}", f"Prior {n} px too low", {"face_evaluate.prior_shift": n}, {}, "sam3d"
            )
            for n in _PSNR_BY_SHIFT
        ),
    ]
    stages = *(f"face_train@{scale}" for scale in SCALES), "face_evaluate"
    return StudyPlan(
        title="What the 3D face is worth",
        source="Table 3 and section 2",
        target="face_evaluate",
        trainer=_TRAINER,
        outputs=(_REPORT, *map(paths.journal, stages)),
        read=lambda folder: read_estimates(folder / _REPORT),
        condition="sam3d",
        measures=_FULL_REFERENCE,
        rows=[_with_paper_figures(row, _FULL_REFERENCE, figures) for row in rows],
        notes=[
            *_differences_from_paper(params),
            "A shift moves the rendered face, in pixels of the small image, in evaluation only.",
        ],
        changes=_FULL_MODEL | {"face_evaluate.prior_shift": 0},
    )


def real_world(params: Params, folder: Path) -> StudyPlan:
    faces = find_small_faces(folder)
    rows = [
        StudyRow("bicubic", "Bicubic", condition="bicubic"),
        *_without_and_with_prior("vdsr"),
        StudyRow("sam3d", "SAM3D with the prior", against="vdsr"),
        reseeded(params, "face_train", against="sam3d"),
    ]
    bootstrap = Bootstrap([face.source for face in faces], params["face_evaluate"]["resamples"])
    return StudyPlan(
        title="Small real faces, enlarged 4x",
        source="Table 1",
        target=_TRAINER,
        trainer=_TRAINER,
        outputs=(paths.weights(_TRAINER), paths.journal(_TRAINER)),
        read=partial(_no_reference_quality, faces, bootstrap, PristineModel.published()),
        condition="enlarged",
        measures=_NO_REFERENCE,
        rows=[_with_paper_figures(row, _NO_REFERENCE, _TABLE_1) for row in rows],
        notes=[
            f"{len(faces)} faces of {SIDES.start} to {SIDES.stop - 1} px from {folder.name}, cut "
            "from their photographs with no resizing, and resampled by photograph. The paper took "
            "500 from WIDER FACE. Lower is better, and neither measure knows whose face it is.",
            "NIQE's blocks of 96 px overlap, since one face holds only one: so its level doesn't "
            "compare with the paper's.",
            *_differences_from_paper(params),
        ],
        changes=_FULL_MODEL,
    )


def _without_and_with_prior(network: str) -> tuple[StudyRow, StudyRow]:
    changes, without_prior = {"face_train.network": network}, f"{network}-alone"
    return (
        StudyRow(
            without_prior,
            network.upper(),
            changes | {"face_train.with_prior": False},
            against="bicubic",
        ),
        StudyRow(network, f"{network.upper()} with the prior", changes, against=without_prior),
    )


def _with_paper_figures(
    row: StudyRow, measures: Sequence[Measure], figures: Mapping[str, Sequence[float]]
) -> StudyRow:
    headings = (measure.heading for measure in measures)
    return replace(row, paper=dict(zip(headings, figures.get(row.name, ()), strict=False)))


def _differences_from_paper(params: Params) -> list[str]:
    notes = [
        "Every network takes the same steps. Priors are read from the small image alone, with the "
        f"morphable model {params['face_morphable']['model']!r}; the paper used Basel's and CelebA."
    ]
    if params["face_train"]["upsampler"] == "shuffle":
        notes.append("Like this recipe's SAM3D, the others work at the small image's size.")
    if params["face_priors"]["shots"] and params["face_train"]["clean_share"] < 1:
        notes.append("The networks also train on simulated cameras, which the paper's didn't.")
    return notes


@torch.no_grad()
def _no_reference_quality(
    faces: Sequence[SmallFace], bootstrap: Bootstrap, pristine: PristineModel, folder: Path
) -> Estimates:
    device = Device.deterministic()
    network = device.place(
        load_weights(folder / paths.weights(_TRAINER), FaceSuperResolver, FaceSuperResolverConfig)
    )
    scores = defaultdict(list)
    for face in track(faces, "Scoring small faces", len(faces)):
        (large,) = to_images(network(to_batch([face.pixels]).to(device.device)))
        for condition, image in (("bicubic", resize(face.pixels, len(large))), ("enlarged", large)):
            scores[f"{condition}/niqe"].append(niqe(image, pristine))
            scores[f"{condition}/piqe"].append(piqe(image))
    sources = [face.source for face in faces]
    return {name: bootstrap.mean(values, sources) for name, values in scores.items()}
