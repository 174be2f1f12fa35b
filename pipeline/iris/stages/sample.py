"""Stage `sample@iris`: synthetic eyes in the layout of CASIA-Iris-Lamp."""

from functools import partial

from PIL import Image

from pipeline.core import paths
from pipeline.core.parallel import parallel_map
from pipeline.core.seeds import rng_for
from pipeline.core.stage import Stage
from pipeline.data.sources import SAMPLE_MARKER
from pipeline.iris.datasets.appearance import Rig, Traits
from pipeline.iris.datasets.synthetic import Eye, capture
from pipeline.iris.params import SampleIrisParams

FOLDER = paths.SAMPLE / "iris"
_DEFECT_RATE = 0.01  # Of blinks, and again of defocus, so that screening has work to do.


def run(stage: Stage) -> None:
    params = stage.params(SampleIrisParams)
    eyes = [(person, side) for person in range(1, params.people + 1) for side in "LR"]
    captures = parallel_map(partial(_draw_eye, params), eyes, "Drawing eyes")
    for (person, side), frames in zip(eyes, captures, strict=True):
        folder = FOLDER / f"{person:03}" / side
        folder.mkdir(parents=True, exist_ok=True)
        for number, frame in enumerate(frames, 1):
            frame.save(folder / f"S2{person:03}{side}{number:02}.jpg", quality=95)
    (FOLDER / SAMPLE_MARKER).write_text("Eyes drawn by biorestore. They show no real person.\n")


def _draw_eye(params: SampleIrisParams, identity: tuple[int, str]) -> list[Image.Image]:
    random = rng_for(params.seed, "eye", *identity)
    eye = Eye.draw(random, Traits.draw(random))
    rig = Rig.draw(rng_for(params.seed, "rig", identity[0]))
    frames = []
    for _ in range(params.captures):
        openness = 0.05 if random.random() < _DEFECT_RATE else 1
        focus = 8 if random.random() < _DEFECT_RATE else 0.7
        frames.append(Image.fromarray(capture(eye, random, openness, focus, rig)[0]))
    return frames
