"""Stage `face_align`: aligns each face to 128 px, and records its five landmarks."""

from functools import partial

from biorestore.face.detection import detector_file
from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.preparation import scan_source, write_prepared
from pipeline.data.scan import DatasetScan
from pipeline.face.datasets.aligning import align_entry
from pipeline.face.datasets.celeba import PHOTOGRAPHS
from pipeline.face.datasets.readers import read_faces
from pipeline.face.params import FaceAlignParams


def run(stage: Stage) -> None:
    prepare(stage, read(stage))


def read(stage: Stage) -> DatasetScan:
    return scan_source(read_faces, stage.params(FaceAlignParams))


def prepare(stage: Stage, scan: DatasetScan) -> None:
    params = stage.params(FaceAlignParams)
    needs_detector = any(entry.row.layout == PHOTOGRAPHS for entry in scan.entries)
    align = partial(align_entry, params, detector_file() if needs_detector else None)
    write_prepared(paths.ALIGNED_FACES, scan, align, "Aligning faces", params)
