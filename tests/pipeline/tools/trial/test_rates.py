import numpy as np
import pytest

from pipeline.data.manifest import ManifestRow
from pipeline.metrics.verification import VerificationProtocol
from pipeline.tools.trial.rates import ErrorRates


def measure(probes, gallery, before, after):
    sides = (
        [ManifestRow("", key=f"{side}{n}", person=str(name)) for n, name in enumerate(names)]
        for side, names in enumerate((probes, gallery))
    )
    masks = (np.array(matched, bool) for matched in (before, after))
    return ErrorRates.measure(VerificationProtocol(*sides), *masks)


def counts(rates):
    return {name: (rate.errors, rate.attempts) for name, rate in rates.items()}


def test_half_of_the_comparisons_accept_a_probe_and_a_second_try_adds_false_accepts():
    before = [[0, 0, 0, 0, 0], [0, 0, 1, 1, 0], [1, 0, 0, 0, 0], [1, 1, 0, 0, 0]]
    after = [[1, 0, 0, 0, 1], [0, 0, 1, 0, 0], [0, 0, 0, 0, 0], [1, 1, 0, 0, 0]]
    rates = measure("abca", "aabbb", before, after)
    assert rates.outcomes == ["rescued", "lost", "impostor only", "accepted"]
    assert counts(rates.false_rejects) == {"before": (1, 3), "after": (1, 3), "retry": (0, 3)}
    assert counts(rates.false_accepts) == {"before": (1, 13), "after": (1, 13), "retry": (2, 13)}
    assert rates.added_false_accepts == 1
    for rate in (*rates.false_rejects.values(), *rates.false_accepts.values()):
        assert rate.estimate.value == pytest.approx(rate.value)


def test_no_errors_in_a_few_attempts_still_has_a_wide_interval():
    rates = measure(range(10), range(10), np.eye(10), np.eye(10))
    assert rates.false_rejects["after"].interval == pytest.approx((0, 1 - 0.025 ** (1 / 10)))


def test_errors_that_one_person_makes_have_a_wider_interval_than_independent_ones():
    probes = np.repeat(range(5), 20)
    matched = (probes[:, None] == np.arange(5)) & (probes[:, None] > 0)
    low, high = measure(probes, range(5), matched, matched).false_rejects["before"].interval
    assert low == 0 and high >= 0.6


EYE, NONE = np.eye(12), np.zeros((12, 12))


@pytest.mark.parametrize(
    ("before", "after", "start"),
    [
        (NONE, EYE, "Restoring helps: it rescues 12 of 12 rejected probes and loses 0"),
        (NONE, EYE + np.roll(EYE, 1, 0) + np.roll(EYE, 2, 0), "Restoring helps at a cost"),
        (EYE, NONE, "Restoring does harm: no probe was rejected before, and it loses 12"),
        (EYE, NONE + 1, "Restoring does harm"),
        (np.diag([0] * 5 + [1] * 7), EYE, "Restoring makes no clear difference: it rescues 5"),
    ],
)
def test_the_verdict_follows_only_clear_changes(before, after, start):
    assert measure(range(12), range(12), before, after).verdict.startswith(start)


def test_the_verdict_names_a_threshold_that_accepts_everyone():
    lax, sound = (measure(range(12), range(12), one, one).verdict for one in (NONE + 1, EYE))
    assert "too lax: it accepts 100.000% of impostors" in lax
    assert "lax" not in sound


def test_a_rate_with_no_attempts_is_not_given():
    strangers, alone = measure("a", "b", [[0]], [[1]]), measure("a", "a", [[0]], [[1]])
    assert not strangers.false_rejects and "same names" in strangers.verdict
    assert not alone.false_accepts and "can't be measured" in alone.verdict
