import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from biorestore.downloads import download
from pipeline.core.errors import UserError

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
