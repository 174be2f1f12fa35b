"""Turns one source file into an aligned face, or gives the reason why not."""

from dataclasses import asdict, replace
from pathlib import Path

from biorestore.errors import UnusableImageError
from biorestore.face.alignment import CELEBA_WINDOW, window_for
from biorestore.face.detection import detect_largest_face
from biorestore.images.decoding import decode_original
from biorestore.images.pixels import to_png
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry
from pipeline.face.datasets import celeba
from pipeline.face.datasets.landmarks import LANDMARK_COLUMNS, landmarks_of
from pipeline.face.params import FaceAlignParams


def align_entry(
    params: FaceAlignParams, detector: Path | None, entry: Entry
) -> tuple[ManifestRow, dict[str, bytes]]:
    """CelebA's aligned images come with landmarks. Any other photograph needs `detector`."""
    row = entry.row
    if row.reason:
        return row, {}
    try:
        image = decode_original(entry.read(), "RGB")
        if row.layout == celeba.LAYOUT:
            if image.shape[1::-1] != celeba.IMAGE_SIZE:
                raise UnusableImageError("not 178x218, as CelebA's aligned pictures are")
            # The lists count whole pixels, whose centres lie half a pixel further on.
            landmarks, window = landmarks_of(row) + 0.5, CELEBA_WINDOW
        else:
            assert detector is not None
            landmarks = detect_largest_face(image, detector)
            window = window_for(landmarks, *image.shape[:2])
        if window.side < params.min_side:
            raise UnusableImageError("face too small (face_align.min_side)")
    except UnusableImageError as error:
        return row.rejected(str(error)), {}
    geometry = dict(
        zip(LANDMARK_COLUMNS, window.to_aligned(landmarks).ravel().tolist(), strict=True)
    )
    geometry |= {f"window_{name}": value for name, value in asdict(window).items()}
    return replace(row, geometry=geometry), {"png": to_png(window.crop(image))}
