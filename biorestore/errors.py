"""A user's mistake, and the errors that reject a single image."""

from pathlib import Path


class UserError(Exception):
    """Something the user can put right. The message names the file or key, and the way out."""

    prefix = "Error: "


class UnusableImageError(Exception):
    """One image can't be used. The message is the reason that a manifest or results.csv gives."""


class TooLargeError(UnusableImageError):
    """The image or file is over a size limit."""


def check_format_version(path: Path, version: int, supported: int) -> None:
    if version > supported:
        raise UserError(f"{path} was written by a later biorestore: upgrade to read it.")
