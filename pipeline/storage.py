"""Objects by key, under an S3 prefix or in a folder. The only module that talks to S3."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock

from pipeline import atomic
from pipeline.errors import PassingError, UserError
from pipeline.folders import walk
from pipeline.progress import say

ABSENT = ""  # The tag of an object that doesn't exist.
_PATIENCE = Config(connect_timeout=5, retries={"mode": "standard"})  # By default, five minutes.


class DeniedError(PassingError):
    """S3 answered, and said no: wrong keys, or one object that is another's or archived."""


@dataclass(frozen=True)
class Listed:
    """`tag` changes whenever the object does."""

    key: str
    tag: str
    size: int
    modified: float


class Store(Protocol):
    def list(self, below: str = "") -> Iterator[Listed]:
        """`below` is a folder's key, with its slash."""

    def read(self, key: str) -> tuple[bytes, str]:
        """The contents and their tag."""

    def write(self, key: str, data: bytes, replacing: str | None = None) -> None:
        """With a tag, it fails if someone else has written since that was read."""

    def delete(self, key: str) -> None: ...


def open_store(address: str, settings: Mapping[str, str] | None = None) -> Store:
    if address.startswith("s3://"):
        return S3Store(address, settings)
    if "://" in address:
        raise UserError(f"{address} is neither a folder nor s3://BUCKET/PREFIX: give one of those.")
    return FolderStore(Path(address))


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def list(self, below: str = "") -> Iterator[Listed]:
        if below and not (self.folder / below).exists():
            return
        if not self.folder.is_dir():
            raise UserError(f"There is no folder {self.folder}: name the one that has the uploads.")
        for folder in walk(self.folder / below, with_litter=True):
            if folder.error:
                say(f"Skipped {str(folder.path)!a}: {folder.error.strerror}.")
            for name in folder.files:
                if os.path.isfile(path := folder.path / name):  # noqa: PTH113 (pathlib's may raise)
                    key, status = below + "/".join((*folder.parts, name)), path.stat()
                    yield Listed(key, _tag(path), status.st_size, status.st_mtime)
                else:
                    say(f"Skipped {str(path)!a}: it is a dead link, or not a regular file.")

    def read(self, key: str) -> tuple[bytes, str]:
        tag = _tag(self.folder / key)
        return (self.folder / key).read_bytes() if tag else b"", tag

    def write(self, key: str, data: bytes, replacing: str | None = None) -> None:
        path = self.folder / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            if replacing not in (None, _tag(path)):
                raise _collision(key)
            atomic.write(path, data)

    def delete(self, key: str) -> None:
        (self.folder / key).unlink(missing_ok=True)


class S3Store:
    """`settings` are a DVC remote's. What they lack comes from the environment, as usual."""

    def __init__(self, address: str, settings: Mapping[str, str] | None = None) -> None:
        setting = (settings or {}).get
        keys = map(setting, ("access_key_id", "secret_access_key", "session_token"))
        session = boto3.Session(*keys, setting("region"), profile_name=setting("profile"))
        self.address = address
        self.client = session.client("s3", endpoint_url=setting("endpointurl"), config=_PATIENCE)
        self.bucket, _, prefix = address.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""

    def list(self, below: str = "") -> Iterator[Listed]:
        with self._explained():
            pages = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + below):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):
                        key, modified = item["Key"].removeprefix(self.prefix), item["LastModified"]
                        yield Listed(key, item["ETag"], item["Size"], modified.timestamp())

    def read(self, key: str) -> tuple[bytes, str]:
        with self._explained():
            try:
                found = self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)
            except self.client.exceptions.NoSuchKey:
                return b"", ABSENT
            return found["Body"].read(), found["ETag"]

    def write(self, key: str, data: bytes, replacing: str | None = None) -> None:
        condition = {"IfMatch": replacing} if replacing else {}
        if replacing == ABSENT:
            condition = {"IfNoneMatch": "*"}
        with self._explained():
            self.client.put_object(
                Bucket=self.bucket, Key=self.prefix + key, Body=data, **condition
            )

    def upload(self, key: str, file: BinaryIO) -> None:
        """In one request: parts left by a killed upload would be stored for ever, unseen."""
        with self._explained():
            self.client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=file)

    def download(self, key: str, path: Path) -> None:
        with self._explained(), atomic.writing(path) as file:
            found = self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)
            shutil.copyfileobj(found["Body"], file)

    def delete(self, key: str) -> None:
        with self._explained():
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + key)

    def create_bucket(self) -> None:
        """If there is none."""
        with self._explained():
            try:
                self.client.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix, MaxKeys=1)
            except self.client.exceptions.NoSuchBucket:
                self.client.create_bucket(Bucket=self.bucket)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            response = getattr(error, "response", None) or {}
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if status in (409, 412):
                raise _collision(self.address) from None
            raise (DeniedError if status == 403 else PassingError)(
                f"Couldn't use {self.address} ({error}): check the bucket, AWS_ENDPOINT_URL, "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None


def _tag(path: Path) -> str:
    if not path.exists():
        return ABSENT
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def _collision(what: str) -> PassingError:
    return PassingError(f"Another run changed {what} meanwhile: run this again when it has ended.")
