"""Stage `iris_crop`: locates, screens, crops and splits the base data."""

from functools import partial

from pipeline import paths
from pipeline.data.preparing import survey_source, write_prepared
from pipeline.data.survey import Survey
from pipeline.iris.leakage import without_leaks
from pipeline.iris.params import IrisCrop
from pipeline.iris.readers import read_irises
from pipeline.iris.screen import screen_and_crop
from pipeline.stage import Stage


def run(stage: Stage) -> None:
    prepare(stage, read(stage))


def read(stage: Stage) -> Survey:
    return survey_source(read_irises, stage.params(IrisCrop))


def prepare(stage: Stage, found: Survey) -> None:
    params = stage.params(IrisCrop)
    crop, review = partial(screen_and_crop, params), partial(without_leaks, params)
    write_prepared(paths.IRIS_CROPS, found, crop, "Locating irises", params, review)
