"""Which validation images the gate probes with, and how many people they give it to judge by."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.manifest import Manifest, ManifestRow, sample_per_eye
from pipeline.iris.calibration.threshold import IMAGES_PER_EYE, MAX_EYES
from pipeline.metrics.verification import VerificationProtocol


def poor_probes(captures: Manifest) -> list[ManifestRow]:
    return _sample([row for row in captures.left_out() if row.split == "val"])


def count_people(base: Manifest, captures: Manifest) -> int:
    """Counts the people with a probe that has a good image of its own eye to match, and another's.

    It needs no model, so it can tell before training whether the gate will have enough.
    """
    real = (manifest for manifest in (base, captures) if not manifest.is_sample)
    gallery = [row for manifest in real for row in _sample(manifest.kept("val"))]
    probes = gallery + poor_probes(captures)
    protocol = VerificationProtocol(probes, gallery)
    usable = protocol.genuine.any(axis=1) & protocol.impostor.any(axis=1)
    return len({probes[index].person for index in np.flatnonzero(usable)})


def _sample(rows: Sequence[ManifestRow]) -> list[ManifestRow]:
    return [rows[index] for index in sample_per_eye(rows, IMAGES_PER_EYE, MAX_EYES)]
