"""One source file to a screened crop, or to the reason why it gives none."""

from dataclasses import asdict, replace

from pipeline.data.images import UnusableImageError, to_png
from pipeline.data.manifest import Row
from pipeline.data.pictures import decode
from pipeline.data.survey import Entry
from pipeline.iris.geometry import crop
from pipeline.iris.locate import locate
from pipeline.iris.params import IrisCrop
from pipeline.iris.quality import measure


def screen_and_crop(params: IrisCrop, entry: Entry) -> tuple[Row, dict[str, bytes]]:
    if entry.row.reason:
        return entry.row, {}
    try:
        frame = decode(entry.read(), "L")
        iris = locate(frame)
    except UnusableImageError as error:
        return entry.row.rejected(str(error)), {}
    quality = measure(frame, iris)
    row = replace(entry.row, geometry=iris.as_numbers(), quality=asdict(quality))
    if quality.radius < params.min_radius:
        return row.rejected("iris too small (iris_crop.min_radius)"), {}
    if quality.visible < params.min_visible:
        return row.rejected("iris mostly hidden (iris_crop.min_visible)"), {}
    if quality.sharpness < params.min_sharpness:
        return row.rejected("blurred (iris_crop.min_sharpness)"), {}
    return row, {"png": to_png(crop(frame, iris, params.window_radii, params.size)[0])}
