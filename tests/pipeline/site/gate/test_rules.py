import numpy as np
import pytest

from pipeline.site.gate.rules import (
    BASE,
    CHALLENGER,
    CHAMPION,
    NO_RESTORATION,
    SITE,
    Evidence,
    MatcherScores,
    ProbeScores,
    decide,
    sign_flip_p_value,
)
from pipeline.workspace.params_file import RetrainParams
from tests.recipes import recipe
from tests.stand_ins import audit_check

PARAMS = RetrainParams.parse(recipe())
PROBES = 6


def evidence(
    site=30, base=30, seed=0, arms=(NO_RESTORATION, CHAMPION, CHALLENGER), matcher="code", **changes
):
    """Restoring gives 0.03. `changes` add to the challenger's, as `site_margin=0.01` does.

    A model's luck is the same for all of a person's probes, which a test on probes would miss.
    """
    random, people = np.random.default_rng(seed), np.repeat(np.arange(site + base), PROBES)
    groups = {SITE: people < site, BASE: people >= site}
    ease = random.uniform(0.1, 0.3, len(people))
    scores = {}
    for arm in arms:
        luck = random.normal(0, 0.01, site + base)[people] * groups[SITE]
        lead = ease + luck + 0.03 * (arm != NO_RESTORATION)
        scores[arm] = ProbeScores(
            lead, *(np.full(len(people), rate) for rate in (0.9, 0.001, 0.1, 0.0))
        )
    for key, change in changes.items():
        group, _, name = key.partition("_")
        getattr(scores[CHALLENGER], name)[groups[group]] += change
    return Evidence([MatcherScores(matcher, 0.37, people.astype(str).tolist(), groups, scores)], [])


def both(one, other):
    return Evidence([*one.matchers, *other.matchers], [])


def test_a_clear_gain_is_promoted_with_its_figures():
    decision = decide(evidence(site_margin=0.02), PARAMS)
    assert decision.promote
    assert decision.figures["gain"] == pytest.approx(0.02, abs=0.006)
    assert decision.figures["people"] == 30


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"site_false_accepts": 0.0005}, "more false accepts than the champion on the site"),
        ({"base_false_accepts": 0.0005}, "more false accepts than the champion on the base"),
        ({"site_training_matches": 0.01}, "more strangers match its training people"),
        (
            {"site_training_matches": -0.1, "site_identity_leakage": 0.001},
            "gives a stranger the iris",
        ),
        ({"base_true_accepts": -0.01}, "fewer true accepts than the champion on the base"),
        ({"base_margin": -0.01}, "smaller margin than the champion on the base"),
        ({"site": 5, "base": 0, "site_margin": 0.2}, "too little evidence"),
        ({"site": 0, "base": 0}, "too little evidence"),
        ({"site": 0, "base_margin": 0.001}, "no gain"),
    ],
)
def test_what_keeps_the_champion(changes, reason):
    decision = decide(evidence(**{"site_margin": 0.02} | changes), PARAMS)
    assert not decision.promote
    assert reason in decision.reason


@pytest.mark.parametrize("must_gain", [True, False])
def test_no_gain_makes_up_for_a_failed_audit(must_gain):
    def decision(restored):
        audit = [audit_check("featureless", clean=0.001, degraded=0.0005, restored=restored)]
        return decide(Evidence(evidence(site_margin=0.02).matchers, audit), PARAMS, must_gain)

    assert decision(0.0009).promote
    refusal = decision(0.0039)
    assert not refusal.promote
    assert "fails the audit, with more matches between featureless irises" in refusal.reason
    assert refusal.figures["audit/code/featureless/restored"] == 0.0039


def test_the_first_champion_must_beat_no_restoration():
    arms = NO_RESTORATION, CHALLENGER
    assert decide(evidence(arms=arms), PARAMS).promote
    assert not decide(evidence(arms=arms, site_margin=-0.03), PARAMS).promote
    assert decide(evidence(arms=arms, site=0), PARAMS).promote  # On a site's first day.


def test_the_users_matcher_judges_the_gain_and_ours_can_still_veto():
    gaining, level = (evidence(matcher="own", site_margin=lead) for lead in (0.02, 0))
    assert decide(both(gaining, evidence(site_margin=0.005)), PARAMS).promote
    assert not decide(both(level, evidence(site_margin=0.02)), PARAMS).promote
    vetoed = decide(both(gaining, evidence(site_margin=0.02, base_training_matches=0.5)), PARAMS)
    assert vetoed.reason.endswith("than with no restoration, by the iris code")


def test_with_no_gain_asked_for_the_safety_checks_still_hold():
    arms = NO_RESTORATION, CHALLENGER
    assert decide(evidence(arms=arms, site_margin=-0.028), PARAMS, must_gain=False).promote
    for fault in ({"site_false_accepts": 0.01}, {"base_training_matches": 0.1}):
        assert not decide(evidence(arms=arms, **fault), PARAMS, must_gain=False).promote


def test_beating_a_champion_that_is_worse_than_nothing_is_not_enough():
    found = evidence(site_margin=0.02)
    found.matchers[0].arms[NO_RESTORATION].margin[:] += 0.1
    assert "than no restoration" in decide(found, PARAMS).reason


def test_a_year_of_equally_good_challengers_lets_about_one_through():
    nights = [decide(evidence(site=15, base=0, seed=night), PARAMS) for night in range(365)]
    assert sum(night.figures["gain"] >= PARAMS.min_gain for night in nights) > 60
    assert sum(night.promote for night in nights) <= 2


def test_the_sign_flip_test_gives_the_exact_chance():
    assert sign_flip_p_value(np.array([1.0, 2, 3, 4])) == pytest.approx(1 / 16, rel=0.05)
    assert sign_flip_p_value(np.array([-1.0, 2, 3, 4])) == pytest.approx(2 / 16, rel=0.05)
