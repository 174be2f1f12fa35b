"""A site's nightly runs, against real servers. The tests share the site and run in order."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import boto3
import httpx
import psutil
import pytest
from mlflow import MlflowClient

from pipeline.core import paths
from pipeline.core.errors import TransientError
from pipeline.data.shards import Shards
from pipeline.site.ingest.inbox import Inbox
from pipeline.site.ledger import read_ledger, write_ledger
from pipeline.workspace.params_file import update_params
from pipeline.workspace.remote import site_store
from pipeline.workspace.storage import ABSENT, open_store
from tests.captures import holding, people, pictures_of_runs, png_of, traces_of, uploads
from tests.recipes import ROOT, TINY, recipe
from tests.services.servers import Site, is_up
from tests.stand_ins import results
from tests.waiting import is_at_work, wait_for

pytestmark = pytest.mark.services
REMOTE, INBOX, NEVER = "s3://site/dvc", "s3://captures/inbox", "0 0 29 2 *"
ENROLLED = [*people("train", 7), *people("val", 3), *people("test", 2)]
ENROLMENT = 10, 11  # The numbers of their frames, which the cameras never repeat.
LEARNING = {
    "iris_prior": {"widths": [16, 16, 16, 32]},
    # With less training, it comes so close to failing the gate's audit that rounding decides.
    "iris_train": {
        "steps": 1200,
        "lr": 0.003,
        "widths": [16, 16, 32, 32],
        "heads": [1],
        "deconvolution": 64,
    },
    "iris_adapt": {"steps": 150},
    # With so few people, one comparison moves a rate by more than the usual tolerances.
    "retrain": {
        "min_new": 8,
        "max_far_rise": 0.002,
        "max_tar_loss": 0.02,
        "max_training_rise": 0.05,
    },
}


class Operator:
    def __init__(self, site, webhook):
        self.site, self.webhook, self.folder = site, webhook, site.folder / "workspace"
        self.folder.mkdir()
        login = tuple(site.variables["PREFECT_API_AUTH_STRING"].split(":"))
        self.prefect = httpx.Client(
            base_url=site.variables["PREFECT_API_URL"], auth=login, timeout=60
        )
        keys = (site.variables[f"CAMERA_{name}"] for name in ("KEY_ID", "SECRET_KEY"))
        self.camera = boto3.Session(*keys).client("s3")
        self.mlflow = MlflowClient(*[site.variables["MLFLOW_TRACKING_URI"]] * 2)

    def run(self, *command, folder=None, fails=False):
        done = subprocess.run(command, cwd=folder or self.folder, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def deploy(self, *options):
        return self.run("biorestore", "deploy", "--remote", REMOTE, "--inbox", INBOX, *options)

    def enrol(self, files):
        with zipfile.ZipFile(packed := self.site.folder / "enrolment.zip", "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        self.run("biorestore", "add", "iris", packed)

    def upload(self, files):
        for key, data in files.items():
            self.camera.put_object(Bucket="captures", Key=f"inbox/{key}", Body=data)

    def post(self, path, **body):
        return self.prefect.post(path, json=body).raise_for_status().json()

    def runs(self, flow, *states):
        matches = self.post(
            "/flow_runs/filter", flows={"name": {"any_": [flow]}}, sort="EXPECTED_START_TIME_ASC"
        )
        return [run for run in matches if run["state_type"] in states]

    def log_of(self, run):
        lines = self.post("/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return "\n".join(line["message"] for line in lines)

    def tick(self):
        nightly = self.prefect.get("/deployments/name/retrain/nightly").json()["id"]
        return self.post(f"/deployments/{nightly}/create_flow_run")

    def final_state_of(self, run, seconds=900):
        def final_state():
            state = self.prefect.get(f"/flow_runs/{run['id']}").json()["state_type"]
            return state in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and state

        return wait_for(final_state, seconds, "end of the run")

    def training(self):
        """Waits until the gpu worker is fine-tuning, and returns its processes."""

        def training_processes():
            with suppress(psutil.NoSuchProcess):
                family = self.site.family("gpu")[1:]
                return any(p.cmdline()[-2:] == ["stage", "iris_adapt"] for p in family) and family

        return wait_for(training_processes, 400, "training")

    def champion(self):
        return self.mlflow.get_model_version_by_alias("gformer", "champion")

    def ledger(self):
        return read_ledger(open_store(f"{REMOTE}/biorestore"))[0]


@pytest.fixture(scope="module")
def notices():
    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.received[notice["event"]] = notice["text"]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        server.received = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def operator(notices):
    site = Site(Path(tempfile.mkdtemp(prefix="site")))  # PostgreSQL's user can't enter pytest's.
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in site.variables.items():
                patch.setenv(name, value)
            site.start_servers()
            operator = Operator(site, f"http://127.0.0.1:{notices.server_port}/")
            operator.run("biorestore", "init", ".")
            with chdir(operator.folder):
                update_params(recipe(TINY, LEARNING))
            operator.enrol(uploads(ENROLLED, ENROLMENT))
            operator.run("dvc", "remote", "add", "ours", REMOTE)
            operator.run("dvc", "remote", "modify", "ours", "read_timeout", "77")
            site.start_worker("cpu")
            operator.deploy("--cron", NEVER, "--webhook", operator.webhook)
            site.start_worker("gpu")
            yield operator
    finally:
        site.stop()
        print(f"The servers' and workers' logs are in {site.folder}.")
        for folder in filter(Path.is_dir, site.folder.iterdir()):
            shutil.rmtree(folder, ignore_errors=True)


def test_compose_wants_every_secret_and_publishes_on_loopback_alone(operator):
    command = "docker-compose", "--file", ROOT / "infra/compose.yaml", "config", "--format", "json"
    services = json.loads(operator.run("env", "COMPOSE_PROFILES=restore", *command))["services"]
    assert services["restore"]["environment"]["BIORESTORE_TOKEN"] == os.environ["BIORESTORE_TOKEN"]
    assert {
        port["host_ip"] for service in services.values() for port in service.get("ports", [])
    } == {"127.0.0.1"}
    blank = "--env-file", ROOT / "infra/.env.example"
    assert "infra/.env" in operator.run(
        "env", "-i", shutil.which(command[0]), *blank, *command[1:], fails=True
    )


def test_no_server_answers_without_credentials(operator):
    for variable, path in {
        "AWS_ENDPOINT_URL": "/site",
        "MLFLOW_TRACKING_URI": "/api/2.0/mlflow/registered-models/search",
        "PREFECT_API_URL": "/work_pools/cpu",
    }.items():
        assert httpx.get(os.environ[variable] + path).status_code in (401, 403)


def test_a_camera_can_read_nothing_and_write_only_to_the_inbox(operator):
    recipe_file = {"Bucket": "site", "Key": "dvc/biorestore/recipe-v1.json"}
    operator.camera.put_object(Bucket="captures", Key="trial")
    for attempt in (
        lambda: operator.camera.get_object(Bucket="captures", Key="trial"),
        lambda: operator.camera.get_object(**recipe_file),
        lambda: operator.camera.put_object(**recipe_file),
    ):
        with pytest.raises(operator.camera.exceptions.ClientError, match="AccessDenied"):
            attempt()


def test_an_object_that_s3_refuses_waits_and_stops_no_run(operator):
    camera = {"access_key_id": "CAMERA_KEY_ID", "secret_access_key": "CAMERA_SECRET_KEY"}
    store = open_store("s3://captures/sealed")
    for key in ("open.png", "sealed.png"):
        store.write(key, b"")
    write_only = open_store(store.address, {name: os.environ[v] for name, v in camera.items()})
    read = store.read
    store.read = lambda key: write_only.read(key) if key == "sealed.png" else read(key)
    assert list(Inbox(store).scan({})) == ["open.png"]


def test_s3_is_listed_past_one_page_and_written_on_condition(operator):
    store = open_store("s3://site/many")
    for number in range(1001):
        store.write(f"{number}", b"")
    assert len({item.key for item in store.list()}) == 1001
    _, tag = store.read("1")
    store.write("1", b"mine", replacing=tag)
    for outdated in (tag, ABSENT):
        with pytest.raises(TransientError, match="Another run"):
            store.write("1", b"theirs", replacing=outdated)


def test_a_versioned_buckets_history_is_searched_and_deleted(operator):
    (store := open_store("s3://versioned/dvc")).create_bucket()
    store.write("other", b"kept")
    assert store.with_history() is store
    enabled = {"Status": "Enabled"}
    store.client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration=enabled)
    for key, data in (("iris", b"first"), ("iris", b"second"), ("iris2", b"kept")):
        store.write(key, data)
    store.delete("iris")
    history = store.with_history()
    assert sorted(item.key for item in history.list()) == ["iris", "iris2", "other"]
    assert history.read("iris")[0] == b"second"
    history.delete("iris")
    versions = store.client.list_object_versions(Bucket="versioned")["Versions"]
    assert sorted(version["Key"] for version in versions) == ["dvc/iris2", "dvc/other"]


def test_the_ledger_goes_to_the_server_that_dvcs_remote_names(operator, monkeypatch, dead_address):
    operator.run("dvc", "init", "--no-scm", folder=".")
    operator.run("dvc", "remote", "add", "--default", "own", "s3://site/own", folder=".")
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    operator.run("dvc", "remote", "modify", "own", "endpointurl", endpoint, folder=".")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", dead_address)
        site_store().write("note", b"here")
    assert open_store("s3://site/own/biorestore").read("note")[0] == b"here"


def test_each_stage_runs_on_its_own_pool(operator):
    printed = operator.run("biorestore", "reproduce", "iris_train")
    pools = {run["name"]: run["work_pool_name"] for run in operator.runs("stage", "COMPLETED")}
    assert pools == {
        "iris_crop": "cpu",
        "iris_prior": "gpu",
        "iris_train": "gpu",
    }
    assert f"iris_train: MLflow run at {os.environ['MLFLOW_TRACKING_URI']}" in printed
    assert json.loads(operator.run("dvc", "status", "--json", "iris_train")) == {}
    config = operator.site.folder / "gpu-worker/iris_train/.dvc/config"
    assert "read_timeout = 77" in config.read_text(), "the remote's own settings"


def test_a_worker_refuses_other_code_than_the_flows(operator):
    link = operator.folder / "models"
    link.unlink()
    shutil.copytree(ROOT / "models", link)
    with (link / "iris/layers.py").open("a") as file:
        file.write("# Edited.\n")
    printed = operator.run("biorestore", "reproduce", "iris_prior", fails=True)
    shutil.rmtree(link)
    link.symlink_to(ROOT / "models")
    assert "This worker's models/iris/layers.py isn't the flow's" in printed
    assert len(operator.runs("stage", "FAILED")) == 1


def test_the_schedule_promotes_and_its_next_tick_does_nothing(operator, notices):
    operator.upload(uploads(people("val", 20), range(3)) | uploads(people("train", 6), range(2)))
    inbox = list(open_store(INBOX).list())
    operator.deploy("--cron", "* * * * *")
    final_states = "COMPLETED", "FAILED", "CRASHED"
    wait_for(lambda: len(operator.runs("retrain", *final_states)) > 1, 1200, "second tick")
    operator.deploy("--cron", NEVER)
    first, second, *_ = operator.runs("retrain", *final_states)
    assert "version 1: promoted" in operator.log_of(first)
    assert "0 new captures" in operator.log_of(second)
    assert operator.runs("retrain", "CANCELLED"), "ticks during the first run"

    stages = [(run["name"], run["work_pool_name"]) for run in operator.runs("stage", "COMPLETED")]
    assert stages[3:] == [("capture_crop", "cpu"), ("iris_adapt", "gpu"), ("iris_evaluate", "gpu")]
    assert json.loads(operator.champion().tags["gate.figures"])["people"] == 20
    notice = wait_for(lambda: notices.received.get("biorestore.promoted"), 60, "notice")
    assert "version 1: promoted" in notice
    assert list(open_store(INBOX).list()) == inbox
    assert len(operator.post("/automations/filter")) == 3
    status, _ = json.JSONDecoder().raw_decode(operator.run("biorestore", "status", "--json"))
    assert status["away"] == {}
    assert [(one["version"], one["by"]) for one in status["champions"]] == [(1, "gate")]
    assert any("nothing to do" in run["message"] for run in status["runs"])
    assert operator.champion().description.startswith("### The gate: passed")


def test_restore_uses_the_new_champion_from_anywhere(operator):
    Path("blurred.png").write_bytes(png_of("stranger", focus=3))
    arguments = "blurred.png", "out", "--model", "models:/gformer@champion"
    operator.run("biorestore", "restore", "iris", *arguments, folder=".")
    (row,) = results().values()
    assert (row["status"], row["model"]) == ("restored", "models:/gformer/1")


def test_cancelling_leaves_no_process_behind(operator):
    with chdir(operator.folder):
        update_params({"iris_adapt": {"lr": 0.01, "steps": 150}})  # Worse, on purpose.
    assert f"scheduled at '{NEVER}'" in operator.deploy()
    assert len(operator.post("/automations/filter")) == 3, "the webhook's stay"
    operator.upload(uploads(people("train", 6), [2]))
    wait_for(lambda: not operator.runs("retrain", "PENDING", "RUNNING"), 120, "pause")
    run, processes = operator.tick(), operator.training()
    processes += operator.site.family("cpu")[1:]
    operator.post(f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
    assert operator.final_state_of(run, 120) == "CANCELLED"
    wait_for(lambda: not any(map(is_at_work, processes)), 90, "end of its processes")
    assert len(operator.mlflow.search_model_versions("name = 'gformer'")) == 1


def test_killed_workers_block_nothing_and_a_worse_challenger_is_refused(operator, notices):
    run, _ = operator.tick(), operator.training()
    checkpoints = open_store(f"{REMOTE}/biorestore/checkpoints")
    wait_for(lambda: list(checkpoints.list()), 200, "checkpoint on the remote", pause=0.2)
    for pool in ("gpu", "cpu"):
        operator.site.kill(pool)
        shutil.rmtree(operator.site.folder / f"{pool}-worker")  # Its machine is gone for good.
        operator.site.start_worker(pool)
    assert operator.final_state_of(run, 240) == "CRASHED"
    assert "crashed    Its worker went silent." in operator.run("biorestore", "status")
    assert len(operator.ledger().new()) == 12

    assert operator.final_state_of(operator.tick()) == "COMPLETED"
    challenger = operator.mlflow.get_model_version("gformer", "2")
    assert (challenger.tags["gate"], challenger.tags["gate.against"]) == ("refused", "version 1")
    assert json.loads(challenger.tags["gate.figures"])["gain"] < 0
    assert operator.champion().version == "1"
    assert not operator.ledger().new()
    assert not operator.runs("stage", "RUNNING")
    *_, adapted = (r for r in operator.runs("stage", "COMPLETED") if r["name"] == "iris_adapt")
    assert "resuming after step" in operator.log_of(adapted)
    assert not list(checkpoints.list())
    assert "went silent" in notices.received["prefect.flow-run.Crashed"]


def test_nights_with_no_usable_capture_are_announced(operator, notices):
    assert "biorestore.idle" not in notices.received
    ledger, tag = read_ledger(store := open_store(f"{REMOTE}/biorestore"))
    ledger.last_usable -= timedelta(days=3)
    write_ledger(store, ledger, tag)
    assert operator.final_state_of(operator.tick()) == "COMPLETED"
    assert " nights" in wait_for(lambda: notices.received.get("biorestore.idle"), 60, "notice")


def test_the_first_version_is_rebuilt_from_what_it_stores(operator):
    stored = Path(operator.mlflow.download_artifacts(operator.champion().run_id, "model", "."))
    operator.run("biorestore", "init", "rebuilt", folder=".")
    shutil.copytree(stored / "rebuild", "rebuilt", dirs_exist_ok=True)
    operator.run("dvc", "remote", "add", "--default", "site", REMOTE, folder="rebuilt")
    inputs = "data/captures.dvc", "data/raw/iris.dvc", "iris_crop", "iris_prior", "iris_train"
    operator.run("dvc", "pull", *inputs, folder="rebuilt")
    assert "Running stage 'iris_adapt'" in operator.run(
        "dvc", "repro", "iris_adapt", folder="rebuilt"
    )
    rebuilt = Path("rebuilt/weights/iris_adapt.safetensors").read_bytes()
    assert rebuilt == (stored / "weights.safetensors").read_bytes()


@contextmanager
def traffic_to(site, is_rush_hour):
    """Starts the restoring server, and yields a growing list of each request's code and model.

    Four clients send without a pause once `is_rush_hour`. Until then, they leave the cores free.
    """
    command = "biorestore", "serve", "--port", str(site.ports["restore"])
    site.start("restore", *command)
    login = {"Authorization": f"Bearer {site.variables['BIORESTORE_TOKEN']}"}
    client = httpx.Client(base_url=site.address("restore"), headers=login, timeout=120)
    ended, rush = threading.Event(), threading.Event()
    traffic, frame = [], png_of("stranger", focus=3)

    def send():
        while not ended.is_set():
            reply = client.post("/restore/iris", content=frame)
            traffic.append((reply.status_code, reply.headers.get("x-biorestore-model")))
            rush.wait(10)

    def watch():
        while not (ended.wait(0.3) or is_rush_hour()):
            pass
        rush.set()

    wait_for(lambda: is_up(f"{site.address('restore')}/health"), 120, "restoring server")
    with ThreadPoolExecutor(5) as threads:
        clients = [threads.submit(work) for work in (watch, *[send] * 4)]
        try:
            yield traffic
        finally:
            ended.set()
    for finished in clients:
        finished.result()


def enrolled_traces(person):
    """Returns a person's images, and their crops as both shards and a report's page hold them."""
    base = Shards(paths.IRIS_CROPS)
    crops = [base.read(i, "png") for i, row in enumerate(base.rows) if row.person == person]
    return [*uploads([person], ENROLMENT).values(), *crops, *map(base64.b64encode, crops)]


def test_forgotten_people_are_in_no_store_and_the_champion_is_replaced(operator):
    forgotten, kept, _ = people("train", 3)  # Each is enrolled, and came in two nights' captures.
    (pictured,) = people("test", 1)  # Only enrolled.
    operator.deploy()  # It checks out the captures.
    assert "No stage had to run" in operator.run("biorestore", "reproduce", "iris_evaluate")
    with chdir(operator.folder):
        update_params({"iris_adapt": recipe(TINY, LEARNING)["iris_adapt"]})
        operator.deploy()
        traces = traces_of(forgotten) + enrolled_traces(forgotten) + enrolled_traces(pictured)
        others, pictures = traces_of(kept), pictures_of_runs()
        run_pictures = [file.read_bytes() for file in paths.RUNS.glob("*/pictures/*")]
        assert len(traces_of(forgotten)) == len(others) == 12
        assert set(enrolled_traces(pictured)) & set(pictures), "the report shows them"
    here = [operator.folder / name for name in ("data", ".dvc", "runs", "reports", ".biorestore")]
    workers = [operator.site.folder / f"{pool}-worker" for pool in ("cpu", "gpu")]
    servers = "s3://site", operator.site.folder / "mlflow"
    assert all(holding(traces, place) for place in (*here[:2], *workers, *servers))
    assert all(holding(run_pictures, place) for place in (*workers, *servers))

    printed = operator.run("biorestore", "forget", forgotten, "--yes")
    assert "now marked:\n  gformer 1, the champion\n  gformer 2\nVersions" in printed
    assert "`biorestore reproduce iris_evaluate`" in printed
    assert "forgotten" in operator.champion().tags
    operator.run("biorestore", "forget", pictured, "--yes")
    assert not holding(traces + pictures, *here, *servers)

    again = uploads([forgotten, pictured], [0, 5]) | {"alias/L/1.png": png_of(pictured + "L", 10)}
    operator.upload(again)
    traces += again.values()
    operator.run("biorestore", "reproduce", "iris_train")
    run = operator.tick()
    with traffic_to(operator.site, lambda: operator.champion().version == "3") as traffic:
        assert operator.final_state_of(run) == "COMPLETED", operator.log_of(run)
        wait_for(lambda: traffic.count((200, "models:/gformer/3")) > 20, 120, "switch")
    assert set(traffic) == {(200, "models:/gformer/1"), (200, "models:/gformer/3")}
    decision = operator.mlflow.get_model_version("gformer", "3").tags
    assert (decision["gate"], operator.champion().version) == ("promoted", "3"), decision
    assert "forgotten" not in decision and not operator.ledger().unsettled()
    operator.run("biorestore", "reproduce", "iris_evaluate")
    with chdir(operator.folder):
        assert (traces_of(forgotten), traces_of(kept)) == ([], others)
        enrolled = enrolled_traces(kept)
    assert all(holding([trace], servers[0]) for trace in (others[0], others[-1], enrolled[0]))
    assert not holding(traces + run_pictures, *here, *workers, *servers)
