"""Which of the inbox's images are to be judged, and under whose name."""

from collections.abc import Mapping, Sequence
from datetime import date

from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import CONFLICT
from pipeline.data.splits import person_key, split_of
from pipeline.iris.datasets.readers import UNLABELLED
from pipeline.iris.params import IrisCropParams
from pipeline.site.ingest.inbox import InboxImage
from pipeline.site.ledger import Capture, CaptureStatus, Label, Ledger

MISLABELLED = "mislabelled: it matches "


def mislabelled_reason(owner: Label) -> str:
    return MISLABELLED + "/".join(owner)


def images_to_judge(offers: Mapping[str, InboxImage], ledger: Ledger) -> dict[str, InboxImage]:
    known = ledger.captures
    due = {digest for digest, offer in offers.items() if _is_due(offer, known.get(digest))}
    # A capture whose label was wrong may have borne false witness against others.
    doubted = {
        mislabelled_reason(known[digest].label)
        for digest in due & known.keys()
        if known[digest].in_use
    }
    return {d: offer for d, offer in offers.items() if d in due or known[d].reason in doubted}


def _is_due(offer: InboxImage, known: Capture | None) -> bool:
    """An image is judged once, and again only if someone has corrected its label."""
    if known is None:
        return True
    if not offer.claims or offer.claims == known.claims:
        return False
    claimed = {(person_key(person), eye) for person, eye in offer.claims}
    return (
        known.status is CaptureStatus.SET_ASIDE
        or (person_key(known.person), known.eye) not in claimed
    )


def spellings_of(ledger: Ledger, base: Sequence[ManifestRow]) -> dict[str, str]:
    """`Ann` and `ann` are one person, and so have one split, in the base data too."""
    spellings = {person_key(capture.person): capture.person for capture in ledger.captures.values()}
    in_use = {capture.person for capture in ledger.captures.values() if capture.in_use}
    for person in {row.person for row in base}:
        if (earlier := spellings.get(person_key(person), person)) != person and earlier in in_use:
            raise UserError(
                f"{person!r} of the base data is {earlier!r} in the captures, and would have two "
                f"splits: spell them {earlier!r} in the base data too."
            )
        spellings[person_key(person)] = person
    return spellings


def label_capture(
    offer: InboxImage,
    earlier: Capture | None,
    spellings: dict[str, str],
    crop: IrisCropParams,
    today: date,
) -> Capture:
    capture = Capture(name=offer.name, received=today, claims=offer.claims)
    corrections = [claim for claim in offer.claims if earlier and claim not in earlier.claims]
    labels = {
        (spellings.setdefault(person_key(person), person), eye)
        for person, eye in corrections or offer.claims
    }
    if len(labels) == 1:
        capture.person, capture.eye = labels.pop()
        capture.split = split_of(capture.person, crop)
    else:
        capture.reason = CONFLICT if labels else UNLABELLED
    return capture
