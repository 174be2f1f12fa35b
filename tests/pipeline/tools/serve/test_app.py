"""The HTTP interface, with the restoring done in the test's own process."""

import asyncio
import io
import json
from concurrent.futures import Future

import cv2
import httpx
import numpy as np
import pytest
from PIL import Image

import biorestore
from biorestore.images.pixels import resize, to_png
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.tools.model_source import ModelSource
from pipeline.tools.serve import app, live_models
from tests.stand_ins import exported_file, eye_frame, face_model, iris_model

BLURRED = to_png(cv2.GaussianBlur(eye_frame(1, 1)[0], (0, 0), 4))
TOKEN = "a-token-of-some-length"


class InProcess:
    def __init__(self, **files):
        self.sources = {b: ModelSource(f, biorestore.load(f).info) for b, f in files.items()}

    def infos(self):
        return {branch: source.info for branch, source in self.sources.items()}

    def submit(self, branch, data, options):
        if source := self.sources.get(branch):
            (work := Future()).set_result(live_models._restore(source, data, options))
            return work


def client_of(models, token=""):
    transport = httpx.ASGITransport(app.create_app(models, token))
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8000")


@pytest.fixture
def models():
    return InProcess(iris=exported_file(iris_model(), "虹膜\r\n.onnx").resolve())


@pytest.fixture
def ask(models):
    def ask(path="/restore/iris", body=BLURRED, token="", **options):
        method = "POST" if path.startswith("/restore") else "GET"
        return asyncio.run(client_of(models, token).request(method, path, content=body, **options))

    return ask


def test_the_answer_is_the_librarys_png_with_its_status(ask, models):
    model = models.sources["iris"].load()
    reply, expected = ask(), model.restore(BLURRED)
    assert (reply.content, reply.headers["content-type"]) == (expected.to_png(), "image/png")
    assert reply.headers["x-biorestore-status"] == "restored"
    assert reply.headers["x-biorestore-model"] == "%E8%99%B9%E8%86%9C%0D%0A.onnx"
    details = json.loads(reply.headers["x-biorestore-details"])
    assert details["pupil_x"] == pytest.approx(expected.iris.pupil.x, abs=1e-3)
    assert ask("/restore/iris?crop=true").content == model.restore(BLURRED, crop=True).to_png()
    sharp = ask(body=to_png(eye_frame(1)[0])).headers
    assert sharp["x-biorestore-status"] == "unchanged" and "sharp" in sharp["x-biorestore-reason"]


def test_a_face_is_enlarged():
    client = client_of(InProcess(face=exported_file(face_model(), "face.onnx").resolve()))
    face = to_png(resize(draw_portrait(0, 1, 0).image, 32))
    reply = asyncio.run(client.post("/restore/face?aligned=true", content=face))
    assert Image.open(io.BytesIO(reply.content)).size == (128, 128)
    assert json.loads(reply.headers["x-biorestore-details"])["face_boxes"] == [[0, 0, 32, 32]]


async def endless():
    while True:
        yield bytes(2**20)


@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        ({"body": to_png(np.zeros((99, 99), np.uint8))}, 422, "no iris"),
        ({"body": to_png(np.zeros((5001, 5000), np.uint8))}, 422, "25 megapixels"),
        ({"body": b""}, 400, "not a readable image"),
        ({"path": "/restore/iris?crops=true"}, 400, "option crops"),
        ({"path": "/restore/iris?crop=1&keep_size=1"}, 400, "give one"),
        ({"body": None, "files": {"file": BLURRED}}, 415, "--data-binary"),
        ({"body": endless()}, 413, "32 MiB"),
        ({"path": "/restore/face"}, 503, "No face model"),
        ({"headers": {"Host": "rebound.example"}}, 401, "BIORESTORE_TOKEN"),
        ({"headers": {"X-Forwarded-For": "192.0.2.1"}}, 401, "BIORESTORE_TOKEN"),
        ({"headers": {"Sec-Fetch-Site": "cross-site"}}, 401, "BIORESTORE_TOKEN"),
        ({"token": TOKEN}, 401, "Bearer"),
        ({"token": TOKEN, "headers": {"Authorization": b"Bearer \xe9"}}, 401, "Bearer"),
    ],
)
def test_a_failure_has_its_code_and_reason(ask, request_, code, words):
    reply = ask(**request_)
    assert reply.status_code == code and words in reply.json()["reason"]
    assert reply.json()["status"] == ("refused" if code == 422 else "error")


def test_the_token_admits_any_host_and_the_health_check_needs_none(ask, models):
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "restore.example"}
    assert ask(token=TOKEN, headers=headers).status_code == 200
    assert list(ask("/health", token=TOKEN).json()["models"]) == ["iris"]
    models.sources.clear()
    assert ask("/health").status_code == 503


def test_slow_senders_fill_the_queue_only_until_their_time_is_up(models, monkeypatch):
    monkeypatch.setattr(app, "MAX_REQUESTS", 2)
    monkeypatch.setattr(app, "SECONDS_TO_SEND", 0.2)

    async def scenario():
        client, started = client_of(models), asyncio.Semaphore(0)

        async def stalled():
            started.release()
            await asyncio.Event().wait()
            yield b""

        slow = asyncio.gather(*(client.post("/restore/iris", content=stalled()) for _ in range(2)))
        await started.acquire(), await started.acquire()
        full = await client.post("/restore/iris", content=BLURRED)
        return full, *await slow, await client.post("/restore/iris", content=BLURRED)

    assert [reply.status_code for reply in asyncio.run(scenario())] == [429, 408, 408, 200]


def test_the_description_has_the_bodies_and_the_page_loads_nothing_from_elsewhere(ask):
    iris = ask("/openapi.json", token=TOKEN).json()["paths"]["/restore/iris"]["post"]
    assert [option["name"] for option in iris["parameters"]] == ["crop", "keep_size"]
    assert list(iris["responses"]["200"]["content"]) == ["image/png"] and iris["security"]
    assert "application/octet-stream" in iris["requestBody"]["content"]
    assert "Drop an image" in ask("/").text and "//" not in ask("/").text
