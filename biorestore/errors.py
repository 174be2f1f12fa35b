"""Why one image can't be used."""


class UnusableImageError(Exception):
    """One image can't be used. The message is the reason that a manifest or results.csv gives."""


class TooLargeError(UnusableImageError):
    pass
