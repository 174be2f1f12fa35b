"""The error that the command line prints as a sentence, with no traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the file or key, and the way out."""
