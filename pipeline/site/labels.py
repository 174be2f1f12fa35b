"""Which of the inbox's images are to be judged, and under whose name."""

from collections.abc import Mapping, Sequence
from datetime import date

from pipeline.data.manifest import Row
from pipeline.data.people import person_key
from pipeline.data.splits import split_of
from pipeline.data.survey import CONFLICT
from pipeline.errors import UserError
from pipeline.iris.params import IrisCrop
from pipeline.iris.readers import UNLABELLED
from pipeline.site.inbox import Offer
from pipeline.site.ledger import Capture, Fate, Label, Ledger

BLAME = "mislabelled: it matches "


def blaming(owner: Label) -> str:
    return BLAME + "/".join(owner)


def due_offers(offers: Mapping[str, Offer], ledger: Ledger) -> dict[str, Offer]:
    known = ledger.captures
    due = {digest for digest, offer in offers.items() if _is_due(offer, known.get(digest))}
    # A capture whose label was wrong may have borne false witness against others.
    doubted = {
        blaming(known[digest].label) for digest in due & known.keys() if known[digest].in_use
    }
    return {d: offer for d, offer in offers.items() if d in due or known[d].reason in doubted}


def _is_due(offer: Offer, known: Capture | None) -> bool:
    """An image is judged once, and again only if someone has corrected its label."""
    if known is None:
        return True
    if not offer.claims or offer.claims == known.claims:
        return False
    claimed = {(person_key(person), eye) for person, eye in offer.claims}
    return known.fate is Fate.SET_ASIDE or (person_key(known.person), known.eye) not in claimed


def spellings_of(ledger: Ledger, base: Sequence[Row]) -> dict[str, str]:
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


def labelled(
    offer: Offer, earlier: Capture | None, spellings: dict[str, str], crop: IrisCrop, today: date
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
