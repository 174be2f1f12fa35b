"""Errors that the command line prints as one sentence, with no traceback."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from biorestore.errors import UserError as UserError
from biorestore.errors import check_format_version as check_format_version


class TransientError(UserError):
    """An outage or a collision, which may be over at the next try."""

    prefix = "Error (may be temporary): "


def parse_error(line: str) -> UserError | None:
    """The error that a command printed as this line, if any. DVC passes on nothing but output."""
    kinds = (kind for kind in (UserError, TransientError) if line.startswith(kind.prefix))
    return next((kind(line.removeprefix(kind.prefix)) for kind in kinds), None)


@contextmanager
def reporting_full_disk() -> Iterator[None]:
    """Turns a full disk into a UserError, even when a library wraps it in an error of its own."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not _is_full(cause):
            cause = cause.__context__
        if cause:
            raise UserError(
                "The disk is full: free some space and run this again; a training resumes from "
                "its last checkpoint."
            ) from None
        raise


def _is_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return error.sqlite_errorcode == sqlite3.SQLITE_FULL
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
