"""Stage `iris_crop`: locates, screens, crops and splits the base data."""

from functools import partial

from pipeline import paths
from pipeline.data.shards import write_shards
from pipeline.data.survey import require_usable, survey_source
from pipeline.iris.params import IrisCrop
from pipeline.iris.readers import read_irises
from pipeline.iris.screen import screen_and_crop
from pipeline.parallel import parallel_map
from pipeline.progress import say
from pipeline.stage import Stage


def run(stage: Stage) -> None:
    params = stage.params(IrisCrop)
    found = survey_source(read_irises, params)
    entries = sorted(found.entries, key=lambda entry: (entry.row.split, entry.row.key))
    crops = parallel_map(partial(screen_and_crop, params), entries, "Locating irises")
    manifest = write_shards(paths.IRIS_CROPS, crops, found.is_sample)
    require_usable(manifest, params)
    manifest.write(paths.IRIS_CROPS)
    say(manifest.tally())
