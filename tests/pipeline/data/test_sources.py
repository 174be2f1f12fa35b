"""Folders and zips as `inspect`, the stages and the inbox all read them."""

import hashlib
import os
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from biorestore.errors import UnusableImageError
from pipeline.core.errors import UserError
from pipeline.core.progress import logging_to
from pipeline.data.sources import SourceFile, find_files
from pipeline.data.text_files import read_lines
from pipeline.site.ingest.inbox import Inbox, inbox_images
from pipeline.site.ledger import Upload
from pipeline.workspace.storage import FolderStore
from tests.files import write_images, zipped

MIB = 2**20
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


@pytest.fixture(autouse=True)
def _set():
    Path("set").mkdir()


def inbox():
    return Inbox(FolderStore(Path("set")))


def offered(reader, known=()):
    """Each image's name and contents."""
    offers = inbox_images(reader.scan(dict(known)))
    return {offer.name: reader.read(offer, digest) for digest, offer in offers.items()}


def dataset_files():
    return {file.name: file.read() for file in find_files(Path("set"))}


@pytest.mark.parametrize("method", METHODS)
def test_the_inbox_and_a_data_set_read_a_zip_alike(method):
    large = os.urandom(20_000)
    members = {"ann\\": "", "ann\\L\\1.png": large, "./bo//R/1.png": "b", "ann\\L\\._1.png": "c"}
    Path("set/a.zip").write_bytes(zipped(members | {"../up.png": "d"}, method))
    assert (
        dataset_files()
        == offered(inbox())
        == {"a.zip/ann/L/1.png": large, "a.zip/bo/R/1.png": b"b"}
    )
    claims = [offer.claims for offer in inbox_images(inbox().scan({})).values()]
    assert claims == [[("ann", "L")], [("bo", "R")]]


def test_links_add_nothing_to_a_data_set():
    write_images("set", "ann/L/1.png")
    for link, target in {"latest": ".", "ann/up": "..", "alias": "ann"}.items():
        Path("set", link).symlink_to(target)
    assert dataset_files().keys() == offered(inbox()).keys() == {"ann/L/1.png"}


def test_a_zips_directory_is_not_read_again_for_each_member(monkeypatch):
    for n in range(20):
        Path(f"set/{n}.zip").write_bytes(zipped({f"{m}.png": f"{n} {m}" for m in range(10)}))
    opened, original = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(1) or original(file))
    files = sorted(find_files(Path("set")), key=lambda file: file.member)
    assert len({file.read() for file in files}) == 200
    assert len(opened) == 20
    assert len(offered(inbox())) == 200
    assert len(opened) <= 60


def test_a_zip_that_was_packed_again_is_read_anew():
    file = SourceFile("a.zip/1.png", "a.zip", "1.png")
    for members in ({"0.png": b"gone", "1.png": b"old"}, {"1.png": b"new"}):
        Path("a.zip").write_bytes(zipped(members))
        assert file.read() == members["1.png"]


@pytest.mark.parametrize(
    ("archive", "reason"),
    [
        (lambda: zipped({f"{n}.png": bytes(MIB) for n in range(20)}), "unpacks to 20 MiB"),
        (lambda: zipped({"1.png": b"a"}, file_size=1500 * MIB), "unpacks to 1500 MiB"),
        (lambda: zipped({"1.png": b"a"}, compress_size=MIB), "damaged"),
        (lambda: zipped({"1.png": b"a"}, flag_bits=1), "encrypted"),
        (lambda: zipped({"1.png": b"a"}, compress_type=9), "compression method"),
    ],
)
def test_a_zip_past_the_limits_is_refused_whole(archive, reason):
    Path("set/a.zip").write_bytes(archive())
    with pytest.raises(UserError, match=f"a.zip.*{reason}"):
        find_files(Path("set"))
    (upload,) = inbox().scan({}).values()
    assert reason in upload.reason and not upload.images


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_member_that_understates_its_size_is_not_unpacked_and_spoils_no_other(method):
    members = {"lie.png": bytes(8 * MIB), "true.png": b"a"}
    Path("set/a.zip").write_bytes(zipped(members, method, file_size=10))
    lie, _ = find_files(Path("set"))
    tracemalloc.start()
    with pytest.raises(UnusableImageError, match="damaged"):
        lie.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MIB
    messages = []
    with logging_to(messages.append):
        assert offered(inbox()) == {"a.zip/true.png": b"a"}
    assert "a.zip/lie.png" in messages[0]


def test_a_huge_file_is_refused_unread():
    for name, size in {"a.png": 1024 * MIB + 1, "b.csv": 64 * MIB + 1}.items():
        with Path("set", name).open("wb") as file:
            file.truncate(size)
    members = {"d.csv": b"a", "padding.bin": bytes(3 * MIB)}
    Path("set/c.zip").write_bytes(zipped(members, zipfile.ZIP_STORED, file_size=65 * MIB))
    image, table, member, _ = find_files(Path("set"))
    with pytest.raises(UnusableImageError, match="larger than 1024 MiB"):
        image.read()
    for file in (table, member):
        with pytest.raises(UserError, match=f"{file.name}.*larger than 64 MiB"):
            read_lines(file)
    uploads = inbox().scan({})
    assert not any(upload.images or upload.tables for upload in uploads.values())
    assert "larger than 64 MiB" in uploads["b.csv"].reason


def test_a_pipe_or_a_dead_link_is_named_and_never_waited_for():
    os.mkfifo("set/pipe.png")
    Path("set/gone.png").symlink_to("nowhere")
    for file, reason in zip(find_files(Path("set")), ["No such", "Not a regular"], strict=True):
        with pytest.raises(UnusableImageError, match=reason):
            file.read()
    os.mkfifo("set/pipe.zip")
    with pytest.raises(UserError, match=r"pipe\.zip.*Not a regular"):
        find_files(Path("set"))
    messages = []
    with logging_to(messages.append):
        assert not inbox().scan({})
    assert len(messages) == 3


def test_zips_that_the_first_release_read_are_read_again_once():
    Path("set/a.zip").write_bytes(zipped({"ann\\L\\1.png": b"a"}))
    Path("set/b.png").write_bytes(b"b")
    tags = {item.key: item.tag for item in FolderStore(Path("set")).list()}
    a, b = (hashlib.sha256(data).hexdigest() for data in (b"a", b"b"))
    released = {
        "a.zip": Upload(tag=tags["a.zip"], images={"a.zip/ann\\L\\1.png": a}),
        "b.png": Upload(tag=tags["b.png"], images={"b.png": b}),
    }
    downloads = []

    class Counting(FolderStore):
        def read(self, key):
            downloads.append(key)
            return super().read(key)

    uploads = Inbox(Counting(Path("set"))).scan(released)
    assert inbox_images(uploads)[a].claims == [("ann", "L")]
    assert Inbox(Counting(Path("set"))).scan(uploads) == uploads
    assert downloads == ["a.zip"]
