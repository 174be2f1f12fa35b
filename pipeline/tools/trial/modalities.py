"""What differs between a trial of irises and one of faces: labels, templates and words."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from biorestore.errors import UnusableImageError
from biorestore.face.alignment import aligned_landmarks, head_side
from biorestore.face.detection import detect_faces
from biorestore.face.embedding import five_point_crop
from biorestore.images.pixels import Box, ImageData, Pixels, resize
from biorestore.images.upscaling import fill_transparent
from biorestore.iris.matchers.iris_code import IrisCode, encode, encode_frame
from biorestore.iris.normalization import normalize
from biorestore.iris.segmentation import NO_IRIS, segment
from biorestore.model import Model, Restorer
from biorestore.result import Result
from pipeline.face.datasets.readers import read_labelled_faces
from pipeline.iris.datasets.readers import read_irises

_THUMBNAIL_RADII = 1.25  # From the iris's centre to the thumbnail's edge.


@dataclass(frozen=True)
class Template:
    """What a matcher reads: an iris code, a face's crop, or a PNG. None never matches."""

    code: IrisCode | None = None
    crop: Pixels | None = None
    file: Path | None = None


@dataclass(frozen=True)
class Irises:
    name, subject, subjects = "iris", "eye", "eyes"
    unreadable, wanted = NO_IRIS, "near-infrared images of open eyes"
    reader = staticmethod(read_irises)

    def restorer(self, model: Model) -> Restorer:
        return model.restorer()

    def pixels(self, image: ImageData, restored: ImageData | None = None) -> Pixels:
        return image.as_mode("L")

    def enrol(self, frame: Pixels, for_command: bool) -> Template:
        """Unlike a probe, it must pass validation. Its code also shows an eye with two names."""
        with suppress(UnusableImageError):
            return Template(encode(normalize(frame, segment(frame))))
        return Template()

    def templates(self, copies: Sequence[Pixels], original: Pixels) -> list[Template]:
        return [Template(encode_frame(frame)) for frame in copies]

    def region(self, result: Result) -> Box | None:
        """The part of the input to show."""
        if "iris_radius" not in result.details:
            return None
        x, y, radius = (result.details[f"iris_{name}"] for name in ("x", "y", "radius"))
        reach = round(_THUMBNAIL_RADII * radius)
        return Box(round(x) - reach, round(y) - reach, 2 * reach, 2 * reach)


@dataclass(frozen=True)
class Faces:
    """`detector` is YuNet's file, or None if every image is one aligned face."""

    detector: Path | None
    name, subject, subjects = "face", "person", "people"
    unreadable, wanted = "no face found", "sharp photographs that each show one face"
    reader = staticmethod(read_labelled_faces)

    def restorer(self, model: Model) -> Restorer:
        return model.restorer(aligned=self.detector is None)

    def pixels(self, image: ImageData, restored: ImageData | None = None) -> Pixels:
        """At the size of its `restored` copy, so that the model gets no credit for mere size."""
        height, width = (restored or image).pixels.shape[:2]
        return resize(fill_transparent(image).as_mode("RGB"), width, height)

    def enrol(self, photograph: Pixels, for_command: bool) -> Template:
        return Template() if for_command else self.templates([photograph], photograph)[0]

    def templates(self, copies: Sequence[Pixels], original: Pixels) -> list[Template]:
        """Of the largest face in the original, so that every copy is cropped in the same place."""
        if self.detector is None:
            faces = [aligned_landmarks(*original.shape[:2])]
        elif not (faces := detect_faces(original, self.detector)):
            return [Template() for _ in copies]
        face = max(faces, key=head_side)
        return [Template(crop=five_point_crop(x, face * len(x) / len(original))) for x in copies]

    def region(self, result: Result) -> Box | None:
        return max(result.face_boxes, key=lambda box: box.width * box.height, default=None)


Modality = Irises | Faces
