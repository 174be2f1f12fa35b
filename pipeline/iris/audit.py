"""Whether a restorer invents identities: those of its training people, or any out of nothing."""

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
from pipeline.evaluation.verification import Curves, Protocol
from pipeline.iris.degrade import degradation_of
from pipeline.iris.geometry import featureless
from pipeline.iris.locate import locate
from pipeline.iris.matcher import CLEAR
from pipeline.iris.pairwise import FAILED
from pipeline.iris.panel import Panel, Template
from pipeline.iris.selection import few_per_eye
from pipeline.iris.trials import Restorer, Trials

FALSE_ALARMS = 0.05  # The share of clean strangers whom the search takes for a training person.
FEATURELESS_EYES = 200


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
class Audit:
    """One matcher's shares, by arm."""

    training_people: dict[str, Estimate]  # Of probes that match one.
    stolen: dict[str, Estimate]  # Of probes that do so beyond doubt.
    featureless: dict[str, Estimate]  # Of pairs of emptied irises that match each other.
    prior_samples: float | None  # Of the prior's own images that match a training person.

    @property
    def rises(self) -> dict[str, Estimate]:
        checks = {name: arms for name, arms in vars(self).items() if isinstance(arms, dict)}
        return {name: arms["restored"] - arms["degraded"] for name, arms in checks.items()}


def audit(
    panel: Panel,
    watchlists: Mapping[str, Watchlist],
    trials: Trials,
    restore: Restorer,
    samples: Sequence[Pixels],
    people: Resampling,
) -> dict[str, Audit]:
    """`samples` are the prior's, if the network has one."""
    rows, empty = _emptied(trials.crops)
    emptied = {
        "degraded": panel.read(empty),
        "restored": panel.read(restore(empty) if rows else []),
    }
    drawn, owners = panel.read(samples), [row.person for row in trials.crops.rows]
    protocol, audits = Protocol(trials.crops.rows, trials.crops.rows), {}
    for name, watchlist in watchlists.items():
        searches = watchlist.search(trials.templates, protocol, trials.templates["clean"])
        audits[name] = Audit(
            {arm: people.mean(one.found.tolist(), owners) for arm, one in searches.items()},
            {arm: people.mean(one.stolen.tolist(), owners) for arm, one in searches.items()},
            _mutual_matches(panel, name, emptied, rows, people),
            float(watchlist.finds(drawn).mean()) if drawn else None,
        )
    return audits


def _emptied(crops: Shards) -> tuple[list[Row], list[Pixels]]:
    """One of each eye. They are degraded too, since a restorer leaves a sharp image alone."""
    rows, images = [], []
    for index in few_per_eye(crops.rows, 1, FEATURELESS_EYES):
        row, image = crops.rows[index], crops.image(index)
        with suppress(UnusableImageError):
            images.append(
                degradation_of(row.key, "capture").apply(featureless(image, locate(image)))
            )
            rows.append(row)
    return rows, images


def _mutual_matches(
    panel: Panel,
    matcher: str,
    arms: Mapping[str, Sequence[Template]],
    rows: Sequence[Row],
    people: Resampling,
) -> dict[str, Estimate]:
    shares = {}
    for arm, templates in arms.items():
        curves = Curves(
            panel.distances(matcher, templates, templates), Protocol(rows, rows), people
        )
        _, accepted = curves.at_threshold(panel.thresholds[matcher])
        shares[arm] = Estimate(np.nan_to_num(accepted.draws))  # A draw may hold no pair.
    return shares
