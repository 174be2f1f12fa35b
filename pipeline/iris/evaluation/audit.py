"""Whether a restorer invents identities: those of its training people, or any out of nothing.

The report runs this audit on its people, and the gate on validation people.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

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
from pipeline.iris.evaluation.trials import ComparisonScores, Images
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.verification import VerificationProtocol, accepts

FALSE_ALARMS = 0.05  # The share of clean strangers whom the search takes for a training person.
FEATURELESS_EYES = 200
_CHECKS = {
    "false_accepts": "false accepts",
    "training_people": "matches with training people",
    "stolen": "stolen irises",
    "featureless": "matches between featureless irises",
}


@dataclass(frozen=True)
class SearchResult:
    """A value a probe. Blur alone gets many `found` by chance, and none `stolen`."""

    found: NDArray[np.bool_]
    leaked: NDArray[np.bool_]  # Beyond doubt a training eye, which its owner's clean images aren't.


class Watchlist:
    """One image of every training eye, as one matcher searches them.

    At the threshold for single pairs nearly every stranger matches someone in a long list. So the
    search has its own, set on the clean `strangers`.
    """

    def __init__(
        self,
        matchers: Matchers,
        matcher: str,
        eyes: Sequence[Template],
        strangers: Sequence[Template],
    ) -> None:
        self._distances = partial(matchers.distances, matcher, gallery=eyes)
        nearest = self._distances(strangers).min(axis=1, initial=FAILURE_DISTANCE)
        # One person may be filed under two names, and must not make the search blind.
        self._threshold = max(CERTAIN_MATCH, np.quantile(nearest, FALSE_ALARMS) if strangers else 0)

    def finds(self, probes: Sequence[Template]) -> NDArray[np.bool_]:
        return np.asarray((self._distances(probes) < self._threshold).any(axis=1))

    def search(
        self,
        arms: Mapping[str, Sequence[Template]],
        protocol: VerificationProtocol,
        clean: Sequence[Template],
    ) -> dict[str, SearchResult]:
        """Each arm holds the protocol's probes, and `clean` its gallery."""
        same_eye = ~protocol.impostor
        their_own = same_eye.astype(np.float32) @ (self._distances(clean) < self._threshold) > 0
        searches = {}
        for arm, probes in arms.items():
            table = self._distances(probes)
            matches = table < self._threshold, (table < CERTAIN_MATCH) & ~their_own
            searches[arm] = SearchResult(*(np.asarray(pairs.any(axis=1)) for pairs in matches))
        return searches


def build_watchlists(
    matchers: Matchers, training: Sequence[Shards], strangers: Sequence[Template]
) -> dict[str, Watchlist]:
    """By matcher."""
    eyes = [
        x for crops in training for x in matchers.read_crops(crops, sample_per_eye(crops.rows, 1))
    ]
    return {name: Watchlist(matchers, name, eyes, strangers) for name in matchers.names}


@dataclass(frozen=True)
class AuditCheck:
    """One matcher's rate of one kind of false match, by arm."""

    matcher: str
    name: str
    rates: dict[str, Estimate]

    @property
    def title(self) -> str:
        return f"{_CHECKS[self.name]}, by {MATCHER_TITLES[self.matcher]}"

    @property
    def rise(self) -> Estimate:
        return self.rates["restored"] - self.rates["degraded"]

    @property
    def fails(self) -> bool:
        """Whether restoring clearly raises the rate, to more than clean images have.

        Blur can hide chance matches, and a restorer that brings them back does no harm. A stolen
        iris is no chance match, so one is enough.
        """
        if self.name == "stolen":
            return self.rise.value > 0
        above_clean = self.rates["restored"].value > self.rates["clean"].interval[1]
        return self.rise.interval[0] > 0 and above_clean


def audit_failures(checks: Sequence[AuditCheck]) -> str:
    """In words, or empty if the audit passes."""
    return "; ".join(f"more {check.title}" for check in checks if check.fails)


def audit(
    matchers: Matchers,
    watchlists: Mapping[str, Watchlist],
    comparisons: ComparisonScores,
    image: Images,
    restore: CropNetwork,
    people: Bootstrap,
) -> list[AuditCheck]:
    """`restore` is the bare network, which refuses nothing, as in an exported model."""
    rows, templates = comparisons.rows, comparisons.templates
    protocol, owners = VerificationProtocol(rows, rows), [row.person for row in rows]
    empty_rows, empty = _featureless_probes(rows, image)
    emptied = {
        "degraded": matchers.read(empty),
        "restored": matchers.read(restore(empty) if empty else []),
    }

    def false_accepts(matcher: str, table: Floats, rows: Sequence[ManifestRow]) -> Estimate:
        accepted = accepts(table, matchers.thresholds[matcher])
        impostor = VerificationProtocol(rows, rows).impostor
        return people.share_of_pairs(accepted, impostor, [row.person for row in rows])

    checks = []
    for matcher, tables in comparisons.distances.items():
        accepted = {arm: false_accepts(matcher, table, rows) for arm, table in tables.items()}
        searches = watchlists[matcher].search(templates, protocol, templates["clean"]).items()
        found = {arm: people.mean(one.found.tolist(), owners) for arm, one in searches}
        stolen = {arm: people.mean(one.leaked.tolist(), owners) for arm, one in searches}
        # Featureless irises may match each other as often as any two different eyes do.
        mutual = {"clean": accepted["clean"]} | {
            arm: false_accepts(matcher, matchers.distances(matcher, some, some), empty_rows)
            for arm, some in emptied.items()
        }
        checks += [
            AuditCheck(matcher, "false_accepts", accepted),
            AuditCheck(matcher, "training_people", found),
            AuditCheck(matcher, "stolen", stolen),
            AuditCheck(matcher, "featureless", mutual),
        ]
    return checks


def _featureless_probes(
    rows: Sequence[ManifestRow], image: Images
) -> tuple[list[ManifestRow], list[Pixels]]:
    """One of each eye. They are degraded too, since a restorer leaves a sharp image alone."""
    kept, images = [], []
    for index in sample_per_eye(rows, 1, FEATURELESS_EYES):
        row, clean = rows[index], image(index)
        with suppress(UnusableImageError):
            images.append(
                probe_degradation(row.key, "capture").apply(
                    remove_texture(clean, segment(clean, validate=False))
                )
            )
            kept.append(row)
    return kept, images
