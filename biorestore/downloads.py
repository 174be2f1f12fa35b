"""Pinned downloads, kept in one cache."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from biorestore.errors import UserError


def cache_folder() -> Path:
    return Path(os.environ.get("BIORESTORE_CACHE") or user_cache_path("biorestore"))


def download(url: str, sha256: str, name: str, way_out: str = "") -> Path:
    """The cached file `name`, fetched first if it is absent or its hash differs.

    `way_out` replaces the advice that a failed download gives.
    """
    import pooch  # It takes a tenth of a second, and irises need no download.

    path = cache_folder() / name
    try:
        pooch.retrieve(url, f"sha256:{sha256}", fname=path.name, path=path.parent)
    except (OSError, ValueError) as error:
        cause = "its hash differs" if isinstance(error, ValueError) else type(error).__name__
        way_out = way_out or f"get it another way and save it as {path}"
        raise UserError(f"Couldn't download {url} ({cause}): {way_out}.") from error
    return path
