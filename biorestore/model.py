"""A model that is ready to restore. Python, `restore` and `serve` all go through it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from numpy.typing import ArrayLike

from biorestore import matching
from biorestore.circles import Iris
from biorestore.errors import TooLargeError, UnusableImageError, UserError
from biorestore.face.detection import detector_file
from biorestore.face.restoration import FaceNetwork, FaceRestorer
from biorestore.images.decoding import MAX_PIXELS
from biorestore.images.inputs import ImageInput, read_input
from biorestore.images.pixels import ImageData
from biorestore.images.record import Record, is_synthesised
from biorestore.iris.restoration import IrisRestorer, OutputForm
from biorestore.model_info import ModelInfo
from biorestore.result import Result, Status

Restorer = Callable[[ImageData], Result]


class Model:
    """Restores irises or faces. Several threads may use one model at the same time."""

    def __init__(
        self, info: ModelInfo, network: IrisRestorer | FaceNetwork, detector: Path | None = None
    ) -> None:
        self.info, self._network, self._own_detector = info, network, detector

    def restore(
        self,
        image: ImageInput,
        *,
        crop: bool = False,
        keep_size: bool = False,
        iris: Iris | None = None,
        aligned: bool = False,
        landmarks: ArrayLike | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> Result:
        """Restores an array (grey or RGB), a Pillow image, or a file, by its path or its bytes.

        For irises, `crop` gives only the square around the iris, `keep_size` never enlarges the
        frame, and `iris` replaces segmentation with your own circles.

        For faces, `aligned` takes the image for one upright face, and `landmarks` replaces
        detection with your own: (5, 2) for each face, as the eyes, the nose tip and the mouth's
        corners, with each pair from left to right in the upright face.

        An image that can't be restored raises nothing: the result has the status and the reason.
        """
        restore = self.restorer(crop, keep_size, iris, aligned, landmarks)
        try:
            decoded, digest = read_input(image, min(max_pixels, MAX_PIXELS))
        except TooLargeError as error:
            return Result.refusal(f"{error}: crop it")
        except UnusableImageError as error:
            return Result(Status.ERROR, f"{error}: copy it again, or convert it to PNG")
        if is_synthesised(decoded.text_entries):
            return Result.refusal("already restored: give the original capture")
        result, info = restore(decoded), self.info
        record = Record(info.name, info.sha256, digest, result.status == "restored", info.warning)
        return replace(result, record=record)

    def match(self, first: ImageInput | Result, second: ImageInput | Result) -> matching.Match:
        """Like `biorestore.match`, at the threshold that was set on this model's own data."""
        if self.info.branch != "iris":
            raise UserError(f"{self.info.name} is a face model, and only irises can be matched.")
        return matching.match(first, second, self.info.threshold)

    def restorer(
        self,
        crop: bool = False,
        keep_size: bool = False,
        iris: Iris | None = None,
        aligned: bool = False,
        landmarks: ArrayLike | None = None,
    ) -> Restorer:
        """The part of `restore` that follows decoding."""
        if isinstance(self._network, IrisRestorer):
            if aligned or landmarks is not None:
                raise UserError(f"{self.info.name} is an iris model: give no option for faces.")
            if crop and keep_size:
                raise UserError("crop and keep_size ask for different outputs: give one.")
            form: OutputForm = "crop" if crop else "same size" if keep_size else "frame"
            return partial(replace(self._network, form=form), iris=iris)
        if crop or keep_size or iris:
            raise UserError(f"{self.info.name} is a face model: give no option for irises.")
        if aligned and landmarks is not None:
            raise UserError("aligned and landmarks both say where the face is: give one.")
        detector = None if aligned or landmarks is not None else self._detector
        return partial(FaceRestorer(self._network, detector), landmarks=landmarks)

    @cached_property
    def _detector(self) -> Path:
        return self._own_detector or detector_file()
