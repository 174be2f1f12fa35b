"""Measures restoring as users call it: from Python, from a folder and over HTTP.

Each measurement starts the program as they would, in a process of its own.
"""

import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

import httpx
import psutil
from PIL import Image

from biorestore.iris.quality import QualityLimits
from pipeline.core.errors import UserError
from pipeline.core.seeds import rng_for
from pipeline.iris.cameras import BLURRED_CONDITIONS
from pipeline.iris.datasets.synthetic import Eye, capture
from pipeline.iris.params import IrisCropParams
from pipeline.tools.bench.inputs import Params, untrained_gformer
from pipeline.tools.bench.timing import Figures
from pipeline.tracking.onnx_export import export_onnx
from pipeline.training.model_file import ModelFile
from pipeline.training.weights import save_weights

EYES, FOLDER_FRAMES, REQUESTS, MEMORY_REQUESTS = 48, 1000, 500, 10_000
_CLIENTS, _STARTS = 8, 5
_MODEL, _FRAMES = Path("iris.onnx"), Path("frames")
_COMMAND = sys.executable, "-m", "biorestore_cli"
_FIRST_RESULT = "import biorestore, sys; biorestore.load(sys.argv[1]).restore(sys.argv[2]).image"


def python_first_result(params: Params) -> Figures:
    """From starting Python to its exit, with one frame restored in between."""
    frames = _frames(params)[:_STARTS]
    times = [_seconds_of(sys.executable, "-c", _FIRST_RESULT, _MODEL, frame) for frame in frames]
    return {"images_per_second": 1 / median(times), "seconds": median(times)}


def restore_folder(params: Params) -> Figures:
    """The whole command, start-up included."""
    frames, source = _frames(params), Path("folder")
    source.mkdir()
    for number in range(FOLDER_FRAMES):
        os.link(frames[number % len(frames)], source / f"{number}.jpg")
    seconds = _seconds_of(*_COMMAND, "restore", "iris", source, "restored", "--model", _MODEL)
    return {"images_per_second": FOLDER_FRAMES / seconds}


def serve_http(params: Params) -> Figures:
    with _server(params) as server:
        return {"images_per_second": server.rate(REQUESTS)}


def serve_memory(params: Params) -> Figures:
    """The memory of all the server's processes, after a tenth of the requests and after all."""
    with _server(params) as server:
        server.rate(first := math.ceil(MEMORY_REQUESTS / 10))
        before, rate = server.megabytes(), server.rate(MEMORY_REQUESTS - first)
        after = server.megabytes()
    return {"images_per_second": rate, "megabytes": after, "megabytes_grown": after - before}


@dataclass(frozen=True)
class _Server:
    process: psutil.Popen
    client: httpx.Client
    bodies: list[bytes]

    def rate(self, requests: int) -> float:
        """The clients share this machine's cores with the server."""

        def post(number: int) -> None:
            body = self.bodies[number % len(self.bodies)]
            if (reply := self.client.post("/restore/iris", content=body)).status_code != 422:
                reply.raise_for_status()

        started = time.perf_counter()
        with ThreadPoolExecutor(_CLIENTS) as clients:
            list(clients.map(post, range(requests)))
        return requests / (time.perf_counter() - started)

    def megabytes(self) -> float:
        family = self.process, *self.process.children(recursive=True)
        return sum(process.memory_info().rss for process in family) / 1e6

    def wait_until_up(self) -> None:
        while self.process.poll() is None:
            with suppress(httpx.TransportError):
                self.client.get("/health").raise_for_status()
                return
            time.sleep(0.1)
        raise UserError("`biorestore serve` didn't start: run it yourself to see why.")


@contextmanager
def _server(params: Params) -> Iterator[_Server]:
    bodies = [frame.read_bytes() for frame in _frames(params)]
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = *_COMMAND, "serve", "--model", _MODEL, "--port", str(port)
    with (
        psutil.Popen(command, env=_environment(), stderr=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
    ):
        try:
            (server := _Server(process, client, bodies)).wait_until_up()
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()


def _frames(params: Params) -> list[Path]:
    """Writes the model and the frames, once. They are 640x480, and every one needs restoring."""
    if not _MODEL.exists():
        weights = Path("iris.safetensors")
        limits = QualityLimits.none(IrisCropParams.parse(params).window_radii)
        save_weights(weights, untrained_gformer(params), False, asdict(limits))
        _MODEL.write_bytes(export_onnx(ModelFile(weights, weights.name)).SerializeToString())
        _FRAMES.mkdir()
        for number in range(EYES):
            rng = rng_for("bench frames", number)
            condition = BLURRED_CONDITIONS[number % len(BLURRED_CONDITIONS)]
            frame = replace(condition, reduction=None).capture(
                *capture(Eye.draw(rng), rng), str(number)
            )
            Image.fromarray(frame).save(_FRAMES / f"{number}.jpg", quality=95)
    return sorted(_FRAMES.iterdir())


def _seconds_of(*command: str | Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, env=_environment(), check=True, capture_output=True)
    return time.perf_counter() - started


def _environment() -> dict[str, str]:
    """Without the settings that point at a site."""
    return {**os.environ, "MLFLOW_TRACKING_URI": "", "BIORESTORE_TOKEN": ""}
