import numpy as np

from pipeline.training.tensors import to_batch, to_images


def test_every_level_survives_the_trip_through_a_tensor():
    ramp = np.arange(256, dtype=np.uint8).reshape(8, 32)
    batch = to_batch([ramp])
    assert (batch.min(), batch.max()) == (-1, 1)
    assert np.array_equal(to_images(batch)[0], ramp)
