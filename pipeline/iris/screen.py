"""One source file to a screened crop, or to the reason why it gives none."""

from dataclasses import asdict, replace

from pipeline.data.images import UnusableImageError, to_png
from pipeline.data.manifest import Row
from pipeline.data.pictures import decode
from pipeline.data.survey import Entry
from pipeline.iris.geometry import Iris, crop
from pipeline.iris.locate import locate
from pipeline.iris.params import IrisCrop
from pipeline.iris.quality import Quality, measure


def screen_and_crop(params: IrisCrop, entry: Entry) -> tuple[Row, dict[str, bytes]]:
    """A row that comes with its geometry and quality isn't located again."""
    row = entry.row
    if row.reason:
        return row, {}
    try:
        frame = decode(entry.read(), "L")
        iris = Iris.from_numbers(row.geometry) if row.geometry else locate(frame)
    except UnusableImageError as error:
        return row.rejected(str(error)), {}
    quality = Quality(**row.quality) if row.quality else measure(frame, iris)
    row = replace(row, geometry=iris.as_numbers(), quality=asdict(quality))
    if reason := objection(params, quality):
        return row.rejected(reason), {}
    return row, {"png": to_png(crop(frame, iris, params.window_radii, params.size)[0])}


def objection(params: IrisCrop, quality: Quality) -> str:
    """Why it is unfit to be a training target, if it is."""
    if quality.radius < params.min_radius:
        return "iris too small (iris_crop.min_radius)"
    if quality.visible < params.min_visible:
        return "iris mostly hidden (iris_crop.min_visible)"
    if quality.sharpness < params.min_sharpness:
        return "blurred (iris_crop.min_sharpness)"
    return ""
