"""Stage `capture_crop`: the same crop for a site's own captures, one shard a person."""

from dataclasses import replace
from functools import partial

from pipeline import paths
from pipeline.data.manifest import FILE_NAME, Manifest, Row
from pipeline.data.people import People
from pipeline.data.shards import Shards, write_shards
from pipeline.data.sources import find_files
from pipeline.data.survey import Entry, Survey, survey
from pipeline.errors import UserError
from pipeline.iris.leakage import ALIAS, without_leaks
from pipeline.iris.params import IrisCrop
from pipeline.iris.readers import read_irises
from pipeline.iris.screen import screen_and_crop
from pipeline.parallel import parallel_map
from pipeline.progress import say
from pipeline.seeds import seed_of
from pipeline.stage import Stage


def run(stage: Stage) -> None:
    prepare(stage, read(stage))


def read(stage: Stage) -> Survey:
    ingested = (paths.CAPTURES / FILE_NAME).exists()
    return _ingested() if ingested else survey(paths.CAPTURES, read_irises, stage.params(IrisCrop))


def prepare(stage: Stage, found: Survey) -> None:
    params = stage.params(IrisCrop)
    base = Shards(paths.IRIS_CROPS) if found.entries else None
    enrolled = People(base.rows if base else [])
    entries = [replace(entry, row=_placed(entry.row, enrolled)) for entry in found.entries]
    entries.sort(key=lambda entry: (entry.row.person, entry.row.key))
    crops = parallel_map(partial(screen_and_crop, params), entries, "Locating irises")
    crops = without_leaks(params, crops, base)
    manifest = write_shards(paths.CAPTURE_CROPS, crops, found.is_sample, _shard_of)
    manifest.write(paths.CAPTURE_CROPS)
    say(manifest.tally() if entries else f"No captures in {paths.CAPTURES}.")


def _ingested() -> Survey:
    """`biorestore retrain` has labelled, split and located these."""
    rows = {row.source: row for row in Manifest.read(paths.CAPTURES).rows}
    files = [file for file in find_files(paths.CAPTURES) if file.name != FILE_NAME]
    if odd := rows.keys() ^ {file.name for file in files}:
        raise UserError(
            f"{paths.CAPTURES / min(odd)} was added or removed by hand: send captures through "
            "the inbox, and restore the folder with `dvc checkout --force`."
        )
    return Survey([Entry(rows[file.name], file) for file in files], is_sample=False)


def _placed(row: Row, enrolled: People) -> Row:
    """The base data's split holds. The ledger gives none to a second name of a known person."""
    row = enrolled.as_known(row)
    return row if row.split or row.reason else row.rejected(ALIAS)


def _shard_of(row: Row) -> str:
    """A hash, because a person's name may not be fit for a file's."""
    return f"person-{seed_of('shard', row.person):016x}"
