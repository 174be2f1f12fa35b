"""Measures each model, as `restore` runs it, on the same validation probes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from biorestore.images.decoding import decode_original
from biorestore.images.pixels import ImageData, Pixels
from biorestore.iris.geometry import Floats
from biorestore.iris.restoration import CropNetwork
from pipeline.core import paths
from pipeline.core.progress import track
from pipeline.core.seeds import seed_for
from pipeline.data.manifest import Manifest, ManifestRow, sample_per_eye
from pipeline.data.shards import Shards
from pipeline.iris.calibration.threshold import IMAGES_PER_EYE, MAX_EYES
from pipeline.iris.cameras import BLURRED_CONDITIONS
from pipeline.iris.datasets.frames import read_frame
from pipeline.iris.degradation import DegradationModel
from pipeline.iris.evaluation.audit import AuditCheck, Watchlist, audit, build_watchlists
from pipeline.iris.evaluation.matchers import EXTERNAL, IRIS_CODE, Matchers, Template, open_matchers
from pipeline.iris.evaluation.trials import compare_conditions
from pipeline.iris.inference import load_iris_restorer
from pipeline.iris.params import ExternalMatcherParams
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.verification import VerificationProtocol, accepts
from pipeline.site.gate.people import poor_probes
from pipeline.site.gate.scores import (
    BASE,
    CHALLENGER,
    NO_RESTORATION,
    SITE,
    Evidence,
    Mask,
    MatcherScores,
    ProbeScores,
)
from pipeline.training.model_file import ModelFile

_GROUPS = {paths.IRIS_CROPS: BASE, paths.CAPTURE_CROPS: SITE}
_RESAMPLES = 1000
_TYPICAL_IMPOSTOR = 0.45  # A typical impostor distance, which caps the nearest one.


@dataclass(frozen=True)
class _Probe:
    group: str
    row: ManifestRow
    frame: Pixels
    clean: Pixels | None  # The crop for the gallery and the audit. A poor capture has none.


def gather_evidence(
    models: Mapping[str, ModelFile], degradation: DegradationModel, external: ExternalMatcherParams
) -> Evidence:
    """Scores the models, which are keyed by role, beside no restoration.

    The external matcher, if there is one, comes first and so judges the gain: it is the one that
    the site will use.
    """
    challenger = load_iris_restorer(models[CHALLENGER])
    probes = list(_probes(challenger.limits.window_radii))
    enrolled = [probe for probe in probes if probe.clean is not None]
    rows, people = [probe.row for probe in enrolled], [probe.row.person for probe in probes]
    clean = [probe.clean for probe in enrolled if probe.clean is not None]
    protocol = VerificationProtocol([probe.row for probe in probes], rows)
    genuine, impostor = protocol.genuine, protocol.impostor
    usable = genuine.any(axis=1) & impostor.any(axis=1)
    groups = {
        group: usable & np.array([probe.group == group for probe in probes], bool)
        for group in (SITE, BASE)
    }
    # A poor capture may be a training person's, filed under the wrong name.
    has_sure_label = np.array([probe.clean is not None for probe in probes], bool)
    with open_matchers(external) as matchers:
        gallery = matchers.extract_templates(clean)
        matchers.calibrate(gallery, rows, [probe.group for probe in enrolled])
        watchlists = build_watchlists(matchers, _real_shards("train"), gallery)
        templates_by_model = {
            NO_RESTORATION: matchers.extract_templates([probe.frame for probe in probes])
        }
        templates_by_model |= {
            role: list(_restored_templates(matchers, model, probes))
            for role, model in models.items()
        }
        by_matcher = []
        for name in (EXTERNAL, IRIS_CODE) if EXTERNAL in matchers.names else (IRIS_CODE,):
            scores, searches = {}, watchlists[name].search(templates_by_model, protocol, gallery)
            for role, templates in templates_by_model.items():
                distances = matchers.distances(name, templates, gallery)
                accepted = accepts(distances, matchers.thresholds[name])
                scores[role] = ProbeScores(
                    margin=_margins(distances, genuine, impostor),
                    true_accepts=_masked_mean(accepted, genuine),
                    false_accepts=_masked_mean(accepted, impostor),
                    training_matches=searches[role].matched.astype(float),
                    identity_leakage=(searches[role].leaked & has_sure_label).astype(float),
                )
            by_matcher.append(
                MatcherScores(name, matchers.thresholds[name], people, groups, scores)
            )
        checks = _audit(matchers, watchlists, rows, clean, degradation, challenger.network)
        return Evidence(by_matcher, checks)


def _audit(
    matchers: Matchers,
    watchlists: Mapping[str, Watchlist],
    rows: list[ManifestRow],
    clean: list[Pixels],
    degradation: DegradationModel,
    network: CropNetwork,
) -> list[AuditCheck]:
    """Runs the evaluation report's audit on the gallery's people."""
    if not rows:
        return []
    # Keys are hashes, so in their order the first eyes are a fair sample of base and site.
    order = sorted(range(len(rows)), key=lambda index: rows[index].key)
    rows = [rows[index] for index in order]
    read_image = [clean[index] for index in order].__getitem__
    comparisons = compare_conditions(
        matchers, rows, read_image, degradation, network, full_reference={}
    )
    bootstrap = Bootstrap([row.person for row in rows], _RESAMPLES)
    return audit(matchers, watchlists, comparisons, read_image, network, bootstrap)


def _restored_templates(
    matchers: Matchers, model: ModelFile, probes: list[_Probe]
) -> Iterator[Template]:
    restore = load_iris_restorer(model)
    for probe in track(probes, f"Restoring probes with {model.name}", len(probes)):
        restored = restore(ImageData(probe.frame)).output
        yield matchers.extract_templates([restored.pixels])[0] if restored else Template()


def _real_shards(split: str) -> list[Shards]:
    """Leaves synthetic data out, since it is no evidence about real eyes."""
    sets = (Shards(folder, split) for folder in _GROUPS)
    return [crops for crops in sets if not crops.manifest.is_sample]


def _probes(window_radii: float) -> Iterator[_Probe]:
    """Yields good frames, each in one simulated condition, then the poor captures as they came."""
    for crops in _real_shards("val"):
        for index in sample_per_eye(crops.rows, IMAGES_PER_EYE, MAX_EYES):
            row = crops.rows[index]
            condition = BLURRED_CONDITIONS[seed_for("gate", row.key) % len(BLURRED_CONDITIONS)]
            frame = condition.capture(*read_frame(crops, index, window_radii), row.key)
            yield _Probe(_GROUPS[crops.folder], row, frame, crops.image(index))
    for row in poor_probes(Manifest.read(paths.CAPTURE_CROPS)):
        yield _Probe(
            SITE, row, decode_original((paths.CAPTURES / row.source).read_bytes(), "L"), None
        )


def _margins(distances: Floats, genuine: Mask, impostor: Mask) -> NDArray[np.floating]:
    """Returns each probe's margin, as `ProbeScores` defines it."""
    nearest_impostor = distances.min(axis=1, where=impostor, initial=_TYPICAL_IMPOSTOR)
    return np.asarray((nearest_impostor - _masked_mean(distances, genuine)).clip(min=0))


def _masked_mean(values: NDArray[np.generic], mask: Mask) -> NDArray[np.floating]:
    return np.asarray(np.sum(values, axis=1, where=mask) / mask.sum(axis=1).clip(min=1))
