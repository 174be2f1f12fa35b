"""Whether a restorer invents identities: those of its training people, or any out of nothing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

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


class Watchlist:
    """One image of every training eye, searched as a whole.

    At the threshold for single pairs nearly every stranger matches someone in a long list, and one
    stolen iris more would not show. So the search has its own, set on the clean `strangers`.
    """

    def __init__(self, panel: Panel, sets: Sequence[Shards], strangers: Sequence[Template]) -> None:
        self._panel = panel
        self.templates = [
            one for crops in sets for one in panel.read_crops(crops, few_per_eye(crops.rows, 1))
        ]
        # One person may be filed under two names, and must not make the search blind.
        self._thresholds = {
            name: max(CLEAR, float(np.quantile(self._nearest(name, strangers), FALSE_ALARMS)))
            for name in (panel.matchers if strangers else ())
        }

    def finds(self, matcher: str, probes: Sequence[Template]) -> NDArray[np.bool_]:
        return self._nearest(matcher, probes) < self._thresholds.get(matcher, CLEAR)

    def _nearest(self, matcher: str, probes: Sequence[Template]) -> NDArray[np.float32]:
        return self._panel.distances(matcher, probes, self.templates).min(axis=1, initial=FAILED)


@dataclass(frozen=True)
class Audit:
    """One matcher's shares, by arm."""

    training_people: dict[str, Estimate]  # Of probes that match one.
    featureless: dict[str, Estimate]  # Of pairs of emptied irises that match each other.
    prior_samples: float | None  # Of the prior's own images that match a training person.

    @property
    def rises(self) -> dict[str, Estimate]:
        checks = {"training_people": self.training_people, "featureless": self.featureless}
        return {name: arms["restored"] - arms["degraded"] for name, arms in checks.items()}


def audit(
    panel: Panel,
    watchlist: Watchlist,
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
    return {
        name: Audit(
            {
                arm: people.mean(watchlist.finds(name, probes).tolist(), owners)
                for arm, probes in trials.templates.items()
            },
            _mutual_matches(panel, name, emptied, rows, people),
            float(watchlist.finds(name, drawn).mean()) if drawn else None,
        )
        for name in panel.matchers
    }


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
