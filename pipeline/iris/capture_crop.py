"""Stage `capture_crop`: the same crop for a site's own captures, one shard a person."""

from functools import partial

from pipeline import paths
from pipeline.data.manifest import Row
from pipeline.data.shards import write_shards
from pipeline.data.survey import survey
from pipeline.iris.params import IrisCrop
from pipeline.iris.readers import read_irises
from pipeline.iris.screen import screen_and_crop
from pipeline.parallel import parallel_map
from pipeline.progress import say
from pipeline.seeds import seed_of
from pipeline.stage import Stage


def run(stage: Stage) -> None:
    params = stage.params(IrisCrop)
    found = survey(paths.CAPTURES, read_irises, params)
    entries = sorted(found.entries, key=lambda entry: (entry.row.person, entry.row.key))
    crops = parallel_map(partial(screen_and_crop, params), entries, "Locating irises")
    manifest = write_shards(paths.CAPTURE_CROPS, crops, found.is_sample, _shard_of)
    manifest.write(paths.CAPTURE_CROPS)
    say(manifest.tally() if entries else f"No captures in {paths.CAPTURES}.")


def _shard_of(row: Row) -> str:
    """A hash, because a person's name may not be fit for a file's."""
    return f"person-{seed_of('shard', row.person):016x}"
