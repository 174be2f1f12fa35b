"""Recognition of whole frames from simulated cameras, before and after the code of `restore`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from biorestore.circles import Iris
from biorestore.images.pixels import ImageData, Pixels
from biorestore.iris.geometry import Floats, crop_box
from biorestore.iris.restoration import IrisRestorer
from biorestore.result import Status
from pipeline.core.progress import track
from pipeline.data.shards import Shards
from pipeline.iris.calibration.threshold import TARGET_FAR
from pipeline.iris.cameras import BLURRED_CONDITIONS
from pipeline.iris.datasets.frames import read_frame
from pipeline.iris.degradation import probe_degradation
from pipeline.iris.evaluation.matchers import Matchers, Template
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.verification import RocCurves, VerificationProtocol, accepts

_BATCH_SIZE = 256
Capture = Callable[[Pixels, Iris, str], Pixels]  # From a clean frame, its iris and its key.


@dataclass(frozen=True)
class FrameRates:
    """One matcher's rates in one condition. Each dict is by metric, as metrics.json has them."""

    degraded: dict[str, Estimate]
    restored: dict[str, Estimate]
    rescued: int
    lost: int

    @property
    def gain(self) -> dict[str, Estimate]:
        return {name: self.restored[name] - self.degraded[name] for name in self.degraded}


@dataclass(frozen=True)
class ConditionResults:
    name: str
    title: str
    by_matcher: dict[str, FrameRates]
    statuses: Counter[Status]
    example: tuple[Pixels, Pixels, Pixels]  # The first probe: as captured, restored and clean.


def _paper(frame: Pixels, iris: Iris, key: str) -> Pixels:
    """The paper's lengths are for a crop of 2.3 iris radii."""
    return probe_degradation(key, "paper").apply(frame, crop_box(iris, 2.3).width)


CAPTURES: dict[str, tuple[str, Capture]] = {
    **{condition.name: (condition.title, condition.capture) for condition in BLURRED_CONDITIONS},
    "paper": ("The paper's degradation", _paper),
    "clean": ("Clean", lambda frame, _iris, _key: frame),
}


def evaluate_frames(
    matchers: Matchers, shards: Shards, restore: IrisRestorer, probes: int, people: Bootstrap
) -> list[ConditionResults]:
    """The first `probes` frames, in each condition, against all the clean frames."""
    window_radii = restore.limits.window_radii
    gallery = matchers.extract_batches(
        [read_frame(shards, index, window_radii)[0] for index in indices]
        for indices in shards.batches(_BATCH_SIZE)
    )
    rows = shards.rows[:probes]
    frames = [read_frame(shards, index, window_radii) for index in range(len(rows))]
    protocol, results = VerificationProtocol(rows, shards.rows), []
    for name, (title, capture) in track(CAPTURES.items(), "Restoring frames", len(CAPTURES)):
        inputs = [capture(*frame, row.key) for frame, row in zip(frames, rows, strict=True)]
        outputs = [restore(ImageData(frame)) for frame in inputs]
        before = matchers.extract_templates(inputs)
        after = _templates(matchers, [one.output.pixels if one.output else None for one in outputs])
        by_matcher = {}
        for matcher, threshold in matchers.thresholds.items():
            distances = matchers.distances(matcher, before + after, gallery)
            by_matcher[matcher] = _rates(
                distances[: len(rows)], distances[len(rows) :], threshold, protocol, people
            )
        shown = outputs[0].output.pixels if outputs[0].output else np.zeros_like(inputs[0])
        statuses = Counter(output.status for output in outputs)
        example = inputs[0], shown, frames[0][0]
        results.append(ConditionResults(name, title, by_matcher, statuses, example))
    return results


def _templates(matchers: Matchers, images: Sequence[Pixels | None]) -> list[Template]:
    """A refused frame has no image, and its empty template matches no one."""
    present = iter(matchers.extract_templates([image for image in images if image is not None]))
    return [Template() if image is None else next(present) for image in images]


def _rates(
    before: Floats,
    after: Floats,
    threshold: float,
    protocol: VerificationProtocol,
    people: Bootstrap,
) -> FrameRates:
    def rates(distances: Floats) -> dict[str, Estimate]:
        curves = RocCurves(distances, protocol, people)
        tar, far = curves.at_threshold(threshold)
        return {
            "tar_at_far_0_001": curves.tar_at(TARGET_FAR),
            "frr_at_threshold": Estimate(1 - tar.draws),
            "far_at_threshold": far,
        }

    was, now = (protocol.recognised(accepts(one, threshold)) for one in (before, after))
    return FrameRates(rates(before), rates(after), int((now & ~was).sum()), int((was & ~now).sum()))
