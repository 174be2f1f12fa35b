"""Stage `sample@face`: synthetic faces from the built-in head, in CelebA's layout."""

from functools import partial

from PIL import Image

from pipeline.core import paths
from pipeline.core.parallel import parallel_map
from pipeline.core.stage import Stage
from pipeline.data.sources import SAMPLE_MARKER
from pipeline.face.datasets.synthetic import Portrait, draw_portrait
from pipeline.face.params import SampleFaceParams

FOLDER = paths.SAMPLE / "face"
_HEADER = (
    "lefteye_x lefteye_y righteye_x righteye_y nose_x nose_y "
    "leftmouth_x leftmouth_y rightmouth_x rightmouth_y"
)
_PARTITION_BY_LAST_DIGIT = {8: 1, 9: 2}  # A tenth of the people each for validation and test.


def run(stage: Stage) -> None:
    params = stage.params(SampleFaceParams)
    captures = [
        (person, n) for person in range(1, params.people + 1) for n in range(params.captures)
    ]
    for folder in ("img_align_celeba", "Anno", "Eval"):
        (FOLDER / folder).mkdir(parents=True, exist_ok=True)
    landmarks, partition, identities = [str(len(captures)), _HEADER], [], []
    portraits = parallel_map(partial(_draw, params.seed), captures, "Drawing faces")
    for number, ((person, _), portrait) in enumerate(zip(captures, portraits, strict=True), 1):
        name = f"{number:06}.jpg"
        Image.fromarray(portrait.image).save(FOLDER / "img_align_celeba" / name, quality=95)
        landmarks.append(name + "".join(f"{int(value):5}" for value in portrait.landmarks.ravel()))
        partition.append(f"{name} {_PARTITION_BY_LAST_DIGIT.get(person % 10, 0)}")
        identities.append(f"{name} {person}")
    for name, lines in {
        "Anno/list_landmarks_align_celeba.txt": landmarks,
        "Anno/identity_CelebA.txt": identities,
        "Eval/list_eval_partition.txt": partition,
        SAMPLE_MARKER: ["Faces drawn by biorestore. They show no real person."],
    }.items():
        (FOLDER / name).write_text("\n".join(lines) + "\n")


def _draw(seed: int, capture: tuple[int, int]) -> Portrait:
    return draw_portrait(seed, *capture)
