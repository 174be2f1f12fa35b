"""The regressor and the priors, on synthetic faces whose coefficients are known."""

import io
from contextlib import chdir

import numpy as np
import pytest
import torch

from biorestore.face.alignment import CELEBA_WINDOW
from biorestore.images.pixels import from_png, resize
from models.face.mesh.coefficients import Coefficients
from pipeline.face import priors
from pipeline.face.cameras import Shot
from pipeline.face.datasets.prior_shards import prior_fields, shot_fields, stored_shot
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.params import FacePriorsParams
from pipeline.face.stages import align, morphable, regressor, sample
from tests.recipes import tiny_stage

TRAINING = {
    "sample_face": {"people": 500},
    "face_regressor": {"steps": 700, "batch_size": 24, "rendered_share": 0.1},
}


@pytest.fixture(scope="module")
def estimator(tmp_path_factory):
    stages = {"sample@face": sample, "face_align": align, "face_morphable": morphable}
    with chdir(tmp_path_factory.mktemp("faces")):
        for name, module in (stages | {"face_regressor": regressor}).items():
            module.run(tiny_stage(name, **TRAINING))
        return priors.PriorEstimator(
            priors.load_prior_renderer(FacePriorsParams(render_size=64, shots=0))
        )


@pytest.fixture(scope="module")
def unseen_faces():
    """Faces of people whom the regressor never saw, and their true coefficients."""
    portraits = [draw_portrait(0, person, 0) for person in range(1001, 1061)]
    truth = torch.cat([portrait.truth.as_vector() for portrait in portraits])
    return [CELEBA_WINDOW.crop(p.image) for p in portraits], Coefficients.from_vector(truth)


@pytest.mark.parametrize("size", [32, 16])
def test_the_regressor_recovers_pose_and_shape(estimator, unseen_faces, size):
    faces, truth = unseen_faces
    estimate = Coefficients.from_vector(estimator([resize(face, size) for face in faces], size)[0])
    _, yaw, roll = (estimate.pose - truth.pose)[:, :3].abs().mean(dim=0).rad2deg()
    assert yaw < 2.5  # Guessing the mean pose would miss by 9 degrees, and the roll by 2.4.
    assert roll < 1
    shape = estimator.renderer.morphable.shape(truth)
    error, mean_shape_error = (
        (guess - shape).norm(dim=2).mean()
        for guess in (estimator.renderer.morphable.shape(estimate), shape.mean(0))
    )
    assert error < 0.95 * mean_shape_error


def test_priors_cannot_depend_on_the_full_size_image(estimator, unseen_faces):
    """Two faces that differ at full size, and reduce to the same small images, share priors."""
    face = unseen_faces[0][0].clip(40, 215)
    other = face.copy()
    # Every row sums to nothing under the reduction's filter, which goes along rows first.
    pattern = np.array([1, -4, 6, -4, 1])[:, None]
    for row in range(128):
        changed = other.copy()
        changed[row, 60:65] = changed[row, 60:65] + 2 * pattern
        if all(np.array_equal(resize(changed, size), resize(face, size)) for size in (32, 16)):
            other = changed
    assert (other != face).sum() > 300
    (fields,), (other_fields,) = (
        priors.prior_samples({"key": image}, estimator, 0) for image in (face, other)
    )
    assert {name for name in fields if fields[name] != other_fields[name]} == {"png"}


def test_a_shots_prior_is_read_from_what_its_camera_recorded(estimator, unseen_faces, monkeypatch):
    monkeypatch.setattr(Shot, "capture", lambda shot, *_: resize(unseen_faces[0][2], shot.side))
    (fields,), (other_fields,) = (
        priors.prior_samples({"key": face}, estimator, 1) for face in unseen_faces[0][:2]
    )
    same = {name for name in fields if fields[name] == other_fields[name]}
    assert same == {*shot_fields(4, 0), *shot_fields(8, 0)}
    assert len(from_png(fields[shot_fields(4, 0)[1]])) == stored_shot("key", 4, 0)[0].side


def test_a_mirrored_face_has_coefficients_of_its_own(estimator, unseen_faces):
    faces, truth = unseen_faces
    (fields,) = priors.prior_samples({"key": faces[truth.pose[:, 1].argmax()]}, estimator, 0)
    plain, mirrored = (np.load(io.BytesIO(fields[prior_fields(4, m)[0]])) for m in (False, True))
    yaw = -5
    assert mirrored[yaw] < -0.2 < 0.2 < plain[yaw]
