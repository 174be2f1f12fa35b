from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.core.errors import UserError
from pipeline.face.datasets.small_faces import find_small_faces

BOXES = """0--Parade/empty.jpg
0
0 0 0 0 0 0 0 0 0 0
0--Parade/a.png
4
40 50 20 25 0 0 0 0 0 0
10 10 20 25 0 0 0 1 0 0
10 10 70 80 0 0 0 0 0 0
0 0 20 25 0 0 0 0 0 0
1--Fair/a.png
1
30 30 24 30 2 0 0 0 1 0
""".replace("0 0\n", "0 0 \n")


def write_noise(path, side=120):
    pixels = np.random.default_rng(len(str(path))).integers(
        256, size=(side, side, 3), dtype=np.uint8
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_wider_gives_its_valid_small_whole_faces_as_they_are(saved):
    parade, _ = (write_noise(f"wider/images/{event}/a.png") for event in ("0--Parade", "1--Fair"))
    Path("wider/wider_face_val_bbx_gt.txt").write_text(BOXES, **saved)
    faces = {len(face.pixels): face.pixels for face in find_small_faces(Path("wider"))}
    assert sorted(faces) == [32, 39]
    assert np.array_equal(faces[32], parade[44:76, 34:66])


def test_a_broken_list_is_named_by_its_line():
    write_noise("wider/0--Parade/a.png")
    Path("wider/wider_face_val_bbx_gt.txt").write_text(BOXES.replace("40 50 20", "40 50"))
    with pytest.raises(UserError, match="line 6"):
        find_small_faces(Path("wider"))


def test_a_folder_of_crops_needs_no_detector_and_too_few_are_refused():
    crop, _ = write_noise("crops/1.png", 30), write_noise("crops/2.png", 16)
    with pytest.raises(UserError, match="too few faces"):
        find_small_faces(Path("crops"))
    write_noise("crops/3.png", 30)
    assert np.array_equal(find_small_faces(Path("crops"))[0].pixels, crop)
