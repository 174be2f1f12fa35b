import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from pipeline.data.manifest import ManifestRow
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.verification import (
    FAR_TARGETS,
    RocCurves,
    VerificationProtocol,
    accepts,
    far_support,
    threshold_at_far,
)

ROWS = [
    ManifestRow("", key=f"{person}{eye}{n}", person=f"p{person:02}", eye=eye)
    for person in range(20)
    for eye in "LR"
    for n in range(3)
]
PROTOCOL = VerificationProtocol(ROWS, ROWS)
PEOPLE = Bootstrap([row.person for row in ROWS], 200)


def distances(seed):
    noise = np.random.default_rng(seed).normal(0.45, 0.04, PROTOCOL.genuine.shape)
    return (noise - 0.1 * PROTOCOL.genuine).round(4)


def test_each_eye_is_a_class_and_no_probe_meets_itself():
    assert PROTOCOL.genuine.sum() == 120 * 2
    assert PROTOCOL.impostor.sum() == 120 * 117
    assert not (PROTOCOL.genuine | PROTOCOL.impostor).diagonal().any()


@pytest.mark.parametrize("seed", range(20))
def test_rates_agree_with_scikit_learn_in_the_sample_and_its_resamples(seed):
    """With uneven people, eyes of one image, tied scores and failed comparisons."""
    random, draw = np.random.default_rng(seed), seed % 3
    rows = [
        ManifestRow(
            "", key=str(n), person=f"p{random.integers(10 + 3 * seed)}", eye=random.choice([*"LR"])
        )
        for n in range(150)
    ]
    protocol, people = VerificationProtocol(rows, rows), Bootstrap([row.person for row in rows], 2)
    scores = random.normal(0.45 - random.uniform(0, 0.2) * protocol.genuine, 0.04)
    scores = scores.clip(0, 1).round(random.integers(2, 5))
    scores[random.random(len(rows)) < 0.05] = 1
    owner = people.indices([row.person for row in rows])
    times = people.counts[draw, owner]
    weights = np.where(owner[:, None] == owner, times, times[:, None] * times)
    trials = (protocol.genuine | protocol.impostor) & (weights > 0)
    labels, similarity, weights = protocol.genuine[trials], -scores[trials], weights[trials]
    far, tar, _ = roc_curve(labels, similarity, sample_weight=weights, drop_intermediate=False)
    expected = {name: tar[far <= target].max() for name, target in FAR_TARGETS.items()}
    expected["auc"] = roc_auc_score(labels, similarity, sample_weight=weights)
    expected["eer"] = np.interp(0, far + tar - 1, far)
    metrics = RocCurves(scores, protocol, people).metrics()
    assert {name: metrics[name].draws[draw] for name in expected} == pytest.approx(expected)


def test_a_failed_probe_is_a_rejection():
    scores = np.where(PROTOCOL.genuine, 0.2, 0.45)
    scores[:12] = 1
    assert RocCurves(scores, PROTOCOL, PEOPLE).tar_at(0.001).value == pytest.approx(0.9)


def test_the_threshold_is_the_last_that_keeps_the_rate():
    scores = distances(0)
    threshold = RocCurves(scores, PROTOCOL, PEOPLE).threshold(0.01)
    impostors = scores[PROTOCOL.impostor]
    assert (impostors <= threshold).mean() <= 0.01 < (impostors <= threshold + 1.5e-4).mean()


@pytest.mark.parametrize(
    ("eyes", "words"), [(77, "too few"), (78, "not to estimate"), (246, "enough to estimate")]
)
def test_the_report_says_whether_there_are_enough_eyes_for_a_far(eyes, words):
    assert words in far_support(eyes, 0.001)


def test_d_prime_and_the_threshold_are_those_of_the_plain_scores():
    rows = [ManifestRow(str(n), key=str(n), person=str(n // 4)) for n in range(120)]
    protocol, random = VerificationProtocol(rows, rows), np.random.default_rng(0)
    table = random.normal(np.where(protocol.impostor, 0.45, 0.25), 0.03).round(4)
    genuine, impostor = table[1:][protocol.genuine[1:]], table[1:][protocol.impostor[1:]]
    table[0] = 1  # A failure.
    curves = RocCurves(table, protocol, Bootstrap([row.person for row in rows], 0))
    scores = np.r_[genuine, impostor]  # Its three genuine trials are spread as the impostors are.
    weights = np.r_[np.ones(len(genuine)), np.full(len(impostor), 3 / len(impostor))]
    mean, variance = np.average(scores, weights=weights), np.cov(scores, aweights=weights, ddof=0)
    expected = (impostor.mean() - mean) / np.sqrt((variance + impostor.var()) / 2)
    assert curves.d_prime().value == pytest.approx(expected, rel=1e-6)
    assert threshold_at_far(table[protocol.impostor], 0.001) == curves.threshold(0.001)


@pytest.mark.parametrize("min_density", [0, np.inf])
def test_the_resamples_are_the_same_in_batches_of_dense_or_sparse_counts(monkeypatch, min_density):
    expected = RocCurves(distances(0), PROTOCOL, PEOPLE).metrics()
    monkeypatch.setattr("pipeline.metrics.verification._MAX_BATCH_TRIALS", 2500)
    monkeypatch.setattr("pipeline.metrics.verification._MIN_DENSITY", min_density)
    for name, estimate in RocCurves(distances(0), PROTOCOL, PEOPLE).metrics().items():
        assert np.array_equal(estimate.draws, expected[name].draws)


def test_the_audits_share_of_pairs_is_the_curves_false_accept_rate():
    rows = [ManifestRow("", key=str(n), person=str(n // 4), eye="LR"[n % 2]) for n in range(40)]
    owners, protocol = [row.person for row in rows], VerificationProtocol(rows, rows)
    table, people = np.random.default_rng(0).random((40, 40)), Bootstrap(owners, 50)
    share = people.share_of_pairs(accepts(table, 0.3), protocol.impostor, owners)
    assert share.draws == pytest.approx(
        RocCurves(table, protocol, people).at_threshold(0.3)[1].draws
    )
