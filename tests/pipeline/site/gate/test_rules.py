import numpy as np
import pytest
from scipy.stats import binom

from pipeline.site.gate.rules import decide, sign_flip_p_value
from pipeline.site.gate.scores import (
    BASE,
    CHALLENGER,
    CHAMPION,
    NO_RESTORATION,
    SITE,
    Evidence,
    MatcherScores,
    ProbeScores,
)
from pipeline.workspace.params_file import RetrainParams
from tests.recipes import recipe
from tests.stand_ins import audit_check

PARAMS = RetrainParams.parse(recipe())
PROBES_PER_PERSON = 6


def make_evidence(
    site=30,
    base=30,
    seed=0,
    models=(NO_RESTORATION, CHAMPION, CHALLENGER),
    matcher="code",
    **changes,
):
    """Simulates scores, in which restoring adds 0.03 to the margin.

    `changes`, such as `site_margin=0.01`, are added to the challenger's scores.

    A model's noise is the same for all of a person's probes, which a statistical test on probes
    would mistake for a gain.
    """
    random, people = (
        np.random.default_rng(seed),
        np.repeat(np.arange(site + base), PROBES_PER_PERSON),
    )
    groups = {SITE: people < site, BASE: people >= site}
    base_margin = random.uniform(0.1, 0.3, len(people))
    scores = {}
    for model in models:
        noise = random.normal(0, 0.01, site + base)[people] * groups[SITE]
        margin = base_margin + noise + 0.03 * (model != NO_RESTORATION)
        scores[model] = ProbeScores(
            margin, *(np.full(len(people), rate) for rate in (0.9, 0.001, 0.1, 0.0))
        )
    for key, change in changes.items():
        group, _, name = key.partition("_")
        getattr(scores[CHALLENGER], name)[groups[group]] += change
    return Evidence([MatcherScores(matcher, 0.37, people.astype(str).tolist(), groups, scores)], [])


def combined(first, second):
    return Evidence([*first.matchers, *second.matchers], [])


def test_a_clear_gain_is_promoted_with_its_figures():
    decision = decide(make_evidence(site_margin=0.02), PARAMS)
    assert decision.promote
    assert decision.figures["gain"] == pytest.approx(0.02, abs=0.006)
    assert decision.figures["people"] == 30


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"site_false_accepts": 0.0005}, "more false accepts than the champion on the site"),
        ({"base_false_accepts": 0.0005}, "more false accepts than the champion on the base"),
        ({"site_training_matches": 0.01}, "more unseen subjects match its training people"),
        (
            {"site_training_matches": -0.1, "site_identity_leakage": 0.001},
            "gives an unseen subject the iris",
        ),
        ({"base_true_accepts": -0.01}, "fewer true accepts than the champion on the base"),
        ({"base_margin": -0.01}, "smaller margin than the champion on the base"),
        ({"site": 5, "base": 0, "site_margin": 0.2}, "too little evidence"),
        ({"site": 0, "base": 0}, "too little evidence"),
        ({"site": 0, "base_margin": 0.001}, "too small a gain"),
    ],
)
def test_each_rule_can_refuse_the_challenger(changes, reason):
    decision = decide(make_evidence(**{"site_margin": 0.02} | changes), PARAMS)
    assert not decision.promote
    assert reason in decision.reason


@pytest.mark.parametrize("must_gain", [True, False])
def test_no_gain_makes_up_for_a_failed_audit(must_gain):
    def decision(restored):
        audit = [audit_check("featureless", clean=0.001, degraded=0.0005, restored=restored)]
        return decide(Evidence(make_evidence(site_margin=0.02).matchers, audit), PARAMS, must_gain)

    assert decision(0.0009).promote
    refusal = decision(0.0039)
    assert not refusal.promote
    assert "fails the audit, with more matches between featureless irises" in refusal.reason
    assert refusal.figures["audit/code/featureless/restored"] == 0.0039


def test_the_first_champion_must_beat_no_restoration():
    models = NO_RESTORATION, CHALLENGER
    assert decide(make_evidence(models=models), PARAMS).promote
    assert not decide(make_evidence(models=models, site_margin=-0.03), PARAMS).promote
    assert decide(make_evidence(models=models, site=0), PARAMS).promote  # On a site's first day.


def test_the_external_matcher_judges_the_gain_and_the_iris_code_can_still_veto():
    gaining, no_gain = (make_evidence(matcher="own", site_margin=margin) for margin in (0.02, 0))
    assert decide(combined(gaining, make_evidence(site_margin=0.005)), PARAMS).promote
    assert not decide(combined(no_gain, make_evidence(site_margin=0.02)), PARAMS).promote
    vetoed = decide(
        combined(gaining, make_evidence(site_margin=0.02, base_training_matches=0.5)), PARAMS
    )
    assert vetoed.reason.endswith("than with no restoration, by the iris code")


def test_with_no_gain_asked_for_the_safety_checks_still_hold():
    models = NO_RESTORATION, CHALLENGER
    assert decide(make_evidence(models=models, site_margin=-0.028), PARAMS, must_gain=False).promote
    for fault in ({"site_false_accepts": 0.01}, {"base_training_matches": 0.1}):
        assert not decide(make_evidence(models=models, **fault), PARAMS, must_gain=False).promote


def test_beating_a_champion_that_is_worse_than_nothing_is_not_enough():
    evidence = make_evidence(site_margin=0.02)
    evidence.matchers[0].models[NO_RESTORATION].margin[:] += 0.1
    assert "than no restoration" in decide(evidence, PARAMS).reason


def test_a_year_of_equally_good_challengers_lets_about_one_through():
    decisions = [decide(make_evidence(site=15, base=0, seed=seed), PARAMS) for seed in range(365)]
    assert sum(decision.figures["gain"] >= PARAMS.min_gain for decision in decisions) > 60
    assert sum(decision.promote for decision in decisions) <= 2


def test_the_figures_keep_their_stored_names():
    figures = decide(make_evidence(site_identity_leakage=0.25), PARAMS).figures
    names = {key.split("/")[-1] for key in figures if key.startswith("site/challenger/")}
    assert names == {"lead", "true_accepts", "false_accepts", "training_matches", "stolen"}
    assert figures["site/challenger/stolen"] == 0.25
    assert figures["base/champion/lead"] - figures["base/no_restoration/lead"] == pytest.approx(
        0.03
    )


@pytest.mark.parametrize("people", [1, 2, 9, 16])
def test_the_p_value_of_people_who_all_gain_halves_with_each_person(people):
    assert sign_flip_p_value(np.linspace(0.01, 0.03, people)) == 2.0**-people


@pytest.mark.parametrize(
    ("gains", "p_value"),
    [([-1, 2, 3, 4], 2 / 16), ([1, -1], 3 / 4), ([-1], 1), ([0], 1), ([0, 0, 0], 1)],
)
def test_the_p_value_is_the_share_of_sign_flips_that_gain_as_much(gains, p_value):
    assert sign_flip_p_value(np.array(gains, float)) == p_value


def test_the_sampled_p_value_of_many_people_is_near_the_binomial_tail():
    gains = np.repeat([1.0, -1.0], [20, 10])
    assert sign_flip_p_value(gains) == pytest.approx(binom.sf(19, 30, 0.5), rel=0.05)
