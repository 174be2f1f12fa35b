"""Small image files for the readers' tests."""

from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.seeds import generator_of


def write_images(folder, *names, size=(16, 12)):
    """A different picture for each name."""
    for name in names:
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator_of(name).integers(256, size=size[::-1], dtype=np.uint8)).save(
            path
        )
