"""Corrects what an earlier release got wrong in a ledger."""

import math
from collections.abc import Mapping
from contextlib import suppress

from biorestore.circles import Iris
from biorestore.errors import UnusableImageError
from biorestore.images.decoding import decode_original, has_high_bit_depth
from biorestore.images.record import HEADER_BYTES, NOT_AN_ORIGINAL, header_is_synthesised
from biorestore.iris.quality import measure_quality
from pipeline.core import paths
from pipeline.core.progress import log
from pipeline.data.sources import SourceFile
from pipeline.site.ingest.inbox import Inbox, InboxImage, is_outdated
from pipeline.site.ledger import Capture, CaptureStatus, Ledger


def set_restored_aside(ledger: Ledger) -> None:
    """Sets aside the restored images that release 0.1.0 took for captures.

    The captures in use must be checked out first.
    """
    for digest, capture in ledger.captures.items():
        file = SourceFile(digest, str(paths.CAPTURES / digest))
        if capture.in_use and header_is_synthesised(file.head(HEADER_BYTES)):
            capture.status, capture.reason = CaptureStatus.SET_ASIDE, NOT_AN_ORIGINAL
            log(f"Set aside {capture.name!r}: {NOT_AN_ORIGINAL}")


def misread_images(
    images: Mapping[str, InboxImage], ledger: Ledger, inbox: Inbox
) -> dict[str, InboxImage]:
    """Returns the 16-bit captures that release 0.1.0 misread, such as any with a hot pixel.

    Call it before the ledger's uploads are updated, since their tags show which release read them.
    """
    outdated = filter(is_outdated, ledger.uploads.values())
    digests = {digest for upload in outdated for digest in upload.images.values()}
    misread = {}
    for digest, image in images.items():  # In inbox order, so that a zip is downloaded once.
        capture = ledger.captures.get(digest)
        if digest in digests and capture and capture.status is not CaptureStatus.SURPLUS:
            stored = paths.CAPTURES / digest
            data = stored.read_bytes() if capture.in_use else inbox.read(image, digest)
            if data and has_high_bit_depth(data) and not _has_same_brightness(capture, data):
                misread[digest] = image
    return misread


def _has_same_brightness(capture: Capture, data: bytes) -> bool:
    with suppress(UnusableImageError):
        if capture.geometry:
            quality = measure_quality(
                decode_original(data, "L"), Iris.from_numbers(capture.geometry)
            )
            return math.isclose(quality.brightness, capture.quality["brightness"], rel_tol=0.01)
    return False
