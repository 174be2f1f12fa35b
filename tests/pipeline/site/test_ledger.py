import gzip
import json
from datetime import date
from pathlib import Path

import pytest

from pipeline.core.errors import TransientError
from pipeline.site.ledger import (
    KEY,
    Capture,
    CaptureStatus,
    Ledger,
    Tombstone,
    Upload,
    read_ledger,
    write_ledger,
)
from pipeline.workspace.remote import site_store
from pipeline.workspace.storage import ABSENT, FolderStore
from tests.captures import uploads
from tests.pipeline.site.actions import (
    run_ingest,
)


def test_a_ledger_is_stored_under_the_field_names_of_format_1():
    day, store = date(2030, 1, 1), FolderStore(Path("site"))
    ledger = Ledger(
        fractions=(0.1, 0.1),
        last_usable=day,
        uploads={"a.png": Upload(tag="tag")},
        captures={"a": Capture(name="a.png", received=day, claims=[], status=CaptureStatus.POOR)},
        forgotten={"b": Tombstone(day=day)},
    )
    write_ledger(store, ledger, ABSENT)
    assert json.loads(gzip.decompress(store.read(KEY)[0])) == {
        "format": 1,
        "fractions": [0.1, 0.1],
        "last_usable": "2030-01-01",
        "pointer": "",
        "uploads": {
            "a.png": {"tag": "tag", "images": {}, "tables": {}, "reason": "", "set_aside": {}},
        },
        "captures": {
            "a": {
                "name": "a.png",
                "received": "2030-01-01",
                "claims": [],
                "fate": "poor",
                "reason": "",
                "person": "",
                "eye": "",
                "split": "",
                "geometry": {},
                "quality": {},
                "decided": False,
            }
        },
        "forgotten": {
            "b": {
                "day": "2030-01-01",
                "images": [],
                "files": [],
                "folders": [],
                "trained_on": [],
                "lookalikes": [],
                "retrained": False,
            }
        },
    }
    assert read_ledger(store)[0].captures["a"].status is CaptureStatus.POOR


def test_two_runs_never_overwrite_each_others_ledger(new_site):
    run_ingest()
    ledger, tag = read_ledger(site_store())
    run_ingest(uploads(["ann"], [0]))
    with pytest.raises(TransientError):
        write_ledger(site_store(), ledger, tag)
