"""Compares two iris images with the matcher that evaluation uses."""

from dataclasses import dataclass
from os import PathLike

from biorestore.errors import UnusableImageError, UserError
from biorestore.images.inputs import ImageInput, read_input
from biorestore.images.record import is_synthesised
from biorestore.iris.matchers.iris_code import (
    DEFAULT_THRESHOLD,
    IrisCode,
    encode,
    hamming_distances,
)
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from biorestore.iris.normalization import normalize
from biorestore.iris.quality import measure_quality
from biorestore.iris.segmentation import OFF_AXIS, segment
from biorestore.result import Result, Status


@dataclass(frozen=True)
class Match:
    """It is true if the irises match, which is when `distance` is at most `threshold`."""

    distance: float
    threshold: float
    match: bool
    restored: list[str]  # The inputs that hold synthesised detail, by path or by place.

    def __bool__(self) -> bool:
        return self.match


@dataclass(frozen=True)
class _Capture:
    name: str
    code: IrisCode
    sharp: bool
    restored: bool


def match(
    first: ImageInput | Result, second: ImageInput | Result, threshold: float | None = None
) -> Match:
    """Says whether two near-infrared images show the same iris. One must be a sharp original.

    Raises UserError if they can't be compared. The default threshold suits IIT Delhi's camera.
    """
    threshold = DEFAULT_THRESHOLD if threshold is None else threshold
    if not 0 <= threshold <= 0.5:
        raise UserError(f"The threshold {threshold} is no distance: give one from 0 to 0.5.")
    probe, reference = captures = _read(first, "the first image"), _read(second, "the second image")
    if all(capture.restored or not capture.sharp for capture in captures):
        raise UserError(
            f"Both {probe.name} and {reference.name} are blurred or restored, and such irises "
            "match by chance: make one of them a sharp, original capture."
        )
    distance = round(float(hamming_distances([probe.code], [reference.code])[0, 0]), 4)
    if distance == FAILURE_DISTANCE:
        raise UserError(
            f"Too little of the same part of an iris shows in {probe.name} and {reference.name}: "
            "give images of wide-open eyes."
        )
    restored = [capture.name for capture in captures if capture.restored]
    return Match(distance, threshold, distance <= threshold, restored)


def _read(source: ImageInput | Result, place: str) -> _Capture:
    name = str(source) if isinstance(source, str | PathLike) else place
    try:
        if not isinstance(source, Result):
            image, _ = read_input(source)
            restored = is_synthesised(image.text_entries)
        elif source.output:
            image, restored = source.output, source.status is Status.RESTORED
        else:
            raise UserError(f"Can't match {name}, which has no output: {source.reason}.")
        frame = image.as_mode("L")
        iris = segment(frame)
    except UnusableImageError as error:
        advice = "" if str(error) == OFF_AXIS else "; give a near-infrared image of an eye"
        raise UserError(f"Can't match {name}: {error}{advice}.") from None
    sharp = measure_quality(frame, iris).is_in_focus
    return _Capture(name, encode(normalize(frame, iris)), sharp, restored)
