"""Stage `face_priors`: stores each face's priors, each from one small image alone."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.core import paths
from pipeline.core.progress import track
from pipeline.core.stage import Stage
from pipeline.data.manifest import Manifest, ManifestRow
from pipeline.data.shards import Fields, Shards, write_shards
from pipeline.data.splits import SPLITS
from pipeline.face.params import FacePriorsParams
from pipeline.face.priors import BATCH_SIZE, PriorEstimator, load_prior_renderer, prior_samples


def run(stage: Stage) -> None:
    params = stage.params(FacePriorsParams)
    estimator = PriorEstimator(load_prior_renderer(params))
    aligned = Manifest.read(paths.ALIGNED_FACES)
    samples = track(_samples(estimator, params.shots), "Rendering priors", len(aligned.kept()))
    manifest = write_shards(paths.FACE_PRIORS, samples, aligned.is_sample)
    rows = sorted(manifest.rows + aligned.left_out(), key=lambda row: row.source)
    replace(manifest, rows=rows).write(paths.FACE_PRIORS)


def _samples(estimator: PriorEstimator, shots: int) -> Iterator[tuple[ManifestRow, Fields]]:
    for split in SPLITS:
        faces = Shards(paths.ALIGNED_FACES, split)
        for indices in faces.batches(BATCH_SIZE):
            images = {faces.rows[index].key: faces.image(index) for index in indices}
            fields = prior_samples(images, estimator, shots)
            yield from zip((faces.rows[index] for index in indices), fields, strict=True)
