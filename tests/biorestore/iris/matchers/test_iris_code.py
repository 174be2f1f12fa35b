"""The iris code, on synthetic eyes whose identities are known."""

import numpy as np

from biorestore.iris.matchers.iris_code import IrisCode, encode, encode_frame, hamming_distances
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from biorestore.iris.normalization import NormalizedIris, normalize
from tests.stand_ins import eye_frame


def test_an_eye_matches_itself_and_no_other():
    probes, gallery = ([encode_frame(eye_frame(eye, n)[0]) for eye in range(6)] for n in (0, 1))
    scores = hamming_distances([*probes, None], gallery)
    impostors = scores[:6][~np.eye(6, dtype=bool)]
    assert scores.diagonal().max() + 0.05 < impostors.min() < impostors.max() < 0.52
    assert (scores[6] == FAILURE_DISTANCE).all()


def test_a_tilted_head_still_matches():
    code = encode_frame(eye_frame(0)[0])
    slightly, far = (IrisCode(np.roll(code.bits, columns, axis=1)) for columns in (4, 30))
    same, tilted, unrelated = hamming_distances([code, slightly, far], [code])[:, 0]
    assert same == tilted < 0.1 < 0.4 < unrelated


def test_what_is_masked_does_not_reach_the_code():
    normalized = normalize(*eye_frame(0))
    visible = normalized.visible & (np.arange(normalized.visible.shape[1]) > 60)
    painted = np.where(visible, normalized.texture, 255)
    original, repainted = (
        encode(NormalizedIris(texture, visible)) for texture in (normalized.texture, painted)
    )
    assert np.array_equal(original.bits, repainted.bits)
    assert not original.bits[:, :30].any()
