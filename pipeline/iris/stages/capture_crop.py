"""Stage `capture_crop`: crops a site's captures as `iris_crop` does, into one shard per person."""

from dataclasses import replace
from functools import partial

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.parallel import parallel_map
from pipeline.core.progress import log
from pipeline.core.seeds import seed_for
from pipeline.core.stage import Stage
from pipeline.data.manifest import FILE_NAME, Manifest, ManifestRow
from pipeline.data.scan import DatasetScan, Entry, scan_dataset
from pipeline.data.shards import Shards, write_shards
from pipeline.data.sources import find_files
from pipeline.data.splits import KnownPeople
from pipeline.iris.datasets.leakage import ALIAS, without_leaks
from pipeline.iris.datasets.readers import read_irises
from pipeline.iris.datasets.screening import screen_and_crop
from pipeline.iris.params import IrisCropParams


def run(stage: Stage) -> None:
    prepare(stage, read(stage))


def read(stage: Stage) -> DatasetScan:
    if (paths.CAPTURES / FILE_NAME).exists():
        return _scan_ingested()
    return scan_dataset(paths.CAPTURES, read_irises, stage.params(IrisCropParams))


def prepare(stage: Stage, scan: DatasetScan) -> None:
    params = stage.params(IrisCropParams)
    base = Shards(paths.IRIS_CROPS) if scan.entries else None
    enrolled = KnownPeople(base.rows if base else [])
    entries = [replace(entry, row=_with_base_split(entry.row, enrolled)) for entry in scan.entries]
    entries.sort(key=lambda entry: (entry.row.person, entry.row.key))
    crops = parallel_map(partial(screen_and_crop, params), entries, "Segmenting irises")
    crops = without_leaks(params, crops, base)
    manifest = write_shards(paths.CAPTURE_CROPS, crops, scan.is_sample, _shard_of)
    manifest.write(paths.CAPTURE_CROPS)
    log(manifest.tally() if entries else f"No captures in {paths.CAPTURES}.")


def _scan_ingested() -> DatasetScan:
    """Reads the captures that `biorestore retrain` has already labelled, split and segmented."""
    rows = {row.source: row for row in Manifest.read(paths.CAPTURES).rows}
    files = [file for file in find_files(paths.CAPTURES) if file.name != FILE_NAME]
    if mismatched := rows.keys() ^ {file.name for file in files}:
        raise UserError(
            f"{paths.CAPTURES / min(mismatched)} was added or removed by hand: send captures "
            "through the inbox, and restore the folder with `dvc checkout --force`."
        )
    return DatasetScan([Entry(rows[file.name], file) for file in files], is_sample=False)


def _with_base_split(row: ManifestRow, enrolled: KnownPeople) -> ManifestRow:
    """A person in the base data keeps that split. The ledger gives an alias no split at all."""
    row = enrolled.as_known(row)
    return row if row.split or row.reason else row.rejected(ALIAS)


def _shard_of(row: ManifestRow) -> str:
    """Names the shard by a hash, because a person's name may not be a valid file name."""
    return f"person-{seed_for('shard', row.person):016x}"
