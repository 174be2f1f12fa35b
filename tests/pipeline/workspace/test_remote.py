"""A DVC remote's settings reach every request, and an unsupported remote stops little."""

import base64
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from pathlib import Path

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import pytest

from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.site.erasure.erase import erase_local_copies
from pipeline.workspace.graph import describe_stage, open_repository, plan_stages
from pipeline.workspace.initialization import create_workspace
from pipeline.workspace.remote import (
    checkpoint_store,
    default_remote,
    require_supported_remote,
    set_remote,
    set_workers_remote,
    site_store,
)
from pipeline.workspace.shared_results import fetch_result, publish_result
from pipeline.workspace.storage import S3Store


@pytest.fixture(autouse=True)
def _workspace(monkeypatch, dead_address):
    create_workspace(Path())
    for name, value in {
        "ACCESS_KEY_ID": "from-the-environment",
        "SECRET_ACCESS_KEY": "secret",
        "EC2_METADATA_DISABLED": "true",
        "ENDPOINT_URL": dead_address,
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)


@pytest.fixture
def s3():
    """A fake S3 server that records each request, accepts every write, and has no bucket."""

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.answer(200, b"", self.rfile.read(int(self.headers["Content-Length"])))

        def do_GET(self):
            code = "NoSuchBucket" if "list-type" in self.path else "NoSuchKey"
            self.answer(404, f"<Error><Code>{code}</Code></Error>".encode())

        def answer(self, status, text, sent=b""):
            server.requests.append((self.headers, sent))
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def configure(default="own", **settings):
    with open_repository() as repository, repository.config.edit() as config:
        config["core"]["remote"] = default
        if settings:
            config["remote"]["own"] = settings


def test_the_ledger_and_checkpoints_get_the_remotes_encryption_access_and_keys(s3):
    Path("keys").write_text(
        "[site]\naws_access_key_id = from-the-file\naws_secret_access_key = x\n"
    )
    configure(
        url="s3://bucket/dvc",
        endpointurl=s3.address,
        sse="aws:kms",
        sse_kms_key_id="our-key",
        acl="bucket-owner-full-control",
        credentialpath=str(Path("keys").resolve()),
        profile="site",
    )
    site_store().write("ledger", b"names")
    checkpoint_store("iris_train").upload("1.pt", BytesIO(b"weights"))
    assert len(s3.requests) == 2
    for headers, _ in s3.requests:
        assert headers["x-amz-server-side-encryption"] == "aws:kms"
        assert headers["x-amz-server-side-encryption-aws-kms-key-id"] == "our-key"
        assert headers["x-amz-acl"] == "bucket-owner-full-control"
        assert "Credential=from-the-file/" in headers["Authorization"]


def test_a_customers_key_goes_with_reads_too(s3):
    key = base64.b64encode(bytes(range(32))).decode()
    configure(url="s3://bucket/dvc", endpointurl=s3.address, sse_customer_key=key)
    site_store().write("ledger", b"names")
    site_store().read("ledger")
    sent = [headers["x-amz-server-side-encryption-customer-key"] for headers, _ in s3.requests]
    assert sent == [key, key]
    with pytest.raises(UserError, match="Workers can't use"):
        default_remote().settings_for_workers()


def test_a_profile_that_doesnt_exist_is_an_outage_which_a_training_outlasts():
    configure(url="s3://bucket/dvc", profile="gone")
    store = checkpoint_store("iris_train")
    with pytest.raises(TransientError, match="gone"):
        list(store.list())


@pytest.mark.parametrize(("region", "named"), [("eu-west-3", True), ("us-east-1", False)])
def test_a_bucket_is_made_in_the_remotes_region(s3, region, named):
    S3Store("s3://bucket", {"endpointurl": s3.address, "region": region}).create_bucket()
    assert (f"<LocationConstraint>{region}<".encode() in s3.requests[-1][1]) == named


def test_workers_get_the_settings_of_the_remote_at_that_address_but_no_secret(s3, monkeypatch):
    secrets = {"access_key_id": "id", "secret_access_key": "secret", "profile": "mine"}
    configure(url="s3://bucket/dvc", endpointurl=s3.address, sse="AES256", **secrets)
    set_remote("s3://bucket/dvc/")
    settings = json.loads(json.dumps(default_remote().settings_for_workers()))
    assert not settings.keys() & secrets.keys()

    create_workspace(Path("worker"))
    monkeypatch.chdir("worker")
    set_workers_remote("s3://bucket/dvc", settings, Path("cache").resolve())
    assert "endpointurl" not in default_remote().settings, "the worker's own endpoint must win"
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    set_workers_remote("s3://bucket/dvc", settings, Path("cache").resolve())
    assert default_remote().settings["endpointurl"] == s3.address
    site_store().write("ledger", b"names")
    assert s3.requests[0][0]["x-amz-server-side-encryption"] == "AES256"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "ssh://127.0.0.1/dvc"}, "a folder or on S3"),
        ({"url": "gs://bucket/dvc"}, "a folder or on S3"),
        ({}, "isn't defined in this clone"),
    ],
)
def test_another_kind_of_remote_stops_only_the_commands_that_need_it(settings, words):
    configure(**settings)
    assert not erase_local_copies([Path()])
    assert checkpoint_store("iris_train") is None
    with pytest.raises(UserError, match=words):
        require_supported_remote()


def test_a_result_that_was_collected_as_garbage_is_run_again_and_an_outage_is_not(monkeypatch):
    Path("dvc.yaml").write_text(
        "stages:\n  make: {cmd: mkdir out && echo x >out/x, deps: [params.yaml], outs: [out]}\n"
    )
    subprocess.run([sys.executable, "-m", "dvc", "repro", "--quiet"], check=True)
    set_remote("remote")
    publish_result(stage := describe_stage("make", {}))

    def fetched():
        paths.LOCK.unlink()
        for folder in ("out", ".dvc/cache"):
            shutil.rmtree(folder, ignore_errors=True)
        return fetch_result(stage)

    def fail(_):
        raise TransientError("away")

    with monkeypatch.context() as patch, pytest.raises(TransientError, match="away"):
        patch.setattr("pipeline.workspace.shared_results.dvc_pull", fail)
        fetched()
    assert fetched() and Path("out/x").read_text() == "x\n"
    shutil.rmtree("remote/files")
    assert not fetched()
    assert plan_stages(["make"])[-1].stale and "out" not in paths.LOCK.read_text()
