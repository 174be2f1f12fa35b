"""Turns one source file into a crop that is fit for training, or gives the reason why not."""

from collections.abc import Mapping
from dataclasses import replace

from biorestore.circles import Iris
from biorestore.errors import UnusableImageError
from biorestore.images.decoding import decode_original
from biorestore.images.pixels import to_png
from biorestore.iris.geometry import crop_iris
from biorestore.iris.quality import measure_quality
from biorestore.iris.segmentation import segment
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry
from pipeline.iris.datasets.frames import frame_fields
from pipeline.iris.params import IrisCropParams


def screen_and_crop(params: IrisCropParams, entry: Entry) -> tuple[ManifestRow, dict[str, bytes]]:
    """A row that already has its geometry and quality isn't segmented again."""
    row = entry.row
    if row.reason:
        return row, {}
    try:
        frame = decode_original(entry.read(), "L")
        iris = Iris.from_numbers(row.geometry) if row.geometry else segment(frame, validate=False)
    except UnusableImageError as error:
        return row.rejected(str(error)), {}
    quality = row.quality or measure_quality(frame, iris).as_numbers()
    row = replace(row, geometry=iris.as_numbers(), quality=quality)
    if reason := rejection_reason(params, quality):
        return row.rejected(reason), {}
    crop = crop_iris(frame, iris, params.window_radii, params.size)[0]
    return row, {"png": to_png(crop), **frame_fields(frame, iris)}


def rejection_reason(params: IrisCropParams, quality: Mapping[str, float]) -> str:
    """Why a capture is unfit to be a training target, or an empty string if it is fit."""
    if quality["radius"] < params.min_radius:
        return "iris too small (iris_crop.min_radius)"
    if quality["visible"] < params.min_visible:
        return "iris mostly hidden (iris_crop.min_visible)"
    if quality["sharpness"] < params.min_sharpness:
        return "blurred (iris_crop.min_sharpness)"
    return ""
