"""A DVC remote with its settings, and what biorestore can do on each kind."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pipeline.errors import UserError
from pipeline.storage import Store, open_store

Settings = Mapping[str, Any]
# Keys, profiles and paths belong to one machine, and Prefect's pages show a flow's parameters.
_FOR_WORKERS = {
    *("endpointurl", "region", "use_ssl", "connect_timeout", "read_timeout", "verify"),
    *("sse", "sse_kms_key_id", "acl"),
    *("grant_read", "grant_read_acp", "grant_write_acp", "grant_full_control"),
}


@dataclass(frozen=True)
class Remote:
    """It has no `address` if DVC's config names it as the default, but doesn't define it."""

    name: str
    address: str = ""
    settings: Settings = field(default_factory=dict)

    @property
    def is_s3(self) -> bool:
        return self.address.startswith("s3://")

    @property
    def is_supported(self) -> bool:
        """Whether biorestore can read and write there without DVC."""
        return self.is_s3 or (bool(self.address) and "://" not in self.address)

    @property
    def is_version_aware(self) -> bool:
        """DVC then stores files under their paths, and not under their hashes."""
        return bool(self.settings.get("version_aware") or self.settings.get("worktree"))

    def store(self, below: str = "") -> Store:
        if not self.address:
            raise UserError(
                f"The default DVC remote, {self.name}, isn't defined in this clone: add it with "
                f"`dvc remote add --local {self.name} URL`."
            )
        if not self.is_supported:
            raise UserError(
                f"This command needs the DVC remote to be a folder or on S3, and {self.name} is "
                "neither: choose another with `dvc remote default`."
            )
        return open_store(f"{self.address.rstrip('/')}/{below}".rstrip("/"), self.settings)

    def settings_for_workers(self) -> dict[str, Any]:
        if self.is_version_aware or self.settings.get("sse_customer_key"):
            raise UserError(
                f"Workers can't use the DVC remote {self.name}, which sets version_aware or "
                "sse_customer_key: deploy to one without them."
            )
        unverified = {"ssl_verify": False} if self.settings.get("ssl_verify") is False else {}
        return {k: v for k, v in self.settings.items() if k in _FOR_WORKERS} | unverified


def as_seen_here(settings: Settings) -> dict[str, Any]:
    """A worker may reach the same server by another address, as through a tunnel."""
    own_address = os.environ.get("AWS_ENDPOINT_URL")
    return {k: v for k, v in settings.items() if not (k == "endpointurl" and own_address)}
