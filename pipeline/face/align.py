"""Stage `face_align`: aligned 128 px faces with five landmarks."""

from functools import partial

from pipeline import paths
from pipeline.data.shards import write_shards
from pipeline.data.survey import require_usable, survey_source
from pipeline.face.detect import detector_file
from pipeline.face.params import FaceAlign
from pipeline.face.readers import PHOTOGRAPHS, read_faces
from pipeline.face.window import align_entry
from pipeline.parallel import parallel_map
from pipeline.progress import say
from pipeline.stage import Stage


def run(stage: Stage) -> None:
    params = stage.params(FaceAlign)
    found = survey_source(read_faces, params)
    entries = sorted(found.entries, key=lambda entry: (entry.row.split, entry.row.key))
    loose = any(entry.row.layout == PHOTOGRAPHS for entry in entries)
    align = partial(align_entry, params, detector_file() if loose else None)
    faces = parallel_map(align, entries, "Aligning faces")
    manifest = write_shards(paths.ALIGNED_FACES, faces, found.is_sample)
    require_usable(manifest, params)
    manifest.write(paths.ALIGNED_FACES)
    say(manifest.tally())
