"""Whether a restorer invents identities: those of its training people, or any out of nothing.

The report runs this audit on its people, and the gate on validation people.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pipeline.data.images import Pixels, UnusableImageError
from pipeline.data.manifest import Row
from pipeline.data.shards import Shards
from pipeline.evaluation.intervals import Estimate, Resampling
from pipeline.evaluation.verification import Protocol, accepts
from pipeline.iris.degrade import degradation_of
from pipeline.iris.geometry import Floats, featureless
from pipeline.iris.locate import locate
from pipeline.iris.matcher import CLEAR
from pipeline.iris.pairwise import FAILED
from pipeline.iris.panel import TITLES, Panel, Template
from pipeline.iris.selection import few_per_eye
from pipeline.iris.trials import Comparisons, Images, Restorer

FALSE_ALARMS = 0.05  # The share of clean strangers whom the search takes for a training person.
FEATURELESS_EYES = 200
_CHECKS = {
    "false_accepts": "false accepts",
    "training_people": "matches with training people",
    "stolen": "stolen irises",
    "featureless": "matches between featureless irises",
}


@dataclass(frozen=True)
class Search:
    """A value a probe. Blur alone gets many `found` by chance, and none `stolen`."""

    found: NDArray[np.bool_]
    stolen: NDArray[np.bool_]  # Beyond doubt a training eye, which its owner's clean images aren't.


class Watchlist:
    """One image of every training eye, as one matcher searches them.

    At the threshold for single pairs nearly every stranger matches someone in a long list. So the
    search has its own, set on the clean `strangers`.
    """

    def __init__(
        self, panel: Panel, matcher: str, eyes: Sequence[Template], strangers: Sequence[Template]
    ) -> None:
        self._distances = partial(panel.distances, matcher, gallery=eyes)
        nearest = self._distances(strangers).min(axis=1, initial=FAILED)
        # One person may be filed under two names, and must not make the search blind.
        self._threshold = max(CLEAR, np.quantile(nearest, FALSE_ALARMS) if strangers else 0)

    def finds(self, probes: Sequence[Template]) -> NDArray[np.bool_]:
        return np.asarray((self._distances(probes) < self._threshold).any(axis=1))

    def search(
        self, arms: Mapping[str, Sequence[Template]], protocol: Protocol, clean: Sequence[Template]
    ) -> dict[str, Search]:
        """Each arm holds the protocol's probes, and `clean` its gallery."""
        same_eye = ~protocol.impostor
        their_own = same_eye.astype(np.float32) @ (self._distances(clean) < self._threshold) > 0
        searches = {}
        for arm, probes in arms.items():
            table = self._distances(probes)
            matches = table < self._threshold, (table < CLEAR) & ~their_own
            searches[arm] = Search(*(np.asarray(pairs.any(axis=1)) for pairs in matches))
        return searches


def watchlists_of(
    panel: Panel, training: Sequence[Shards], strangers: Sequence[Template]
) -> dict[str, Watchlist]:
    """By matcher."""
    eyes = [x for crops in training for x in panel.read_crops(crops, few_per_eye(crops.rows, 1))]
    return {name: Watchlist(panel, name, eyes, strangers) for name in panel.matchers}


@dataclass(frozen=True)
class Check:
    """One matcher's rate of one kind of false match, by arm."""

    matcher: str
    name: str
    rates: dict[str, Estimate]

    @property
    def title(self) -> str:
        return f"{_CHECKS[self.name]}, by {TITLES[self.matcher]}"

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


def failures(checks: Sequence[Check]) -> str:
    """In words, or empty if the audit passes."""
    return "; ".join(f"more {check.title}" for check in checks if check.fails)


def audit(
    panel: Panel,
    watchlists: Mapping[str, Watchlist],
    comparisons: Comparisons,
    image: Images,
    restore: Restorer,
    people: Resampling,
) -> list[Check]:
    """`restore` is the bare network, which refuses nothing, as in an exported model."""
    rows, templates = comparisons.rows, comparisons.templates
    protocol, owners = Protocol(rows, rows), [row.person for row in rows]
    empty_rows, empty = _emptied(rows, image)
    emptied = {
        "degraded": panel.read(empty),
        "restored": panel.read(restore(empty) if empty else []),
    }

    def false_accepts(matcher: str, table: Floats, rows: Sequence[Row]) -> Estimate:
        accepted = accepts(table, panel.thresholds[matcher])
        impostor = Protocol(rows, rows).impostor
        return people.share_of_pairs(accepted, impostor, [row.person for row in rows])

    checks = []
    for matcher, tables in comparisons.distances.items():
        accepted = {arm: false_accepts(matcher, table, rows) for arm, table in tables.items()}
        searches = watchlists[matcher].search(templates, protocol, templates["clean"]).items()
        found = {arm: people.mean(one.found.tolist(), owners) for arm, one in searches}
        stolen = {arm: people.mean(one.stolen.tolist(), owners) for arm, one in searches}
        # Featureless irises may match each other as often as any two different eyes do.
        mutual = {"clean": accepted["clean"]} | {
            arm: false_accepts(matcher, panel.distances(matcher, some, some), empty_rows)
            for arm, some in emptied.items()
        }
        checks += [
            Check(matcher, "false_accepts", accepted),
            Check(matcher, "training_people", found),
            Check(matcher, "stolen", stolen),
            Check(matcher, "featureless", mutual),
        ]
    return checks


def _emptied(rows: Sequence[Row], image: Images) -> tuple[list[Row], list[Pixels]]:
    """One of each eye. They are degraded too, since a restorer leaves a sharp image alone."""
    kept, images = [], []
    for index in few_per_eye(rows, 1, FEATURELESS_EYES):
        row, clean = rows[index], image(index)
        with suppress(UnusableImageError):
            images.append(
                degradation_of(row.key, "capture").apply(featureless(clean, locate(clean)))
            )
            kept.append(row)
    return kept, images
