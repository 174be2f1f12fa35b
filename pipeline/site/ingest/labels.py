"""Chooses which of the inbox's images to judge, and gives each its person, eye and split."""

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


def images_to_judge(images: Mapping[str, InboxImage], ledger: Ledger) -> dict[str, InboxImage]:
    """Returns the new and the relabelled images, and those set aside for matching the latter."""
    known = ledger.captures
    due = {digest for digest, image in images.items() if _needs_judging(image, known.get(digest))}
    # A capture whose own label was wrong may have made others look mislabelled.
    doubtful_reasons = {
        mislabelled_reason(known[digest].label)
        for digest in due & known.keys()
        if known[digest].in_use
    }
    return {
        digest: image
        for digest, image in images.items()
        if digest in due or known[digest].reason in doubtful_reasons
    }


def canonical_spellings(ledger: Ledger, base: Sequence[ManifestRow]) -> dict[str, str]:
    """Maps each `person_key` to the spelling in use, so that `Ann` and `ann` share one split."""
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
    image: InboxImage,
    earlier: Capture | None,
    spellings: dict[str, str],
    crop: IrisCropParams,
    today: date,
) -> Capture:
    """Makes a capture with the image's label, or with the reason why it has no single label.

    A label that is new since the `earlier` capture is a correction, and wins. A new person's
    spelling is added to `spellings`.
    """
    capture = Capture(name=image.name, received=today, claims=image.claims)
    corrections = [claim for claim in image.claims if earlier and claim not in earlier.claims]
    labels = {
        (spellings.setdefault(person_key(person), person), eye)
        for person, eye in corrections or image.claims
    }
    if len(labels) == 1:
        capture.person, capture.eye = labels.pop()
        capture.split = split_of(capture.person, crop)
    else:
        capture.reason = CONFLICT if labels else UNLABELLED
    return capture


def _needs_judging(image: InboxImage, known: Capture | None) -> bool:
    """An image is judged once, and again only if someone has corrected its label."""
    if known is None:
        return True
    if not image.claims or image.claims == known.claims:
        return False
    claimed = {(person_key(person), eye) for person, eye in image.claims}
    return (
        known.status is CaptureStatus.SET_ASIDE
        or (person_key(known.person), known.eye) not in claimed
    )
