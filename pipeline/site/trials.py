"""The gate's experiment: each model, as `restore` runs it, on the same validation probes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline import paths
from pipeline.data.images import Pixels
from pipeline.data.manifest import Manifest, Row
from pipeline.data.pictures import Picture, decode
from pipeline.data.shards import Shards
from pipeline.evaluation.intervals import Resampling
from pipeline.evaluation.verification import Protocol, accepts
from pipeline.iris.audit import Check, Watchlist, audit, watchlists_of
from pipeline.iris.degrade import Recipe, degradation_of
from pipeline.iris.geometry import Floats
from pipeline.iris.panel import CODE, OWN, Panel, Template, convened
from pipeline.iris.params import OwnMatcher
from pipeline.iris.restore import IrisRestorer
from pipeline.iris.selection import few_per_eye
from pipeline.iris.threshold import EYES, PER_EYE
from pipeline.iris.trials import Restorer, compare_arms
from pipeline.progress import track
from pipeline.restoring.model import Model
from pipeline.site.gate import BASE, CHALLENGER, NONE, SITE, Evidence, Mask, MatcherScores, Scores

_GROUPS = {paths.IRIS_CROPS: BASE, paths.CAPTURE_CROPS: SITE}
_RESAMPLES = 1000
_STRANGER = 0.45  # The nearest other eye is taken to lie no further than a typical one.


@dataclass(frozen=True)
class _Probe:
    group: str
    row: Row
    frame: Pixels
    clean: Pixels | None  # What goes into the gallery.


def gather(models: Mapping[str, Model], recipe: Recipe, own: OwnMatcher) -> Evidence:
    """The user's matcher comes first, if there is one: it is what the site will use."""
    probes = list(_probes(recipe))
    enrolled = [probe for probe in probes if probe.clean is not None]
    rows, people = [probe.row for probe in enrolled], [probe.row.person for probe in probes]
    clean = [probe.clean for probe in enrolled if probe.clean is not None]
    protocol = Protocol([probe.row for probe in probes], rows)
    genuine, impostor = protocol.genuine, protocol.impostor
    usable = genuine.any(axis=1) & impostor.any(axis=1)
    groups = {
        group: usable & np.array([probe.group == group for probe in probes], bool)
        for group in (SITE, BASE)
    }
    # A poor capture may be a training person's, filed under the wrong name.
    certain = np.array([probe.clean is not None for probe in probes], bool)
    with convened(own) as panel:
        gallery = panel.read(clean)
        panel.calibrate(gallery, rows, [probe.group for probe in enrolled])
        watchlists = watchlists_of(panel, _real("train"), gallery)
        arms = {NONE: panel.read([probe.frame for probe in probes])}
        arms |= {arm: list(_restored(panel, model, probes)) for arm, model in models.items()}
        matchers = []
        for name in (OWN, CODE) if OWN in panel.matchers else (CODE,):
            scores, searches = {}, watchlists[name].search(arms, protocol, gallery)
            for arm, templates in arms.items():
                table = panel.distances(name, templates, gallery)
                accepted = accepts(table, panel.thresholds[name])
                scores[arm] = Scores(
                    lead=_leads(table, genuine, impostor),
                    true_accepts=_mean(accepted, genuine),
                    false_accepts=_mean(accepted, impostor),
                    training_matches=searches[arm].found.astype(float),
                    stolen=(searches[arm].stolen & certain).astype(float),
                )
            matchers.append(MatcherScores(name, panel.thresholds[name], people, groups, scores))
        network = IrisRestorer(models[CHALLENGER]).restore_crops
        return Evidence(matchers, _audit(panel, watchlists, rows, clean, recipe, network))


def _audit(
    panel: Panel,
    watchlists: Mapping[str, Watchlist],
    rows: list[Row],
    clean: list[Pixels],
    recipe: Recipe,
    network: Restorer,
) -> list[Check]:
    """The report's trials and audit, on these people."""
    if not rows:
        return []
    # Keys are hashes, so in their order the first eyes are a fair draw from base and site.
    order = sorted(range(len(rows)), key=lambda index: rows[index].key)
    rows, image = [rows[index] for index in order], [clean[index] for index in order].__getitem__
    comparisons = compare_arms(panel, rows, image, recipe, network, fidelity={})
    people = Resampling([row.person for row in rows], _RESAMPLES)
    return audit(panel, watchlists, comparisons, image, network, people)


def _restored(panel: Panel, model: Model, probes: list[_Probe]) -> Iterator[Template]:
    restore = IrisRestorer(model)
    for probe in track(probes, f"Trying {model.name}", len(probes)):
        restored = restore(Picture(probe.frame)).picture
        yield panel.read([restored.pixels])[0] if restored else Template()


def _real(split: str) -> list[Shards]:
    """Drawn eyes are no evidence for real ones, nor against."""
    sets = (Shards(folder, split) for folder in _GROUPS)
    return [crops for crops in sets if not crops.manifest.is_sample]


def _probes(recipe: Recipe) -> Iterator[_Probe]:
    """Good crops degraded by their keys, then the site's poor captures as they came."""
    for crops in _real("val"):
        for index in few_per_eye(crops.rows, PER_EYE, EYES):
            row, clean = crops.rows[index], crops.image(index)
            degraded = degradation_of(row.key, recipe).apply(clean)
            yield _Probe(_GROUPS[crops.folder], row, degraded, clean)
    poor = [row for row in Manifest.read(paths.CAPTURE_CROPS).left_out() if row.split == "val"]
    for row in (poor[index] for index in few_per_eye(poor, PER_EYE, EYES)):
        yield _Probe(SITE, row, decode((paths.CAPTURES / row.source).read_bytes(), "L"), None)


def _leads(table: Floats, genuine: Mask, impostor: Mask) -> NDArray[np.floating]:
    nearest_other = table.min(axis=1, where=impostor, initial=_STRANGER)
    return np.asarray((nearest_other - _mean(table, genuine)).clip(min=0))


def _mean(values: NDArray[np.generic], trials: Mask) -> NDArray[np.floating]:
    return np.asarray(np.sum(values, axis=1, where=trials) / trials.sum(axis=1).clip(min=1))
