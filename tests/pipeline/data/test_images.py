import io

import numpy as np
import pytest
from PIL import Image

from pipeline.data.images import UnusableImageError, decode
from pipeline.data.tensors import to_batch, to_images

RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)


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
def test_deep_images_are_scaled_not_clipped(bits):
    deep = Image.fromarray(RAMP.astype(np.uint16) << (bits - 8))
    assert np.array_equal(decode(saved(deep, "PNG"), "L"), RAMP)


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(Image.fromarray(RAMP), "PNG", exif=exif)
    assert np.array_equal(decode(data, "L"), np.rot90(RAMP, -1))


def test_a_truncated_or_huge_file_is_refused():
    with pytest.raises(UnusableImageError, match="not a readable image"):
        decode(saved(Image.fromarray(RAMP), "BMP")[:-40], "L")
    with (
        pytest.warns(Image.DecompressionBombWarning),
        pytest.raises(UnusableImageError, match="100"),
    ):
        decode(saved(Image.new("1", (10_001, 10_000)), "PNG"), "L")


def test_every_level_survives_the_trip_through_a_tensor():
    batch = to_batch([RAMP])
    assert (batch.min(), batch.max()) == (-1, 1)
    assert np.array_equal(to_images(batch)[0], RAMP)
