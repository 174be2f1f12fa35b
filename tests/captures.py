"""Drawn captures of named people, and a recipe small enough to retrain on them in a test."""

import io
from itertools import count, islice

from PIL import Image

from pipeline.data.splits import split_of
from pipeline.iris.params import IrisCrop
from tests.recipes import TINY, recipe
from tests.stand_ins import shot


def people(split, number):
    params = IrisCrop.parse(recipe(TINY))
    names = (f"person{n}" for n in count())
    return list(islice((name for name in names if split_of(name, params) == split), number))


def png_of(eye, number=0, **options):
    buffer = io.BytesIO()
    Image.fromarray(shot(eye, number, **options)[0]).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def uploads(names, numbers, **options):
    """Both eyes of each person, by key."""
    return {
        f"{name}/{side}/{number}.png": png_of(name + side, number, **options)
        for name in names
        for side in "LR"
        for number in numbers
    }
