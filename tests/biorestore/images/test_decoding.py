import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, TiffImagePlugin

from biorestore.errors import TooLargeError, UnusableImageError
from biorestore.images.decoding import decode_original, read_image
from tests.files import deep_png, raw_png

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
    assert np.array_equal(
        decode_original(saved(Image.fromarray(RAMP).convert(mode), format), "L"), RAMP
    )


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("format", ["PNG", "TIFF", "JPEG2000"])
def test_deep_images_are_scaled_not_clipped(bits, format):
    deep = Image.fromarray(RAMP.astype(np.uint16) << (bits - 8))
    assert np.array_equal(decode_original(saved(deep, format), "L"), RAMP)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_deep_colour_is_scaled_too(bits, suffix):
    data = cv2.imencode(suffix, COLOURS[..., ::-1].astype(np.uint16) << (bits - 8))[1].tobytes()
    assert np.array_equal(decode_original(data, "RGB"), COLOURS)


def test_a_dark_image_stays_dark():
    assert np.array_equal(
        decode_original(saved(Image.fromarray(COLOURS // 8), "PNG"), "RGB"), COLOURS // 8
    )


@pytest.mark.parametrize(
    ("mode", "format"), [("RGB", "WEBP"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("RGB", "JPEG2000")]
)
def test_colours_read_the_same_however_they_are_stored(mode, format):
    data = saved(Image.fromarray(COLOURS).convert(mode), format, lossless=True)
    assert np.array_equal(read_image(io.BytesIO(data)).pixels, COLOURS)


def test_a_grey_palette_is_grey_and_its_transparent_entry_is_alpha():
    image = Image.fromarray(255 - RAMP).convert("P")
    image.putpalette(np.repeat(RAMP.ravel()[::-1], 3).tolist())
    decoded = read_image(io.BytesIO(saved(image, "PNG", transparency=255)))
    assert np.array_equal(decoded.pixels, RAMP)
    assert np.array_equal(decoded.alpha, np.where(RAMP == 0, 0, 255))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_exif_rotation_is_applied(format, depth):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(Image.fromarray(RAMP.astype(depth)), format, exif=exif)
    assert np.array_equal(decode_original(data, "L"), np.rot90(RAMP, -1))


def test_a_truncated_or_huge_file_is_refused():
    with pytest.raises(UnusableImageError, match="not a readable image"):
        decode_original(saved(Image.fromarray(RAMP), "BMP")[:-40], "L")
    header_alone = saved(Image.new("1", (10_001, 10_000)), "PNG")[:100]
    with pytest.raises(TooLargeError, match="100 megapixels"):
        decode_original(header_alone, "L")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_undone_as_pillow_does(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(RAMP), "JPEG", exif=exif)
    assert np.array_equal(
        decode_original(data, "L"), ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    )


def test_damaged_exif_spoils_no_image():
    assert np.array_equal(
        decode_original(saved(Image.fromarray(RAMP), "PNG", exif=b"nonsense"), "L"), RAMP
    )


def encoded(values, suffix):
    """16-bit grey, RGB or RGBA, without loss. OpenJPEG needs 32 rows."""
    order = [2, 1, 0, 3][: values.shape[2]] if values.ndim == 3 else slice(None)
    options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    return io.BytesIO(cv2.imencode(suffix, values[..., order], options)[1].tobytes())


def upscaled(pixels):
    return pixels.repeat(16, axis=0).repeat(4, axis=1)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".jp2", ".pnm"])
@pytest.mark.parametrize("pixels", [RAMP, COLOURS], ids=["grey", "colour"])
def test_hot_pixels_turn_white_and_darken_nothing(bits, suffix, pixels):
    expected = upscaled(pixels)
    values = expected.astype(np.uint16) << (bits - 8)
    for hot in (np.s_[0, 0], np.s_[20:22, 20:22], np.s_[:, 50]):
        values[hot], expected[hot] = 65535, 255
    values[70, 70], expected[70, 70] = 1 << bits, 255
    assert np.array_equal(read_image(encoded(values, suffix)).pixels, expected)


@pytest.mark.parametrize("bright", [np.s_[9:12, 9:12], np.s_[::8]], ids=["glint", "stripes"])
def test_highlights_in_a_dark_16_bit_image_are_not_hot_pixels(bright):
    expected = upscaled(RAMP) // 8
    expected[bright] = 200
    values = expected.astype(np.uint16) * 257
    assert np.array_equal(read_image(encoded(values, ".png")).pixels, expected)


@pytest.mark.parametrize("suffix", [".jp2", ".png", ".tif"])
def test_white_and_opaque_stay_so_in_16_bit_colour(suffix):
    expected = upscaled(np.dstack([COLOURS, RAMP[::-1]]))
    decoded = read_image(encoded(expected.astype(np.uint16) * 257, suffix))
    assert np.array_equal(np.dstack([decoded.pixels, decoded.alpha]), expected)


def test_faint_16_bit_alpha_stays_faint():
    values = np.dstack([COLOURS, RAMP // 8]).astype(np.uint16) * 257
    assert np.array_equal(read_image(encoded(values, ".png")).alpha, RAMP // 8)


def test_16_bit_grey_with_alpha_stays_grey():
    values = np.dstack([RAMP, 255 - RAMP]).astype(np.uint16) * 257
    decoded = read_image(io.BytesIO(deep_png(values)))
    assert np.array_equal(decoded.pixels, RAMP)
    assert np.array_equal(decoded.alpha, 255 - RAMP)


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("pixels", [RAMP, COLOURS], ids=["grey", "colour"])
def test_a_16_bit_colour_key_is_alpha_and_sets_no_depth(bits, pixels):
    values = pixels.astype(np.uint16) << (bits - 8)
    values[:3] = 65535
    decoded = read_image(io.BytesIO(deep_png(values, tRNS=values[0, 0].tobytes())))
    assert np.array_equal(decoded.pixels[3:], pixels[3:])
    assert decoded.alpha.tolist() == [[0] * 32] * 3 + [[255] * 32] * 5


@pytest.mark.parametrize(("bits", "row"), [(2, b"\x90"), (4, b"\x21\x00")])
def test_a_colour_key_of_few_bits_is_alpha(bits, row):
    decoded = read_image(io.BytesIO(raw_png([row], 4, bits, 0, tRNS=b"\0\2")))
    assert decoded.alpha.tolist() == [[0, 255, 255, 255]]


def tiff(values, extra_tags):
    """One row of 16-bit samples, as they are given."""
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: len(values), 257: 1, 258: (16,) * 4, 262: 2, 277: 4, 278: 1})
    tags.update({273: 0, 279: values.nbytes} | extra_tags)
    return io.BytesIO(b"II*\0\10\0\0\0" + tags.tobytes(8) + values.astype("<u2").tobytes())


def test_premultiplied_16_bit_colour_is_divided_by_its_alpha():
    decoded = read_image(tiff(np.array([[13107, 6600, 0, 13107]], np.uint16), {338: 1}))
    assert (decoded.pixels.tolist(), decoded.alpha.tolist()) == ([[[255, 128, 0]]], [[51]])


def test_16_bit_colour_in_planes_is_refused_and_not_misread():
    planes = {273: (0, 2, 4, 6), 279: (2,) * 4, 284: 2, 338: 2}
    with pytest.raises(UnusableImageError, match="layout"):
        read_image(tiff(np.array([[51400, 25700, 0, 65535]], np.uint16), planes))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [12_000, 20_000])
def test_a_huge_image_is_refused_and_the_host_program_keeps_pillows_guard(side):
    header = b"P5 %d %d 255 " % (side, side)
    with pytest.raises(UnusableImageError, match="100 megapixels"):
        read_image(io.BytesIO(header))
    with pytest.raises((Image.DecompressionBombError, Image.DecompressionBombWarning)):
        Image.open(io.BytesIO(header))
