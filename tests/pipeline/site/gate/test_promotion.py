"""The registry's side of the gate, with a stand-in for its measurements and rules."""

from datetime import UTC, date, datetime

import pytest
from mlflow import MlflowClient

from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.core.journal import Journal, Provenance, Run
from pipeline.site.gate import promotion
from pipeline.site.gate.rules import Decision
from pipeline.site.ledger import Ledger, Tombstone
from pipeline.site.tombstones import cache_tombstones
from pipeline.tools.promote import promote
from pipeline.tracking import champion_alias, decisions
from pipeline.tracking.store import tracking_uri


@pytest.fixture
def client():
    client = MlflowClient(tracking_uri(), tracking_uri())
    client.create_registered_model("gformer")
    return client


@pytest.fixture
def challenge(client, monkeypatch):
    experiment = client.create_experiment("biorestore-iris")

    def run(fingerprint, wins=True, meanwhile=dict, forgotten_data=()):
        if not client.search_model_versions(f"tags.fingerprint = '{fingerprint}'"):
            mlflow_run = client.create_run(
                experiment, tags={"hash of data/prepared/captures": fingerprint}
            )
            tags = {"fingerprint": fingerprint, "sha256": fingerprint}
            client.create_model_version("gformer", "nowhere", mlflow_run.info.run_id, tags)
        Journal(paths.journal("iris_adapt")).begin(Run("", fingerprint, "", Provenance(), ""))
        monkeypatch.setattr(promotion.runs, "sync", list)
        monkeypatch.setattr(promotion, "fetch_model", lambda *_: None)
        monkeypatch.setattr(promotion, "gather_evidence", lambda *_: meanwhile())
        monkeypatch.setattr(
            promotion,
            "decide",
            lambda *_, must_gain: Decision(wins or not must_gain, "why", {"gain": 0.5}),
        )
        result = promotion.run_promotion(None, "paper", None, forgotten_data)
        return result.status, champion_alias.champion()

    return run


def test_only_a_winner_moves_the_alias_and_each_decision_is_on_its_version(challenge, client):
    assert challenge("a", wins=False) == ("refused", 0)
    assert challenge("b") == ("promoted", 2)
    assert challenge("b") == ("already the champion", 2)
    assert challenge("c", wins=False) == ("refused", 2)
    tags = client.get_model_version("gformer", 3).tags
    assert (tags["gate"], tags["gate.against"]) == ("refused", "version 2")
    assert tags["gate.figures"] == '{"gain": 0.5}'


@pytest.mark.parametrize("back_to", [0, 1])
def test_after_a_rollback_promotion_is_held_until_released(challenge, client, back_to):
    challenge("a"), challenge("b")
    client.delete_registered_model_alias("gformer", "champion")
    if back_to:
        client.set_registered_model_alias("gformer", "champion", back_to)
    assert challenge("c") == challenge("d") == ("held", back_to)
    champion_alias.release()
    assert challenge("d") == ("promoted", 4)


def test_a_persons_choice_during_the_gate_stands(challenge, client):
    challenge("a", wins=False)
    with pytest.raises(TransientError):
        challenge(
            "b", meanwhile=lambda: client.set_registered_model_alias("gformer", "champion", 1)
        )
    assert champion_alias.champion() == 1


def test_an_interrupted_promotion_is_finished_and_can_be_rolled_back(
    challenge, client, monkeypatch
):
    challenge("a")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(champion_alias, "finish_promotion", lambda _: 1 / 0)
        challenge("b")
    assert challenge("b") == ("promoted", 2)
    client.set_registered_model_alias("gformer", "champion", 1)
    assert challenge("c") == ("held", 1)


def test_the_champion_stays_if_the_users_matcher_fails(challenge):
    def fail():
        raise UserError("The matcher ended with status 1")

    challenge("a")
    with pytest.raises(UserError, match="matcher"):
        challenge("b", meanwhile=fail)
    assert champion_alias.champion() == 1


def test_a_champion_that_trained_on_a_forgotten_person_yields_to_one_that_didnt(challenge, client):
    challenge("a"), challenge("b")
    client.set_registered_model_alias("gformer", "champion", 1)
    assert challenge("c", forgotten_data={"a", "c"}) == ("refused", 1)
    assert challenge("d", wins=False, forgotten_data={"a", "c"}) == ("promoted", 4)
    assert challenge("e", wins=False, forgotten_data={"a", "c"}) == ("refused", 4)
    marked = ["forgotten" in client.get_model_version("gformer", n).tags for n in (1, 2, 3, 4)]
    assert marked == [True, False, True, False]


def test_a_rollback_may_be_to_a_higher_version_number(challenge, client):
    challenge("a", wins=False), challenge("b")
    assert challenge("a") == ("promoted", 1)
    client.set_registered_model_alias("gformer", "champion", 2)
    assert challenge("a") == ("held", 2)


def test_promote_moves_either_way_and_the_gate_respects_it(challenge, client):
    def by_hand(reference):
        return "\n".join(promote(reference))

    started = datetime.now(UTC).replace(microsecond=0)
    challenge("a"), challenge("b", wins=False), challenge("c", wins=False)
    assert champion_alias.describe_champion("gformer").by == "gate"
    printed = by_hand("3")
    assert "in place of version 1" in printed and "the gate refused it (why)" in printed
    assert not champion_alias.is_held()
    assert "--release" in by_hand("gformer/2"), "back from a version that the gate never saw live"
    live = champion_alias.describe_champion("gformer")
    assert (live.version, live.by) == (2, "promote") and started <= live.since <= datetime.now(UTC)
    assert challenge("d") == ("held", 2)
    assert "hold has ended" in by_hand("models:/gformer/3")
    assert challenge("d", forgotten_data={"a"}) == ("promoted", 4)

    for reference, cause in {
        "1": "forgotten",
        "9": "newest is 4",
        "x/1": "isn't a version",
    }.items():
        with pytest.raises(UserError, match=cause):
            by_hand(reference)
    client.create_registered_model("sam3d-x4")
    for digest in "yz":
        client.create_model_version("sam3d-x4", "nowhere", "a run", {"sha256": digest})
    by_hand("sam3d-x4/2")
    assert by_hand("sam3d-x4/1") == "sam3d-x4 version 1 is now the champion, in place of version 2."
    assert (champion_alias.champion(), champion_alias.is_held()) == (4, False)
    client.set_registered_model_alias("gformer", "champion", 2)
    assert champion_alias.describe_champion("gformer").since is None


def test_a_move_forwards_starts_no_hold_and_an_unmarked_version_is_still_checked(challenge):
    challenge("a"), challenge("b"), challenge("c")
    list(promote("1"))
    champion_alias.release()
    assert list(promote("2")) and not champion_alias.is_held()
    forgotten = {"someone": Tombstone(day=date.today(), trained_on={"c"})}
    cache_tombstones(Ledger(fractions=(0, 0), last_usable=date.today(), forgotten=forgotten))
    with pytest.raises(UserError, match="forgotten"):
        list(promote("3"))


def test_a_version_shows_its_last_decision_above_what_else_it_says(challenge, client):
    challenge("a", wins=False), challenge("b")
    written = client.get_model_version("gformer", 1).description
    client.update_model_version("gformer", 1, written + "Our note.\n\n---\n\nAnother.")
    challenge("a")
    page = client.get_model_version("gformer", 1).description
    assert page.startswith("### The gate: passed\n\nThe champion was version 2.")
    assert page.endswith("**Why:** why.\n\n---\n\nOur note.\n\n---\n\nAnother.")
    assert "refused" in written and "refused" not in page
    last = decisions.last_decision()
    assert (last.version, last.decision, last.against) == (1, "promoted", "version 2")
