"""The error that the command line prints as a sentence, with no traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the file or key, and the way out."""


class PassingError(UserError):
    """An outage or a collision, which may be over at the next try."""
