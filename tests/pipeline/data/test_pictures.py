import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from pipeline.data.images import UnusableImageError
from pipeline.data.pictures import TooLargeError, decode, read_picture
from pipeline.data.tensors import to_batch, to_images

RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)
COLOURS = np.dstack([RAMP, 255 - RAMP, RAMP // 2])


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "PNG"), ("RGB", "BMP"), ("P", "PNG"), ("RGBA", "TIFF"), ("L", "JPEG2000")],
)
def test_grey_reads_the_same_however_it_is_stored(mode, format):
    assert np.array_equal(decode(saved(Image.fromarray(RAMP).convert(mode), format), "L"), RAMP)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("format", ["PNG", "TIFF", "JPEG2000"])
def test_deep_images_are_scaled_not_clipped(bits, format):
    deep = Image.fromarray(RAMP.astype(np.uint16) << (bits - 8))
    assert np.array_equal(decode(saved(deep, format), "L"), RAMP)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_deep_colour_is_scaled_too(bits, suffix):
    data = cv2.imencode(suffix, COLOURS[..., ::-1].astype(np.uint16) << (bits - 8))[1].tobytes()
    assert np.array_equal(decode(data, "RGB"), COLOURS)


def test_a_dark_picture_stays_dark():
    assert np.array_equal(decode(saved(Image.fromarray(COLOURS // 8), "PNG"), "RGB"), COLOURS // 8)


@pytest.mark.parametrize(
    ("mode", "format"), [("RGB", "WEBP"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("RGB", "JPEG2000")]
)
def test_colours_read_the_same_however_they_are_stored(mode, format):
    data = saved(Image.fromarray(COLOURS).convert(mode), format, lossless=True)
    assert np.array_equal(read_picture(io.BytesIO(data)).pixels, COLOURS)


def test_a_grey_palette_is_grey_and_its_transparent_entry_is_alpha():
    image = Image.fromarray(255 - RAMP).convert("P")
    image.putpalette(np.repeat(RAMP.ravel()[::-1], 3).tolist())
    picture = read_picture(io.BytesIO(saved(image, "PNG", transparency=255)))
    assert np.array_equal(picture.pixels, RAMP)
    assert np.array_equal(picture.alpha, np.where(RAMP == 0, 0, 255))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_exif_rotation_is_applied(format, depth):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(Image.fromarray(RAMP.astype(depth)), format, exif=exif)
    assert np.array_equal(decode(data, "L"), np.rot90(RAMP, -1))


def test_a_truncated_or_huge_file_is_refused():
    with pytest.raises(UnusableImageError, match="not a readable image"):
        decode(saved(Image.fromarray(RAMP), "BMP")[:-40], "L")
    header_alone = saved(Image.new("1", (10_001, 10_000)), "PNG")[:100]
    with pytest.raises(TooLargeError, match="100 megapixels"):
        decode(header_alone, "L")


def test_every_level_survives_the_trip_through_a_tensor():
    batch = to_batch([RAMP])
    assert (batch.min(), batch.max()) == (-1, 1)
    assert np.array_equal(to_images(batch)[0], RAMP)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_undone_as_pillow_does(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(RAMP), "JPEG", exif=exif)
    assert np.array_equal(decode(data, "L"), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def test_damaged_exif_spoils_no_picture():
    assert np.array_equal(decode(saved(Image.fromarray(RAMP), "PNG", exif=b"nonsense"), "L"), RAMP)
