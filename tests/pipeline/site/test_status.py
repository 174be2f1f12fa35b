import threading
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from pipeline.core import paths
from pipeline.core.errors import TransientError
from pipeline.tools.status import sources
from pipeline.tools.status.facts import RetrainingRun
from pipeline.tools.status.text import describe
from pipeline.workspace.shared_results import publish_recipe
from tests.captures import people, uploads
from tests.pipeline.site.actions import run_forget, run_ingest
from tests.recipes import ROOT

pytestmark = pytest.mark.usefixtures("new_site")
FORGED = "door\x1b[2J\nLive models/L/1.png"


def a_failed_run():
    time = datetime(2030, 1, 1, tzinfo=UTC)
    return [RetrainingRun(time=time, state="failed", message=f"{FORGED} is bad", page=None)]


def stored():
    files = [*paths.STATE.rglob("*"), *Path("data").rglob("*")]
    return {file: file.stat().st_mtime_ns for file in files}


def test_status_tells_what_the_next_run_waits_for_and_changes_nothing():
    (ann, bo), (cy,), (di,) = people("val", 2), people("train", 1), people("test", 1)
    unusable = {FORGED: b"junk", "notes.txt": b"", "list.csv": b"file,person,eye\n1.png,ann,up\n"}
    run_ingest(uploads([ann], range(2)) | uploads([bo, cy, di], [0]) | unusable)
    run_forget(cy)
    before = stored()
    status = sources.read_status(a_failed_run, has_prefect=False)
    assert stored() == before

    found = status.model_dump()
    assert found["new_captures"] == {"count": 6, "needed": 50}
    assert found["validation_people"] == {"count": 1, "needed": 9}, "one capture matches nothing"
    assert (found["erasures_waiting"], found["away"]) == ([date.today()], {})
    assert {file.file for file in status.set_aside} == unusable.keys()
    manual = (ROOT / "docs/operator/retraining.md").read_text()
    assert [key for key in found if f"| `{key}` |" not in manual] == []

    text = describe(status)
    assert "until it has 8 more" in text
    assert "1 file: not a readable image\n    door\\x1b[2J\\nLive models/L/1.png" in text
    assert "\x1b" not in text and text.count("\nLive models") == 0


def test_a_source_that_is_away_is_named_and_the_others_are_shown(monkeypatch, dead_address):
    monkeypatch.setattr(sources, "SECONDS_TO_ANSWER", 1.5)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", dead_address)
    ended = threading.Event()
    status = sources.read_status(ended.wait, has_prefect=True)
    ended.set()
    assert status.away.keys() == {"MLflow", "Prefect"}
    assert (status.champions, status.runs, status.new_captures.count) == (None, None, 0)
    assert "no champion" not in describe(status)

    def no_s3():
        raise TransientError("S3 is down.")

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setattr(sources, "find_ledger", no_s3)
    text = describe(sources.read_status(a_failed_run, has_prefect=True))
    assert "ledger: S3 is down." in text and "failed" in text and "New captures" not in text


def test_a_lost_ledger_is_not_shown_as_an_empty_one():
    paths.STATE.mkdir(exist_ok=True)
    paths.HAD_LEDGER.touch()
    status = sources.read_status(list, has_prefect=False)
    assert status.new_captures is None and "isn't in" in status.away["ledger"]


def test_a_deployed_site_is_not_described_from_the_workspaces_own_records():
    publish_recipe({"params.yaml": ""})
    status = sources.read_status(a_failed_run, has_prefect=False)
    assert (status.champions, status.runs) == (None, None)
    assert "PREFECT_API_URL" in status.away["Prefect"]
