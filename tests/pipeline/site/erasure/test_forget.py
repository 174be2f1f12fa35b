"""`forget` for people who came through the inbox, with a folder for DVC's remote."""

import hashlib
import json
import shutil
import threading
from contextlib import chdir
from pathlib import Path

import pytest

from flows.local import run_locally
from flows.reproduce import flow_workspace
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.manifest import Manifest
from pipeline.iris.stages import capture_crop
from pipeline.site.erasure import erase
from pipeline.site.erasure.erase import erase_local_copies
from pipeline.site.ledger import mark_decided, read_ledger
from pipeline.workspace.graph import describe_stage, open_repository
from pipeline.workspace.params_file import read_params
from pipeline.workspace.remote import set_remote, site_store
from pipeline.workspace.shared_results import publish_result
from tests.captures import holding, people, png_of, traces_of, uploads
from tests.pipeline.site.actions import run_forget, run_incomplete_forget, run_ingest, write_files

ANN, BO, CY = people("train", 3)
STORES = "data", ".dvc", ".biorestore", "remote"
MISFILED = {f"{ANN}/L/odd.png": png_of("another eye")}


@pytest.fixture(scope="module")
def after_two_ingests(base_workspace, tmp_path_factory):
    """At the second ingest, a capture that was filed as ANN's turns out to be CY's."""
    folder = shutil.copytree(
        base_workspace, tmp_path_factory.mktemp("site") / "site", symlinks=True
    )
    with chdir(folder):
        set_remote("remote")  # Relative, so that a copy has its own.
        run_ingest(uploads([ANN, BO], [0]) | MISFILED)
        crop_and_share()
        Path(f"inbox/{CY}/L").mkdir(parents=True)
        Path(f"inbox/{ANN}/L/odd.png").rename(f"inbox/{CY}/L/odd.png")
        run_ingest(uploads([ANN, BO], [1]) | {f"{BO}/R/slip.png": png_of(ANN + "R", 5)})
        crop_and_share()
    return folder


@pytest.fixture
def site(after_two_ingests):
    shutil.copytree(after_two_ingests, ".", symlinks=True, dirs_exist_ok=True)


def crop_and_share():
    run_locally("capture_crop", threading.Event())
    publish_result(describe_stage("capture_crop", read_params()))


def test_a_listing_removes_nothing_and_an_unknown_person_is_an_error(site):
    traces = traces_of(ANN)
    before, listing = holding(traces, *STORES), run_forget(ANN.upper(), yes=False)
    assert f"{ANN}/R/1.png" in listing and f"{BO}/R/slip.png, as {BO}, set aside" in listing
    with pytest.raises(UserError, match="No capture and no base data"):
        run_forget("nobody")
    assert holding(traces, *STORES) == before
    assert not read_ledger(site_store())[0].forgotten


@pytest.mark.parametrize(("person", "others"), [(ANN, (BO, CY)), (CY, (ANN, BO))])
def test_one_person_goes_from_every_store_and_version_and_stays_away(site, person, others):
    traces, kept = traces_of(person), {other: traces_of(other) for other in others}
    assert all(holding(traces, store) for store in ("data", ".dvc", "remote"))
    old_hash = json.dumps(describe_stage("capture_crop", read_params()).hashes["data/captures"])
    checkpoint = paths.checkpoints("iris_adapt") / "abc/5.pt"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_text(old_hash)
    Path(".dvc/cache/files/md5/00").mkdir(exist_ok=True)
    Path(".dvc/cache/files/md5/00/unlisted").write_bytes(traces[0])
    shard = f"{hashlib.sha256(traces[0]).hexdigest()[:20]}.png\0".encode() + traces[0]
    Path(".dvc/cache/files/md5/00/unlisted-shard").write_bytes(shard + bytes(10**8))

    run_forget(person)
    assert not holding(traces, *STORES)
    assert not holding(
        [old_hash.strip('"').encode()],
        ".dvc/cache/runs",
        "remote/biorestore",
        ".biorestore/checkpoints",
    )
    late = {f"{person}/L/new.png": png_of("new"), "alias/L/1.png": traces[0]}
    assert not run_ingest(late).judged
    shutil.rmtree(".dvc/cache/files")  # The remote alone must have the others' captures.
    shutil.rmtree(paths.CAPTURES)
    assert run_ingest().ledger.unsettled()
    crop_and_share()
    assert {other: traces_of(other) for other in others} == kept
    assert not holding(traces, *STORES)


def test_the_report_counts_one_file_in_the_singular(site):
    run_forget(ANN)
    write_files(paths.DRY_RUN, {"left.png": b""})
    assert f"To remove:\n  1 file in {Path.cwd()}\n" in run_forget(ANN, yes=False)


def test_an_interrupted_erasure_is_finished_by_the_next(site, monkeypatch):
    traces = traces_of(ANN)
    for step in ("save_ledger", "_remove"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(erase, step, lambda *_: 1 / 0)
            run_forget(ANN)
        assert holding(traces, "remote")
    run_forget(ANN)
    assert not holding(traces, *STORES)
    assert "Removed: none" in run_forget(ANN)


def test_a_remote_that_isnt_mounted_is_an_error_and_no_fresh_start(site):
    Path("remote").rename("elsewhere")
    for run in (run_ingest, lambda: run_forget(ANN)):
        with pytest.raises(UserError, match="ledger isn't in"):
            run()
    assert not Path("remote").exists()


def test_a_tombstone_holds_for_any_spelling_and_follows_to_a_new_remote(new_site):
    run_ingest(uploads(["Jose\u0301", BO], [0]))
    run_forget("JOSE\u0301")
    set_remote("remote")
    assert not run_ingest().judged
    assert holding(list(uploads([BO], [0]).values()), "remote")
    assert "was forgotten on" in run_forget("Jos\u00e9")


def test_another_workspace_drops_its_copies(site, tmp_path_factory):
    traces = traces_of(ANN)
    other = shutil.copytree(".", tmp_path_factory.mktemp("other") / "other", symlinks=True)
    run_forget(ANN)
    remote = Path("remote").resolve()
    with chdir(other):
        set_remote(str(remote))
        assert holding(traces, "data") and holding(traces, ".dvc")
        with flow_workspace("reproduce", ""):
            assert not holding(traces, "data", ".dvc")
            assert {entry.row.person for entry in capture_crop.read(None).entries} == {BO, CY}


def test_a_capture_that_proves_to_be_theirs_later_goes_at_a_repeat(site):
    traces = traces_of(CY)
    run_forget(ANN)
    mark_decided(site_store(), [], run_ingest().ledger.unsettled())
    Path(f"inbox/{CY}/L/odd.png").rename(f"inbox/{ANN}/L/odd.png")
    run_ingest()
    assert holding(traces, "data")
    run_forget(ANN)
    assert not holding(traces, *STORES)
    assert run_ingest().ledger.unsettled()


def test_captures_filed_by_hand_go_too_but_not_one_that_has_been_moved(new_site):
    twin = {f"{BO}/R/twin.png": png_of(ANN + "R", 5)}
    write_files(paths.CAPTURES, uploads([ANN], [0]) | twin | MISFILED)
    run_locally("capture_crop", threading.Event())
    moved = (paths.CAPTURES / ANN / "L/odd.png").rename(paths.CAPTURES / BO / "R/odd.png")
    traces = list(uploads([ANN], [0]).values())
    for _ in ("while their images are there to compare", "and after"):
        lines = run_incomplete_forget(ANN)
        assert f"the name {BO}, by 1 of its images: forget that name too" in lines[-1]
    erase_local_copies([Path()])
    assert not holding(traces, "data", ".dvc") and moved.exists()
    assert not (paths.CAPTURES / ANN / "R").exists()
    assert len(list(paths.CAPTURE_CROPS.glob("*.tar"))) == 1
    run_forget(BO)
    assert "NOT erased" not in run_forget(ANN)


def test_a_synthetic_person_cannot_be_forgotten(site):
    with pytest.raises(UserError, match="No capture and no base data"):
        run_forget(Manifest.read(paths.IRIS_CROPS).kept("train")[0].person)


def test_what_a_killed_check_left_behind_goes(site):
    traces = traces_of(ANN)
    shutil.copytree(paths.CAPTURE_CROPS, paths.DRY_RUN / paths.CAPTURE_CROPS)
    run_forget(ANN)
    assert not holding(traces, ".biorestore")


def test_a_second_remote_is_searched_too(site):
    traces = traces_of(ANN)
    shutil.copytree("remote", "backup")
    with open_repository() as repository, repository.config.edit() as config:
        config["remote"]["backup"] = {"url": "backup"}
    run_forget(ANN)
    assert not holding(traces, "backup") and holding(list(uploads([BO], [0]).values()), "backup")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"url": "s3://bucket/dvc", "version_aware": True}, "version_aware"),
        ({"url": "ssh://127.0.0.1/dvc"}, "neither a folder nor on S3"),
        ({"url": "unmounted"}, "mount it"),
    ],
)
def test_a_remote_that_cant_be_searched_is_named_and_fails_the_command(site, settings, cause):
    traces = traces_of(ANN)
    with open_repository() as repository, repository.config.edit() as config:
        config["remote"]["other"] = settings
    lines = run_incomplete_forget(ANN)
    assert lines[-2] == "NOT erased:" and "remote other" in lines[-1] and cause in lines[-1]
    assert not holding(traces, *STORES)
