"""What infra/serve.sh and compose.yaml open to others. These servers have no workers."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import boto3
import httpx
import psutil
import pytest

from tests.recipes import ROOT
from tests.services.servers import Site

pytestmark = pytest.mark.services
NETWORK = "127.0.0.2"  # Stands for the containers' network, and is still this machine alone.
PROXY = "mlflow.example.org"  # Only ever a header.


@pytest.fixture(scope="module")
def site():
    site = Site(Path(tempfile.mkdtemp(prefix="servers")))  # PostgreSQL's user can't enter pytest's.
    site.variables |= {
        "BIND": NETWORK,
        "BIORESTORE_MLFLOW_PAGE": f"https://{PROXY.title()}:443/",
        "PREFECT_SERVER_UI_ENABLED": "true",
    }
    try:
        site.start_servers()
        yield site
    finally:
        site.stop()
        print(f"The servers' logs are in {site.folder}.")
        for folder in filter(Path.is_dir, site.folder.iterdir()):
            shutil.rmtree(folder, ignore_errors=True)


def test_only_the_three_ports_that_ask_for_a_key_listen_on_the_network(site):
    pids = {process.pid for name in site.processes for process in site.family(name)}
    listening = {
        socket.laddr
        for socket in psutil.net_connections()
        if socket.pid in pids and socket.status == psutil.CONN_LISTEN
    }
    assert {address for address in listening if address.ip != "127.0.0.1"} == {
        (NETWORK, site.ports[name]) for name in ("s3", "mlflow", "prefect")
    }


def test_s3_carries_a_large_object_and_only_for_a_key(site):
    keys = (site.variables[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    s3 = boto3.Session(*keys).client("s3", endpoint_url=site.address("s3"))
    Path("sent").write_bytes(data := os.urandom(20_000_000))  # In three parts.
    s3.create_bucket(Bucket="site")
    s3.upload_file("sent", "site", "object")
    assert s3.get_object(Bucket="site", Key="object")["Body"].read() == data
    assert httpx.get(f"{site.address('s3')}/site/object").status_code == 403


def test_compose_gives_seaweedfs_no_network_and_mlflow_its_address(site):
    command = "docker-compose", "--file", ROOT / "infra/compose.yaml", "config", "--format", "json"
    services = json.loads(subprocess.check_output(command, env=site.variables))["services"]
    assert services["seaweedfs"]["network_mode"] == "none"
    page = "BIORESTORE_MLFLOW_PAGE"
    for name in ("mlflow", "cpu-worker"):
        assert services[name]["environment"][page] == site.variables[page]


def test_prefect_serves_its_page_from_a_folder_that_its_user_owns(site):
    page = httpx.get(
        site.address("prefect"), headers={"Accept": "text/html"}, follow_redirects=True
    )
    script = re.search(r'<script[^>]* src="([^"]+)"', page.text)[1]
    served = httpx.get(page.url.join(script)).raise_for_status().content
    assert served in [file.read_bytes() for file in site.folder.rglob(Path(script).name)]


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        (PROXY, f"https://{PROXY}", 200),
        (f"{PROXY}:443", "", 200),
        ("127.0.0.1:5000", f"https://{PROXY}", 200),
        ("127.0.0.1:5000", "http://127.0.0.1:5000", 200),
        ("other.example.org", "", 403),
        (PROXY, "https://other.example.org", 403),
    ],
)
def test_mlflow_answers_under_its_proxys_name_and_no_other(site, host, origin, status):
    response = httpx.post(
        f"{site.address('mlflow')}/ajax-api/2.0/mlflow/experiments/search",
        json={"max_results": 1},
        headers={"Host": host} | ({"Origin": origin} if origin else {}),
        auth=("admin", site.variables["MLFLOW_TRACKING_PASSWORD"]),
        timeout=60,
    )
    assert response.status_code == status
