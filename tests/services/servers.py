"""infra/compose.yaml's servers and workers, as processes on loopback."""

import os
import pwd
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.recipes import ROOT
from tests.waiting import wait_for

PROGRAMS = ("weed", "socat", "initdb", "postgres", "pg_isready")


def free_ports(number):
    """Returns consecutive free ports. Those 10,000 higher, which SeaweedFS uses, are free too."""
    while True:
        first = random.SystemRandom().randrange(12_000, 22_000)
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + number):
                for taken in (port, port + 10_000):
                    held.enter_context(socket.create_server(("127.0.0.1", taken)))
            return range(first, first + number)


def is_up(address):
    with suppress(httpx.TransportError):
        return httpx.get(address).status_code < 500


class Site:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        if missing := [name for name in PROGRAMS if not shutil.which(name, path=self.path)]:
            pytest.fail(f"{', '.join(missing)} not found: run `make test-services`.")
        postgres, mlflow, prefect, s3, restore, seaweedfs, *_ = free_ports(9)
        self.ports = {"postgres": postgres, "mlflow": mlflow, "prefect": prefect, "s3": s3}
        self.ports |= {"restore": restore, "seaweedfs": seaweedfs}
        example = (ROOT / "infra/.env.example").read_text().splitlines()
        self.variables = {line[:-1]: secrets.token_hex(24) for line in example if line[-1:] == "="}
        self.variables |= {
            "PREFECT_API_AUTH_STRING": f"admin:{secrets.token_hex(24)}",
            "BIND": "127.0.0.1",
            "POSTGRES": f"127.0.0.1:{postgres}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow}",
            "MLFLOW_TRACKING_USERNAME": "admin",
            "PREFECT_API_URL": f"http://127.0.0.1:{prefect}/api",
            "BIORESTORE_CHECKPOINT_SECONDS": "3",
            "PREFECT_HOME": str(folder / "prefect-home"),
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "PATH": self.path,
        }

    def start(self, name, *command, user=None, **variables):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = psutil.Popen(
                command,
                cwd=self.folder,
                env=os.environ | self.variables | variables,
                stdout=log,
                stderr=log,
                user=user,
                process_group=0,
            )

    def start_servers(self):
        self._start_postgres()
        for name in ("seaweedfs", "s3", "mlflow", "prefect"):
            (data := self.folder / ("s3" if name == "seaweedfs" else name)).mkdir(exist_ok=True)
            place = {"PORT": self.ports[name], "DATA": data, "SOCKET": self.folder / "s3.socket"}
            self.start(name, ROOT / "infra/serve.sh", name, **{k: str(v) for k, v in place.items()})
        for name in ("s3", "mlflow", "prefect"):
            wait_for(lambda n=name: is_up(self.address(n)), 600, name)

    def address(self, name):
        return f"http://{self.variables['BIND']}:{self.ports[name]}"

    def start_worker(self, pool):
        self.start(pool, "biorestore", "worker", pool, "--home", self.folder / f"{pool}-worker")

    def family(self, name):
        return [self.processes[name], *self.processes[name].children(recursive=True)]

    def kill(self, name):
        """Kills a process and its children at once, as a power cut does."""
        family = self.family(name)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, 10)
        del self.processes[name]

    def stop(self):
        if postgres := self.processes.pop("postgres", None):
            postgres.send_signal(signal.SIGQUIT)  # A kill would leave its shared memory behind.
            postgres.wait(30)
        for name in list(self.processes):
            with suppress(psutil.NoSuchProcess):
                self.kill(name)

    def _start_postgres(self):
        user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None  # It refuses root.
        data, password = self.folder / "postgres", self.folder / "password"
        password.write_text(self.variables["POSTGRES_PASSWORD"])
        data.mkdir()
        if user:
            shutil.chown(data, user)
            self.folder.chmod(0o711)
        options = "--username", "postgres", "--pwfile", password, "--auth", "scram-sha-256"
        self.start("postgres", "initdb", data, *options, "--encoding", "UTF8", user=user)
        assert self.processes["postgres"].wait() == 0, (self.folder / "postgres.log").read_text()
        place = "-h", "127.0.0.1", "-p", str(self.ports["postgres"])
        self.start("postgres", "postgres", "-D", data, *place, "-k", "", user=user)
        wait_for(
            lambda: not subprocess.run(["pg_isready", "-q", *place]).returncode, 60, "postgres"
        )
