"""The errors that reject a single image."""


class UnusableImageError(Exception):
    """One image can't be used. The message is the reason that a manifest or results.csv gives."""


class TooLargeError(UnusableImageError):
    """The image or file is over a size limit."""
