import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import timm
from safetensors.torch import save_file

from pipeline.core.downloads import download
from pipeline.core.errors import UserError
from pipeline.training.backbones import load_backbone

DIGEST = hashlib.sha256(b"weights").hexdigest()


@pytest.fixture
def url(tmp_path):
    Path("file").write_bytes(b"weights")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/file"
        server.shutdown()


def test_a_file_is_fetched_once(url, dead_address):
    assert download(url, DIGEST, "a/b").read_bytes() == b"weights"
    assert download(dead_address, DIGEST, "a/b").read_bytes() == b"weights"


def test_another_file_under_the_same_address_is_refused(url):
    with pytest.raises(UserError, match="its hash differs"):
        download(url, "0" * 64, "b")


def test_a_failed_download_says_where_to_put_the_file(dead_address):
    with pytest.raises(UserError, match=r"save it as .*\.cache/b"):
        download(dead_address, DIGEST, "b")


def test_a_missing_backbone_is_an_error_not_random_weights(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"timm/resnet18\.a1_in1k"):
        load_backbone("resnet18.a1_in1k")


def test_a_copied_cache_gives_its_backbone_offline_unless_the_copy_was_cut_short():
    path = Path(".cache/timm/resnet18.a1_in1k/model.safetensors")
    path.parent.mkdir(parents=True)
    save_file(weights := timm.create_model("resnet18").state_dict(), path)
    assert load_backbone("resnet18.a1_in1k").conv1.weight.equal(weights["conv1.weight"])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="is damaged"):
        load_backbone("resnet18.a1_in1k")
