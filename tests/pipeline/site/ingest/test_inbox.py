import io
import os
import zipfile
from pathlib import Path

import pytest

from pipeline.core import paths
from pipeline.site.ledger import mark_decided
from pipeline.workspace.remote import site_store
from pipeline.workspace.storage import StoredObject
from tests.captures import people, png_of, uploads
from tests.pipeline.site.actions import labels_in_use, run_ingest, statuses

ANN, BO = people("train", 2)
pytestmark = pytest.mark.usefixtures("new_site")


def test_repeated_renamed_overwritten_and_late_uploads_count_once():
    first, second, third = (png_of(ANN + "L", number) for number in range(3))
    assert statuses(run_ingest({f"{ANN}/L/1.png": first})) == {f"{ANN}/L/1.png": "good"}
    assert not run_ingest().judged
    assert not run_ingest(
        {f"{ANN}/L/1.png": first, f"later/{ANN.upper()}/left/a.png": first}
    ).judged
    Path(f"inbox/{ANN}/L/1.png").rename(f"inbox/{ANN}/L/2.png")
    assert not run_ingest().judged
    assert len(run_ingest({f"{ANN}/L/2.png": second}).judged) == 1
    last = run_ingest({f"earlier/{ANN.upper()}/L/0.png": third})
    assert len(last.judged) == 1
    assert labels_in_use() == [(ANN, "L")] * 3

    assert len(last.ledger.new()) == 3
    mark_decided(site_store(), last.ledger.new()[:2])
    assert len(run_ingest().ledger.new()) == 1


def test_labels_may_come_later_in_a_csv_or_inside_a_zip():
    assert "no identity" in run_ingest({"a.png": png_of("a")}).judged[0].reason
    assert not run_ingest({"bad.csv": b"file,person,eye\na.png,x,middle\n"}).judged
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{BO}/R/1.png", png_of("b"))
    listed = f"File;Person;Eye\r\na.png;{ANN};L\r\n".encode("utf-8-sig")
    run_ingest(
        {"list.csv": listed, "day.zip": packed.getvalue(), "cut.zip": packed.getvalue()[:99]}
    )
    assert labels_in_use() == sorted([(ANN, "L"), (BO, "R")])


def test_a_key_is_never_a_path(tmp_path):
    class Bucket:
        keys = (f"../../{ANN}/L/a.png", f"{tmp_path}/escaped/{ANN}/R/b.png", r"..\..\c.png")

        def list(self):
            return [StoredObject(key, "tag", 1, 0) for key in self.keys]

        def read(self, key):
            return png_of(key), "tag"

    run_ingest(inbox=Bucket())
    assert labels_in_use() == [(ANN, "R")]
    assert not Path("escaped").exists()
    assert {len(path.name) for path in paths.CAPTURES.iterdir()} == {64, len("manifest.parquet")}


def test_no_upload_stops_the_runs_after_it():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a.png", bytes(1000))
    files = {
        f"{n}.zip": packed.getvalue()[:n] + packed.getvalue()[n + 1 :] for n in range(0, 150, 7)
    }
    files |= {f"{name}.csv": f"file,person,eye\na.png,{name},L".encode() for name in (ANN, BO)}
    files |= {"a.png": png_of("a"), "zeros.csv": bytes(200_000), os.fsdecode(b"caf\xe9.png"): b""}
    result = run_ingest(files | uploads([ANN], [0]))
    assert "different identities" in next(
        capture.reason for capture in result.judged if capture.name == "a.png"
    )
    assert len(run_ingest(uploads([BO], [0])).ledger.new()) == 4
