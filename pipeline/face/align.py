"""Stage `face_align`: aligned 128 px faces with five landmarks."""

from functools import partial

from pipeline import paths
from pipeline.data.preparing import survey_source, write_prepared
from pipeline.data.survey import Survey
from pipeline.face.detect import detector_file
from pipeline.face.params import FaceAlign
from pipeline.face.readers import PHOTOGRAPHS, read_faces
from pipeline.face.window import align_entry
from pipeline.stage import Stage


def run(stage: Stage) -> None:
    prepare(stage, read(stage))


def read(stage: Stage) -> Survey:
    return survey_source(read_faces, stage.params(FaceAlign))


def prepare(stage: Stage, found: Survey) -> None:
    params = stage.params(FaceAlign)
    loose = any(entry.row.layout == PHOTOGRAPHS for entry in found.entries)
    align = partial(align_entry, params, detector_file() if loose else None)
    write_prepared(paths.ALIGNED_FACES, found, align, "Aligning faces", params)
