"""Stage `iris_crop`: segments, screens, crops and splits the base data."""

from functools import partial

from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.preparation import scan_source, write_prepared
from pipeline.data.scan import DatasetScan
from pipeline.iris.datasets.leakage import without_leaks
from pipeline.iris.datasets.readers import read_irises
from pipeline.iris.datasets.screening import screen_and_crop
from pipeline.iris.params import IrisCropParams


def run(stage: Stage) -> None:
    prepare(stage, read(stage))


def read(stage: Stage) -> DatasetScan:
    return scan_source(read_irises, stage.params(IrisCropParams))


def prepare(stage: Stage, scan: DatasetScan) -> None:
    params = stage.params(IrisCropParams)
    crop, review = partial(screen_and_crop, params), partial(without_leaks, params)
    write_prepared(paths.IRIS_CROPS, scan, crop, "Segmenting irises", params, review)
