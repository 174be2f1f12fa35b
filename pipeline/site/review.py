"""Mends what an earlier release got wrong in a ledger."""

import math
from collections.abc import Mapping
from contextlib import suppress

from pipeline import paths
from pipeline.data.images import UnusableImageError
from pipeline.data.pictures import decode, is_deep
from pipeline.data.sources import SourceFile
from pipeline.data.synthesis import HEADER_BYTES, SYNTHESISED, starts_marked
from pipeline.iris.geometry import Iris
from pipeline.iris.quality import measure
from pipeline.progress import say
from pipeline.site.inbox import Inbox, Offer, is_outdated
from pipeline.site.ledger import Capture, Fate, Ledger


def set_restored_aside(ledger: Ledger) -> None:
    """Release 0.1.0 took restored images for captures. Those in use must be checked out."""
    for digest, capture in ledger.captures.items():
        file = SourceFile(digest, str(paths.CAPTURES / digest))
        if capture.in_use and starts_marked(file.head(HEADER_BYTES)):
            capture.fate, capture.reason = Fate.SET_ASIDE, SYNTHESISED
            say(f"Set aside {capture.name!r}: {SYNTHESISED}")


def misjudged(offers: Mapping[str, Offer], ledger: Ledger, inbox: Inbox) -> dict[str, Offer]:
    """The 16-bit captures that release 0.1.0 misread, as it did any with a hot pixel.

    It must be asked before the ledger takes the new survey.
    """
    outdated = filter(is_outdated, ledger.uploads.values())
    digests = {digest for upload in outdated for digest in upload.images.values()}
    found = {}
    for digest, offer in offers.items():  # In their order, so that a zip is downloaded once.
        capture = ledger.captures.get(digest)
        if digest in digests and capture and capture.fate is not Fate.SURPLUS:
            held = paths.CAPTURES / digest
            data = held.read_bytes() if capture.in_use else inbox.read(offer, digest)
            if data and is_deep(data) and not _looks_the_same(capture, data):
                found[digest] = offer
    return found


def _looks_the_same(capture: Capture, data: bytes) -> bool:
    with suppress(UnusableImageError):
        if capture.geometry:
            now = measure(decode(data, "L"), Iris.from_numbers(capture.geometry))
            return math.isclose(now.brightness, capture.quality["brightness"], rel_tol=0.01)
    return False
