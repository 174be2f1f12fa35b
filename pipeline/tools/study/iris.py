"""The studies that rebuild Gformer's Tables I and II."""

from dataclasses import replace
from functools import partial

from models.iris.baselines import BODIES
from pipeline.core import paths
from pipeline.metrics.results import read_estimates
from pipeline.tools.study.plan import Measure, Params, StudyPlan, StudyRow, reseeded

_TAR, _REPORT = "tar_at_far_0_001", paths.REPORTS / "iris"
_ON_FRAMES = (
    Measure.of(_TAR, "frames/severe_defocus/", "TAR under severe defocus, %"),
    Measure.of(_TAR, "frames/shake/", "TAR under shake, %"),
)
_ON_CROPS = (
    Measure.of(_TAR),
    Measure.of("d_prime"),
    Measure.of(_TAR, "matchers/gradients/", "Gradient matcher's TAR, %"),
    Measure.of("d_prime", "matchers/gradients/", "Gradient matcher's d'"),
    Measure.of(_TAR, "matchers/own/", "Your matcher's TAR, %"),
    Measure.of("eer"),
    Measure.of("psnr"),
    *(
        Measure.of(metric, shown=False)
        for metric in ("auc", "tar_at_far_0_01", "tar_at_far_0_1", "ssim", "lpips")
    ),
)
_RATES = (f"TAR at FAR {far}, %" for far in (0.001, 0.01, 0.1))
_COLUMNS = "AUC", "EER, %", *_RATES, "PSNR, dB", "SSIM", "LPIPS"
_PAPER = {
    "degraded": (0.9521, 11.53, 19.92, 53.61, 86.58, 30.68, 0.8336),
    "clean": (0.9914, 2.74, 93.23, 96.13, 98.33),
    "gformer": (0.9898, 4.55, 80.74, 90.68, 97.25, 33.48, 0.8815, 0.1396),
    "edsr": (0.9796, 7.05, 53.56, 75.38, 94.96, 34.15, 0.8808),
    "rcan": (0.9818, 6.79, 56.08, 76.66, 95.58, 33.57, 0.8789),
    "srgan": (0.9732, 8.53, 39.60, 67.05, 92.79, 32.85, 0.8695),
    "esrgan": (0.9585, 10.93, 48.16, 68.76, 88.39, 30.29, 0.8314),
    "deblurganv2": (0.9890, 4.92, 69.95, 86.59, 97.53, 32.86, 0.8785),
    "hifacegan": (0.9869, 5.29, 75.49, 88.43, 96.38, 27.74, 0.8172),
    "sisn": (0.9836, 5.42, 58.78, 82.74, 96.79, 32.36, 0.8729),
    "sparnet": (0.9871, 5.53, 63.86, 83.57, 97.09, 31.94, 0.8660),
    "no-prior": (0.9864, 5.32, 74.75, 87.73, 96.55, 32.82, 0.8754, 0.1513),
    "no-transformer": (0.9883, 5.05, 78.43, 88.73, 96.89, 32.88, 0.8631, 0.1472),
    "no-sft": (0.9879, 4.80, 77.21, 89.17, 97.36, 32.12, 0.8582, 0.1586),
    "no-split": (0.9903, 4.35, 78.89, 90.60, 97.65, 32.96, 0.8734, 0.1466),
    "no-pyramid": (0.9905, 4.56, 79.08, 90.33, 97.51, 33.42, 0.8791, 0.1411),
    "no-perceptual": (0.9521, 12.52, 52.66, 67.25, 85.72, 29.50, 0.8068, 0.2056),
    "no-adversarial": (0.9864, 5.32, 72.00, 87.02, 96.65, 32.12, 0.8629, 0.1565),
}
_PUBLISHED = "EDSR", "RCAN", "SRGAN", "ESRGAN", "DeblurGANv2", "HiFaceGAN", "SISN", "SparNet"
# A loss of the paper's that the recipe lacks is added at a weight that leaves L1 dominant.
_ADDED_WEIGHTS = {"pyramid": 0.01, "perceptual": 0.05, "adversarial": 0.005}
_ROW_NOTES = {
    "no-prior": "a frozen, untrained generator stands in",
    "no-transformer": "at the recipe's rate, where the paper took ten times that",
    "no-sft": "features are added to all the prior's channels",
}
_FULL_MODEL = {
    "network": "gformer",
    "pretrained_prior": True,
    "transformer": True,
    "steering": "split",
}

_plan = partial(
    StudyPlan,
    target="iris_evaluate",
    trainer="iris_train",
    outputs=(_REPORT, paths.journal("iris_train"), paths.journal("iris_evaluate")),
    read=lambda folder: read_estimates(folder / _REPORT),
    condition="restored",
    changes={"iris_evaluate.model": "iris_train"}
    | {f"iris_train.{key}": value for key, value in _FULL_MODEL.items()},
)
_DIFFERENCES_FROM_PAPER = (
    "The data, segmentation, matchers and prior are this workspace's: the paper used CASIA, and "
    "names no matcher. Compare changes, not levels. No row is adapted to a site's captures."
)


def ablation(params: Params) -> StudyPlan:
    train = params["iris_train"]
    rows = [
        _variant("no-prior", "Without the pretrained prior", pretrained_prior=False),
        _variant("no-transformer", "Without the Transformer", transformer=False),
        _variant("no-sft", "Without SFT", steering="sum"),
        _variant("no-split", "Without the channel split", steering="whole"),
    ]
    rows = [replace(row, note=_ROW_NOTES.get(row.name, "")) for row in rows]
    for loss, weight in _ADDED_WEIGHTS.items():
        if train[loss]:
            off = {loss: 0} | ({"style": 0} if loss == "perceptual" else {})
            rows.append(_variant(f"no-{loss}", f"Without the {loss} loss", **off))
            continue
        absent = _variant(f"no-{loss}", f"Without the {loss} loss")
        added = _variant(f"with-{loss}", f"With the {loss} loss", **{loss: weight})
        rows.append(replace(absent, left_out="the recipe has no such loss"))
        rows.append(replace(added, note=f"added at a weight of {weight}"))
    if train["sheet"]:
        rows.append(_variant("no-sheet", "Without the loss on the normalized iris", sheet=0))
    if train["deconvolution"]:
        rows.append(_variant("no-deconvolution", "Without deconvolution", deconvolution=0))
    return _plan(
        measures=_measures(params),
        title="What each part of Gformer is worth",
        source="Table II",
        rows=_with_reference_rows(params, rows),
        notes=[_DIFFERENCES_FROM_PAPER],
    )


def baselines(params: Params) -> StudyPlan:
    labels = {"unet": "U-Net"} | {label.lower(): label for label in _PUBLISHED}
    rows = [
        replace(
            _variant(name, labels.get(name, name), network=name),
            equal_time=True,
            left_out="" if name in BODIES else "not built",
        )
        for name in dict.fromkeys((*BODIES, *labels))
    ]
    equal_terms = (
        "Each network trains for about as long as Gformer does, not counting its prior, and with "
        "its losses, optimiser, packing and residual path: so ESRGAN stands for its generator. "
        "Where the recipe packs pixels, the baselines are of a small size too."
    )
    return _plan(
        measures=_measures(params),
        title="Gformer beside other restorers",
        source="Table I",
        rows=_with_reference_rows(params, rows),
        notes=[_DIFFERENCES_FROM_PAPER, equal_terms],
    )


def _measures(params: Params) -> tuple[Measure, ...]:
    """The first two decide the verdict, so they suit the damage that the recipe trains on."""
    if params["iris_train"]["degradation"] == "camera":
        return *_ON_FRAMES, *_ON_CROPS
    return *_ON_CROPS, *_ON_FRAMES


def _variant(name: str, label: str, **train: object) -> StudyRow:
    changes = {f"iris_train.{key}": value for key, value in train.items()}
    return StudyRow(name, label, changes, _paper_figures(name), against="gformer")


def _with_reference_rows(params: Params, variants: list[StudyRow]) -> list[StudyRow]:
    return [
        StudyRow("degraded", "Degraded", paper=_paper_figures("degraded"), condition="degraded"),
        StudyRow("gformer", "Gformer", paper=_paper_figures("gformer"), against="degraded"),
        reseeded(params, "iris_train", against="gformer"),
        *variants,
        StudyRow("clean", "Clean", paper=_paper_figures("clean"), condition="clean"),
    ]


def _paper_figures(name: str) -> dict[str, float]:
    return dict(zip(_COLUMNS, _PAPER.get(name, ()), strict=False))
