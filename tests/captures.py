"""Drawn captures of named people, and a recipe small enough to retrain on them in a test."""

import io
import re
from itertools import count, islice

from PIL import Image

from pipeline.core import paths
from pipeline.data.shards import Shards
from pipeline.data.splits import split_of
from pipeline.iris.params import IrisCropParams
from pipeline.workspace.storage import open_store
from tests.recipes import TINY, recipe
from tests.stand_ins import eye_frame


def people(split, number):
    params = IrisCropParams.parse(recipe(TINY))
    names = (f"person{n}" for n in count())
    return list(islice((name for name in names if split_of(name, params) == split), number))


def png_of(eye, number=0, **options):
    buffer = io.BytesIO()
    Image.fromarray(eye_frame(eye, number, **options)[0]).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def uploads(names, numbers, **options):
    """Both eyes of each person, by key."""
    return {
        f"{name}/{side}/{number}.png": png_of(name + side, number, **options)
        for name in names
        for side in "LR"
        for number in numbers
    }


def traces_of(person):
    """The bytes of their images and crops, as this workspace has them now."""
    crops = Shards(paths.CAPTURE_CROPS)
    theirs = [index for index, row in enumerate(crops.rows) if row.person == person]
    images = [(paths.CAPTURES / crops.rows[index].source).read_bytes() for index in theirs]
    return images + [crops.read(index, "png") for index in theirs]


def holding(traces, *addresses):
    """Every object at these addresses that has any of those bytes in it."""
    return [
        f"{address}/{item.key}"
        for address, store in ((address, open_store(str(address))) for address in addresses)
        for item in store.list()
        for data in [store.read(item.key)[0]]
        if any(trace in data for trace in traces)
    ]


def pictures_of_runs():
    """Each picture in the journals, and each in the iris report as its page spells it."""
    page = (paths.REPORTS / "iris/index.html").read_bytes()
    shown = re.findall(rb'alt="(?:Clean|Degraded|Restored) \d" src="[^,]*,([^"]*)"', page)
    assert shown
    return [*shown, *(file.read_bytes() for file in paths.RUNS.glob("*/pictures/*.png"))]
