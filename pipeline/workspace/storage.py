"""Objects by key, under an S3 prefix or in a folder. The only module that talks to S3."""

import base64
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock

from biorestore import atomic
from pipeline.core.errors import TransientError, UserError
from pipeline.core.folders import walk
from pipeline.core.progress import log

ABSENT = ""  # The tag of an object that doesn't exist.
# These map the names of a DVC remote's settings to boto3's.
_CONFIG_FILES = {"credentialpath": "credentials_file", "configpath": "config_file"}
_PUT_OPTIONS = {
    "sse": "ServerSideEncryption",
    "sse_kms_key_id": "SSEKMSKeyId",
    "acl": "ACL",
    "grant_read": "GrantRead",
    "grant_read_acp": "GrantReadACP",
    "grant_write_acp": "GrantWriteACP",
    "grant_full_control": "GrantFullControl",
}


class AccessDeniedError(TransientError):
    """S3 refused: the keys are wrong, or the object is archived or belongs to someone else."""


@dataclass(frozen=True)
class StoredObject:
    """An entry of a store's listing. Its `tag` changes whenever the object does."""

    key: str
    tag: str
    size: int
    modified: float


class Store(Protocol):
    def list(self, below: str = "") -> Iterator[StoredObject]:
        """Yields the objects under a folder, whose key `below` ends in a slash."""

    def read(self, key: str) -> tuple[bytes, str]:
        """Returns the contents and their tag, which is `ABSENT` if there is no such object."""

    def write(self, key: str, data: bytes, replacing: str | None = None) -> None:
        """If `replacing` is given, the write fails unless the object still has that tag."""

    def delete(self, key: str) -> None: ...


def open_store(address: str, settings: Mapping[str, Any] | None = None) -> Store:
    if address.startswith("s3://"):
        return S3Store(address, settings)
    if "://" in address:
        raise UserError(f"{address} is neither a folder nor s3://BUCKET/PREFIX: give one of those.")
    return FolderStore(Path(address))


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def list(self, below: str = "") -> Iterator[StoredObject]:
        if below and not (self.folder / below).exists():
            return
        if not self.folder.is_dir():
            raise UserError(f"There is no folder {self.folder}: name the one that has the uploads.")
        for folder in walk(self.folder / below, with_system_files=True):
            if folder.error:
                log(f"Skipped {str(folder.path)!a}: {folder.error.strerror}.")
            for name in folder.files:
                if os.path.isfile(path := folder.path / name):  # noqa: PTH113 (pathlib's may raise)
                    key, status = below + "/".join((*folder.parts, name)), path.stat()
                    yield StoredObject(key, _tag(path), status.st_size, status.st_mtime)
                else:
                    log(f"Skipped {str(path)!a}: it is a dead link, or not a regular file.")

    def read(self, key: str) -> tuple[bytes, str]:
        tag = _tag(self.folder / key)
        return (self.folder / key).read_bytes() if tag else b"", tag

    def write(self, key: str, data: bytes, replacing: str | None = None) -> None:
        path = self.folder / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            if replacing not in (None, _tag(path)):
                raise _conflict_error(key)
            atomic.write(path, data)

    def delete(self, key: str) -> None:
        (self.folder / key).unlink(missing_ok=True)


class S3Store:
    """A prefix in a bucket. `settings` are a DVC remote's, and the environment fills gaps."""

    def __init__(self, address: str, settings: Mapping[str, Any] | None = None) -> None:
        self.address, self.settings = address, settings or {}
        self.bucket, _, prefix = address.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""

    @cached_property
    def client(self) -> Any:
        """It is made at first use, so that a missing profile is reported like any S3 error."""
        setting, core_session = self.settings.get, botocore.session.Session()
        for name, variable in _CONFIG_FILES.items():
            if setting(name):
                core_session.set_config_variable(variable, setting(name))
        keys = map(setting, ("access_key_id", "secret_access_key", "session_token"))
        session = boto3.Session(*keys, setting("region"), core_session, setting("profile"))
        options = Config(
            connect_timeout=setting("connect_timeout", 5),  # The default can wait five minutes.
            read_timeout=setting("read_timeout", 60),
            retries={"mode": "standard"},
            signature_version=botocore.UNSIGNED if setting("allow_anonymous_login") else None,
        )
        return session.client(
            "s3",
            endpoint_url=setting("endpointurl"),
            use_ssl=setting("use_ssl", True),
            verify=setting("ssl_verify"),
            config=options,
        )

    def list(self, below: str = "") -> Iterator[StoredObject]:
        with self._translating_errors():
            pages = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + below):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):
                        key, modified = item["Key"].removeprefix(self.prefix), item["LastModified"]
                        yield StoredObject(key, item["ETag"], item["Size"], modified.timestamp())

    def read(self, key: str) -> tuple[bytes, str]:
        with self._translating_errors():
            try:
                response = self._get(key)
            except self.client.exceptions.NoSuchKey:
                return b"", ABSENT
            return response["Body"].read(), response["ETag"]

    def write(self, key: str, data: bytes, replacing: str | None = None) -> None:
        condition = {"IfMatch": replacing} if replacing else {}
        if replacing == ABSENT:
            condition = {"IfNoneMatch": "*"}
        self._put(key, data, **condition)

    def upload(self, key: str, file: BinaryIO) -> None:
        """Uses one request, because the parts of a killed multipart upload stay stored, unseen."""
        self._put(key, file)

    def download(self, key: str, path: Path) -> None:
        with self._translating_errors(), atomic.writing(path) as file:
            shutil.copyfileobj(self._get(key)["Body"], file)

    def delete(self, key: str) -> None:
        with self._translating_errors():
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + key)

    def create_bucket(self) -> None:
        """Creates the bucket unless it exists."""
        with self._translating_errors():
            try:
                self.client.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix, MaxKeys=1)
            except self.client.exceptions.NoSuchBucket:
                region = self.client.meta.region_name
                location = {"CreateBucketConfiguration": {"LocationConstraint": region}}
                # AWS refuses the name of its first region, and needs that of any other.
                is_default_region = region in ("us-east-1", "aws-global")
                self.client.create_bucket(
                    Bucket=self.bucket, **({} if is_default_region else location)
                )

    def with_history(self) -> "S3Store":
        """Returns a store that also sees what a versioned bucket keeps of deleted objects."""
        with self._translating_errors():
            try:
                versioned = "Status" in self.client.get_bucket_versioning(Bucket=self.bucket)
            except ClientError:  # Few keys may ask this, but reading any object also shows it.
                responses = (
                    self._get(item.key, Range="bytes=0-0") for item in self.list() if item.size
                )
                versioned = "VersionId" in next(responses, {})
        return _VersionedS3Store(self.address, self.settings) if versioned else self

    def _get(self, key: str, **options: str) -> Any:
        location = {"Bucket": self.bucket, "Key": self.prefix + key}
        return self.client.get_object(**location, **self._customer_key(), **options)

    def _put(self, key: str, body: bytes | BinaryIO, **condition: str) -> None:
        location = {"Bucket": self.bucket, "Key": self.prefix + key}
        options = {_PUT_OPTIONS[k]: v for k, v in self.settings.items() if k in _PUT_OPTIONS}
        with self._translating_errors():
            self.client.put_object(
                Body=body, **location, **options, **self._customer_key(), **condition
            )

    def _customer_key(self) -> dict[str, Any]:
        if not (key := self.settings.get("sse_customer_key")):
            return {}
        algorithm = self.settings.get("sse_customer_algorithm", "AES256")
        return {"SSECustomerKey": base64.b64decode(key), "SSECustomerAlgorithm": algorithm}

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            response = getattr(error, "response", None) or {}
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if status in (409, 412):
                raise _conflict_error(self.address) from None
            raise (AccessDeniedError if status == 403 else TransientError)(
                f"Couldn't use {self.address} ({error}): check the bucket, AWS_ENDPOINT_URL, "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None


class _VersionedS3Store(S3Store):
    """A store that also lists and reads deleted objects, and deletes every version."""

    def list(self, below: str = "") -> Iterator[StoredObject]:
        for key, versions in groupby(self._versions(below), itemgetter("Key")):
            item = next(versions)
            modified = item["LastModified"].timestamp()
            yield StoredObject(key.removeprefix(self.prefix), item["ETag"], item["Size"], modified)

    def delete(self, key: str) -> None:
        with self._translating_errors():
            for version in self._versions_of(key):
                self.client.delete_object(
                    Bucket=self.bucket, Key=self.prefix + key, VersionId=version
                )

    def _get(self, key: str, **options: str) -> Any:
        versions = self._versions_of(key)
        return super()._get(key, **options | ({"VersionId": versions[0]} if versions else {}))

    def _versions_of(self, key: str) -> Sequence[str]:
        return [
            item["VersionId"] for item in self._versions(key) if item["Key"] == self.prefix + key
        ]

    def _versions(self, below: str) -> Iterator[Any]:
        """Yields the versions in the order of their keys, with each key's newest first."""
        with self._translating_errors():
            pages = self.client.get_paginator("list_object_versions")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + below):
                yield from page.get("Versions", [])


def _tag(path: Path) -> str:
    if not path.exists():
        return ABSENT
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def _conflict_error(what: str) -> TransientError:
    return TransientError(
        f"Another run changed {what} meanwhile: run this again when it has ended."
    )
