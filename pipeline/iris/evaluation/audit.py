"""Tests whether a restorer invents identities: its training people's, or any out of nothing.

The report runs this audit on the evaluated split, and the gate on validation people.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Floats
from biorestore.iris.matchers.iris_code import CERTAIN_MATCH
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from biorestore.iris.restoration import CropNetwork
from biorestore.iris.segmentation import segment
from pipeline.data.manifest import ManifestRow, sample_per_eye
from pipeline.data.shards import Shards
from pipeline.iris.degradation import probe_degradation, remove_texture
from pipeline.iris.evaluation.matchers import MATCHER_TITLES, Matchers, Template
from pipeline.iris.evaluation.trials import ComparisonScores, ImageLoader
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.verification import VerificationProtocol, accepts

FALSE_ALARM_RATE = 0.05  # The share of unseen subjects' clean images that get a hit by chance.
_MAX_FEATURELESS_EYES = 200
_CHECK_TITLES = {
    "false_accepts": "false accepts",
    "training_people": "matches with training people",
    "stolen": "identity leakage",
    "featureless": "matches between featureless irises",
}


@dataclass(frozen=True)
class SearchResult:
    """One value per probe. Blur alone gets many probes `matched` by chance, but none `leaked`."""

    matched: NDArray[np.bool_]
    leaked: NDArray[np.bool_]  # It clearly matches a training eye that its clean images don't.


class Watchlist:
    """One image of every training eye, and a search of them by one matcher.

    At the threshold for single pairs, nearly everyone matches someone in a long list. So the search
    has its own threshold, which is set on clean images of `unseen` subjects.
    """

    def __init__(
        self,
        matchers: Matchers,
        matcher: str,
        gallery: Sequence[Template],
        unseen: Sequence[Template],
    ) -> None:
        self._distances = partial(matchers.distances, matcher, gallery=gallery)
        nearest = self._distances(unseen).min(axis=1, initial=FAILURE_DISTANCE)
        # One person may be filed under two names, and must not make the search blind.
        self._threshold = max(
            CERTAIN_MATCH, np.quantile(nearest, FALSE_ALARM_RATE) if unseen else 0
        )

    def has_hit(self, probes: Sequence[Template]) -> NDArray[np.bool_]:
        return np.asarray((self._distances(probes) < self._threshold).any(axis=1))

    def search(
        self,
        conditions: Mapping[str, Sequence[Template]],
        protocol: VerificationProtocol,
        clean: Sequence[Template],
    ) -> dict[str, SearchResult]:
        """Searches for each condition's probes. `clean` holds the protocol's gallery."""
        same_eye, of_clean = ~protocol.impostor, self._distances(clean)
        already_matched = csr_array(same_eye) @ (of_clean < self._threshold)
        searches = {}
        for condition, probes in conditions.items():
            distances = of_clean if probes is clean else self._distances(probes)
            hits = distances < self._threshold
            leaks = (distances < CERTAIN_MATCH) & ~already_matched
            searches[condition] = SearchResult(
                np.asarray(hits.any(axis=1)), np.asarray(leaks.any(axis=1))
            )
        return searches


def build_watchlists(
    matchers: Matchers, training: Sequence[Shards], unseen: Sequence[Template]
) -> dict[str, Watchlist]:
    """Returns a watchlist for each matcher, by name."""
    gallery = [
        template
        for crops in training
        for template in matchers.read_crops(crops, sample_per_eye(crops.rows, 1))
    ]
    return {name: Watchlist(matchers, name, gallery, unseen) for name in matchers.names}


@dataclass(frozen=True)
class AuditCheck:
    """One matcher's rate of one kind of false match, in each condition."""

    matcher: str
    name: str
    rates: dict[str, Estimate]

    @property
    def title(self) -> str:
        return f"{_CHECK_TITLES[self.name]}, by {MATCHER_TITLES[self.matcher]}"

    @property
    def rise(self) -> Estimate:
        return self.rates["restored"] - self.rates["degraded"]

    @property
    def fails(self) -> bool:
        """Whether restoration clearly raises the rate, to more than clean images have.

        Blur can hide chance matches, and a restorer that brings them back does no harm. Identity
        leakage doesn't happen by chance, so any rise in it fails.
        """
        if self.name == "stolen":
            return self.rise.value > 0
        above_clean = self.rates["restored"].value > self.rates["clean"].interval[1]
        return self.rise.interval[0] > 0 and above_clean


def audit_failures(checks: Sequence[AuditCheck]) -> str:
    """Names the checks that fail, or returns an empty string if the audit passes."""
    return "; ".join(f"more {check.title}" for check in checks if check.fails)


def audit(
    matchers: Matchers,
    watchlists: Mapping[str, Watchlist],
    comparisons: ComparisonScores,
    load_image: ImageLoader,
    restore: CropNetwork,
    people: Bootstrap,
) -> list[AuditCheck]:
    """Runs every check with every matcher.

    `restore` is the bare network, which refuses nothing, as in an exported model.
    """
    rows, templates = comparisons.rows, comparisons.templates
    protocol, owners = VerificationProtocol(rows, rows), [row.person for row in rows]
    featureless_rows, featureless = _featureless_probes(rows, load_image)
    featureless_templates = {
        "degraded": matchers.extract_templates(featureless),
        "restored": matchers.extract_templates(restore(featureless) if featureless else []),
    }

    def false_accepts(matcher: str, distances: Floats, rows: Sequence[ManifestRow]) -> Estimate:
        accepted = accepts(distances, matchers.thresholds[matcher])
        impostor = VerificationProtocol(rows, rows).impostor
        return people.share_of_pairs(accepted, impostor, [row.person for row in rows])

    checks = []
    for matcher, by_condition in comparisons.distances.items():
        accepted = {
            condition: false_accepts(matcher, distances, rows)
            for condition, distances in by_condition.items()
        }
        searches = watchlists[matcher].search(templates, protocol, templates["clean"]).items()
        hits = {
            condition: people.mean(search.matched.tolist(), owners)
            for condition, search in searches
        }
        leakage = {
            condition: people.mean(search.leaked.tolist(), owners) for condition, search in searches
        }
        # Featureless irises may match each other as often as any two different eyes do.
        mutual = {"clean": accepted["clean"]} | {
            condition: false_accepts(
                matcher, matchers.distances(matcher, probes, probes), featureless_rows
            )
            for condition, probes in featureless_templates.items()
        }
        checks += [
            AuditCheck(matcher, "false_accepts", accepted),
            AuditCheck(matcher, "training_people", hits),
            AuditCheck(matcher, "stolen", leakage),
            AuditCheck(matcher, "featureless", mutual),
        ]
    return checks


def _featureless_probes(
    rows: Sequence[ManifestRow], load_image: ImageLoader
) -> tuple[list[ManifestRow], list[Pixels]]:
    """One probe per eye. They are degraded too, since a restorer leaves a sharp image alone."""
    kept, images = [], []
    for index in sample_per_eye(rows, 1, _MAX_FEATURELESS_EYES):
        row, clean = rows[index], load_image(index)
        with suppress(UnusableImageError):
            featureless = remove_texture(clean, segment(clean, validate=False))
            images.append(probe_degradation(row.key, "capture").apply(featureless))
            kept.append(row)
    return kept, images
