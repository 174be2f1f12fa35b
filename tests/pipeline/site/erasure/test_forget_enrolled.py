"""`forget` for people in the base data, after real stages with a folder for DVC's remote."""

import base64
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import chdir, nullcontext
from pathlib import Path

import pytest
from mlflow import MlflowClient

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.manifest import Manifest
from pipeline.data.shards import Shards
from pipeline.site.erasure.erase import erase_again, erase_local_copies
from pipeline.site.ledger import read_ledger
from pipeline.tools import datasets, runner
from pipeline.tools.model_resolution import resolve_model
from pipeline.tracking import runs
from pipeline.tracking.store import tracking_uri
from pipeline.workspace.graph import describe_stage, open_repository, snapshot
from pipeline.workspace.initialization import create_workspace
from pipeline.workspace.params_file import read_params, update_params
from pipeline.workspace.remote import dvc_add, dvc_pull, dvc_push, set_remote, site_store
from pipeline.workspace.shared_results import publish_recipe, publish_result, published_recipe
from tests.captures import holding, people, pictures_of_runs, png_of, uploads
from tests.pipeline.site.actions import run_forget, run_incomplete_forget, write_files
from tests.recipes import TINY, recipe

(ANN, BO, CY), (VAL, VAL2), (TESS, TOM) = people("train", 3), people("val", 2), people("test", 2)
STAGES = "iris_crop", "capture_crop", "iris_prior", "iris_train", "iris_adapt", "iris_evaluate"
STORES = "data", ".dvc", ".biorestore", "runs", "reports", "remote"


def enrol(name, files):
    """Adds base data as a folder, or as an uncompressed zip whose members can be found by bytes."""
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            for member, data in files.items():
                archive.writestr(member, data)
            archive.writestr("Thumbs.db", b"".join(files.values()))
    else:
        write_files(Path(name), files)
    datasets.add("iris", [Path(name)])
    dvc_push(["data/raw/iris.dvc"])


def run_and_record(*stages):
    """Runs stages and records them as `dvc repro` does, but in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "publishing", nullcontext)
        for name in stages:
            runner.run_stage(name)
            with open_repository() as repository:
                repository.commit(name, force=True)
            publish_result(describe_stage(name, read_params()))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    create_workspace(folder := tmp_path_factory.mktemp("enrolled"))
    with chdir(folder):
        update_params(recipe(TINY))
        set_remote("remote")
        enrol("dropped.zip", uploads([ANN, BO], [7]))  # No stage ever reads this version.
        (paths.RAW / "iris/dropped.zip").unlink()
        enrol("loose", uploads([CY, VAL, TESS], range(2)))
        enrol("packed.zip", uploads([ANN, BO, VAL2, TOM], range(2)))
        run_and_record(*STAGES)
        list(runs.sync())
    return folder


@pytest.fixture
def site(trained):
    shutil.copytree(trained, ".", symlinks=True, dirs_exist_ok=True)


def traces_of(person):
    """Returns the bytes of a person's images and crops."""
    crops = Shards(paths.IRIS_CROPS)
    their_crops = [crops.read(i, "png") for i, row in enumerate(crops.rows) if row.person == person]
    assert len(their_crops) == 4
    return [*uploads([person], [0, 1, 7]).values(), *their_crops]


def version_tags():
    return MlflowClient(tracking_uri(), tracking_uri()).get_model_version("gformer", "1").tags


def test_a_training_person_leaves_zips_and_old_versions_and_their_model_is_marked(site):
    traces, kept = traces_of(ANN), list(uploads([BO], range(2)).values())
    before = holding(traces, *STORES)
    assert all(holding(traces[2:3], store) for store in (".dvc", "remote")), "the dropped zip"
    assert f"packed.zip/{ANN}/L/0.png" in run_forget(ANN, yes=False)
    assert holding(traces, *STORES) == before and "forgotten" not in version_tags()

    printed = run_forget(ANN.upper())
    assert not holding(traces, *STORES)
    assert (
        "trained on them, now marked:\n  gformer 1\n" in printed and "forgotten" in version_tags()
    )
    assert "`biorestore reproduce iris_evaluate`" in printed
    assert re.search("again without them: iris_crop, .*iris_prior, iris_train, iris_adapt", printed)
    with pytest.raises(UserError, match="forgotten"), resolve_model("iris", None):
        pass
    assert "Removed: none" in run_forget(ANN)

    for folder in (".dvc/cache", "data/raw/iris"):  # The remote alone must have the others.
        shutil.rmtree(folder)
    dvc_pull(["data/raw/iris.dvc"])
    assert all(holding([image], "data/raw") for image in kept)
    run_and_record(*STAGES[:4])
    assert {row.person for row in Manifest.read(paths.IRIS_CROPS).kept("train")} == {BO, CY}
    erase_again(read_ledger(site_store())[0].unsettled())
    shutil.rmtree(".dvc/cache")
    dvc_pull(STAGES[:4])
    assert not holding(traces, *STORES)


def test_a_test_person_leaves_every_picture_and_report_which_keeps_its_figures(site):
    traces, pictures = traces_of(TESS), pictures_of_runs()
    metrics = Path("reports/iris/metrics.json").read_bytes()
    assert any(base64.b64encode(crop) in pictures for crop in traces), "the report shows them"
    for store in (".dvc", ".biorestore/artifacts", "remote"):
        assert holding(pictures, store)
    client = MlflowClient(tracking_uri(), tracking_uri())
    client.delete_experiment(client.get_experiment_by_name("biorestore-iris").experiment_id)

    assert "trained on them, now marked: none" in run_forget(TESS)
    assert not holding(traces + pictures, *STORES)
    assert not (paths.RAW / "iris/loose" / TESS).exists() and "forgotten" not in version_tags()
    (page,) = Path(".biorestore/artifacts").rglob("index.html")
    assert "TAR at FAR" in page.read_text() and "a person was forgotten" in page.read_text()
    assert holding([metrics], "remote")

    run_and_record("iris_crop", "iris_prior")  # It logs the same pictures as before.
    erase_again(read_ledger(site_store())[0].unsettled())
    shutil.rmtree(".dvc/cache")
    shutil.rmtree("runs/iris_prior")
    dvc_pull(["iris_prior"])
    assert any(Path("runs/iris_prior/pictures").iterdir())


def test_they_are_not_learnt_from_again_however_they_come_back(site):
    run_forget(CY)
    for name, files in {"new": uploads([CY], [3]), "same": {"x/L/1.png": png_of(CY + "L")}}.items():
        with pytest.raises(UserError, match="who was forgotten"):
            enrol(name, files)
    run_and_record("iris_crop")
    write_files(paths.CAPTURES, {f"{CY.upper()}/L/new.png": png_of("a new capture")})
    with pytest.raises(UserError, match="was forgotten"):
        runner.run_stage("capture_crop")
    assert not paths.CAPTURE_CROPS.exists()
    write_files(paths.RAW / "iris", {"alias/L/1.png": png_of(CY + "L")})
    Path("remote").rename("away")
    with pytest.raises(UserError, match=r"alias/L/1\.png is of a person who was forgotten"):
        runner.run_stage("iris_crop")
    Path("away").rename("remote")
    run_forget(CY)
    run_and_record("iris_crop", "capture_crop")


def test_a_clone_drops_its_copies_and_workers_get_the_new_data(site, tmp_path_factory, monkeypatch):
    traces, pictures = traces_of(TOM), pictures_of_runs()
    publish_recipe(snapshot())
    other = shutil.copytree(".", tmp_path_factory.mktemp("other") / "other", symlinks=True)
    with pytest.raises(UserError, match="MLFLOW_TRACKING_URI"):
        run_forget(TOM)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    run_forget(TOM)
    assert published_recipe()["data/raw/iris.dvc"] == Path("data/raw/iris.dvc").read_text()
    remote = Path("remote").resolve()
    with chdir(other):
        set_remote(str(remote))
        erase_local_copies([Path()])
        assert not holding(traces + pictures, "data", ".dvc", "runs", "reports")


def test_data_outside_the_workspaces_copy_is_left_and_named(site):
    update_params({"iris_crop": {"source": "loose"}})
    lines = run_incomplete_forget(CY)
    assert f"loose/{CY}/R/1.png, which isn't this workspace's own copy" in lines[-1]
    assert len(list(Path("loose", CY).rglob("*.png"))) == 4
    shutil.rmtree(Path("loose", CY))
    run_forget(CY)


def test_data_that_is_not_checked_out_stops_it_before_anyone_is_lost(site):
    (paths.RAW / "iris/packed.zip").unlink()
    with pytest.raises(UserError, match=r"packed\.zip is missing.*dvc pull"):
        run_forget(ANN)
    assert holding(list(uploads([BO], [0]).values()), "remote")


def test_each_remote_gets_the_others_back_even_after_a_kill(site, monkeypatch):
    shutil.copytree("remote", "backup")
    with open_repository() as repository, repository.config.edit() as config:
        config["remote"]["backup"] = {"url": "backup"}
    pointer = Path("data/raw/iris.dvc")

    def killed(*_):
        left.append(pointer.read_text())
        raise KeyboardInterrupt

    left = []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pipeline.site.erasure.base_data.dvc_push", killed)
        run_forget(ANN)
    pointer.write_text(left[0])  # A kill tidies nothing.
    assert "packed.zip" in run_forget(ANN)
    for remote in ("remote", "backup"):
        assert holding([png_of(BO + "L")], remote) and not holding([png_of(ANN + "L")], remote)


def test_another_projects_person_of_that_name_is_named_and_left(site):
    remote, namesake = str(Path("remote").resolve()), png_of("a namesake")
    create_workspace(Path("project"))
    with chdir("project"):
        set_remote(remote)
        enrol("theirs.zip", {f"{CY}/L/1.png": namesake})
    lines = run_incomplete_forget(CY)
    assert "theirs.zip" in lines[-1] and "has no record" in lines[-1]
    assert holding([namesake], "remote") and not holding([png_of(CY + "L")], "remote")


def test_their_files_that_no_stage_reads_go_too_but_not_what_others_have_as_well(site):
    their_files = {
        f"loose/{CY}/L/2.heic": b"a format that isn't read",
        f"loose/{CY}/retakes/1.png": png_of("a retake"),
    }
    common = {f"loose/{name}/L/a.ini": b"the camera's settings" for name in (CY, VAL)}
    iitd = {
        "iitd/001/01_L.bmp": png_of("iitd"),
        "iitd/Normalized_Images/001_1.bmp": png_of("strip"),
    }
    empty = {f"loose/{CY}/L/failed.png": b"", "notes.txt": b""}
    write_files(paths.RAW / "iris", their_files | common | iitd | empty)
    datasets.add("iris", [paths.RAW / "iris/loose"])
    dvc_push(["data/raw/iris.dvc"])
    run_forget(CY)
    run_forget("IITD001")
    assert not holding([*their_files.values(), *iitd.values()], *STORES)
    assert not (paths.RAW / "iris/loose" / CY).exists()
    for folder in (".dvc/cache", "data/raw/iris"):
        shutil.rmtree(folder)
    dvc_pull(["data/raw/iris.dvc"])
    assert (paths.RAW / f"iris/loose/{VAL}/L/a.ini").exists()


def test_an_old_zip_that_cant_be_read_is_named_and_stops_nothing_else(site):
    write_files(Path("notes"), {"cut.zip": b"half a zip"})
    dvc_add(Path("notes"))
    lines = run_incomplete_forget(CY)
    assert "cut.zip" in lines[-1] and not holding([png_of(CY + "L")], *STORES)


def test_a_fresh_clone_knows_that_the_weights_it_pulls_are_marked(site):
    run_forget(CY)
    shutil.rmtree(paths.STATE)
    with pytest.raises(UserError, match="forgotten"), resolve_model("iris", None):
        pass


def test_a_sites_model_is_not_chosen_without_its_registry(site):
    publish_recipe(snapshot())
    with pytest.raises(UserError, match="MLFLOW_TRACKING_URI"), resolve_model("iris", None):
        pass


def test_a_clone_that_lacks_captures_filed_by_hand_does_not_train_without_them(site):
    files = uploads(people("train", 5)[3:], [0])
    write_files(paths.CAPTURES, files)
    run_and_record("capture_crop")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "add", "dvc.*", "params.yaml", ".dvc", "data"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-gpg-sign", "-m", "Start"], check=True)
    subprocess.run([*git, "clone", "--quiet", ".", "clone"], check=True)
    first, *rest = files
    with chdir("clone"):
        subprocess.run([sys.executable, "-m", "biorestore_cli", "init", "."], check=True)
        shutil.copytree(".." / paths.IRIS_CROPS, paths.IRIS_CROPS)
        shutil.copytree(".." / paths.RAW / "iris", paths.RAW / "iris")
        with pytest.raises(UserError, match="4 of 4 files"):
            runner.run_stage("capture_crop")
        set_remote(str(Path("../remote").resolve()))
        write_files(paths.CAPTURES, {name: files[name] for name in rest} | uploads(["new"], [0]))
        with pytest.raises(UserError, match=f"1, such as {first}"):
            runner.run_stage("capture_crop")
        write_files(paths.CAPTURES, files)
        runner.run_stage("capture_crop")
    (paths.CAPTURES / first).unlink()
    runner.run_stage("capture_crop")  # Here it was deleted on purpose.
