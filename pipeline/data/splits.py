"""Which people train, validate and test."""

from pipeline.params import Preparation
from pipeline.seeds import seed_of

SPLITS = ("train", "val", "test")


def split_of(person: str, params: Preparation) -> str:
    """From a hash of the id alone, so that adding data never moves anyone."""
    position = seed_of("split", person) / 2**64
    if position < params.test_fraction:
        return "test"
    return "val" if position < params.test_fraction + params.val_fraction else "train"
