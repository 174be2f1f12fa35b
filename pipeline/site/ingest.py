"""Takes in what is new in the inbox: locate, screen, check the label, cap, and version in DVC."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

from filelock import FileLock

from pipeline import atomic, paths, sharing
from pipeline.data.images import UnusableImageError
from pipeline.data.manifest import FILE_NAME, Manifest
from pipeline.data.pictures import decode
from pipeline.data.shards import Shards
from pipeline.errors import UserError
from pipeline.iris.geometry import Iris
from pipeline.iris.leakage import code_of
from pipeline.iris.likeness import find_iris
from pipeline.iris.matcher import IrisCode, encode
from pipeline.iris.params import IrisCrop
from pipeline.iris.pattern import measure_pattern
from pipeline.iris.quality import Quality, measure
from pipeline.iris.screen import objection
from pipeline.iris.selection import few_per_eye
from pipeline.iris.unwrap import unwrap
from pipeline.parallel import parallel_map
from pipeline.progress import say
from pipeline.site.aliases import withhold_aliases
from pipeline.site.inbox import Inbox, offers
from pipeline.site.labels import blaming, due_offers, labelled, spellings_of
from pipeline.site.ledger import KEY, Capture, Fate, Ledger, read_ledger, write_ledger
from pipeline.site.mislabels import Labelled, true_owners
from pipeline.site.params import Retrain
from pipeline.site.review import misjudged, set_restored_aside
from pipeline.storage import ABSENT, FolderStore, Store

POINTER = paths.CAPTURES.with_suffix(".dvc")
_OURS = re.compile(rf"[0-9a-f]{{64}}|{re.escape(FILE_NAME)}")
STAGING = paths.STATE / "ingest"
_REFERENCES_PER_EYE = 2


@dataclass(frozen=True)
class Night:
    """The ledger as it stands, and the captures that this run judged."""

    ledger: Ledger
    judged: list[Capture]


def ingest(source: Store, crop: IrisCrop, params: Retrain, today: date) -> Night:
    """Nothing counts until the ledger is written, so a run that dies is simply run again."""
    with FileLock(paths.lock("ingest")):
        shutil.rmtree(STAGING, ignore_errors=True)
        STAGING.mkdir()
        try:
            return _ingest(Inbox(source), crop, params, today)
        finally:
            shutil.rmtree(STAGING)


def _ingest(inbox: Inbox, crop: IrisCrop, params: Retrain, today: date) -> Night:
    found, tag = current_ledger()
    ledger = found or Ledger(fractions=(crop.val_fraction, crop.test_fraction), last_usable=today)
    ledger.require_splits(crop)
    check_out(ledger)
    before = ledger.rows()
    set_restored_aside(ledger)
    uploads = inbox.survey(ledger.uploads)
    offered = offers(uploads)
    welcome = {d: offer for d, offer in offered.items() if not ledger.bars(d, offer.claims)}
    if ignored := len(offered) - len(welcome):
        say(f"Ignored {ignored} images of forgotten people: delete them from the inbox.")
    due = due_offers(welcome, ledger) | misjudged(welcome, ledger, inbox)
    if found and not due and uploads == ledger.uploads and ledger.rows() == before:
        return Night(ledger, [])

    ledger.uploads, batch = uploads, {}
    base = Manifest.read(paths.IRIS_CROPS).kept()
    spellings = spellings_of(ledger, base)
    for digest, offer in due.items():
        if (data := inbox.read(offer, digest)) is not None:
            (STAGING / digest).write_bytes(data)
            earlier = ledger.captures.pop(digest, None)
            batch[digest] = labelled(offer, earlier, spellings, crop, today)
    _set_mislabelled_aside(batch, _examine(batch, crop), ledger, crop)
    for digest in batch.keys() & {row.sha256 for row in base}:
        if batch[digest].in_use:  # It would count twice, and as the site's in the gate.
            batch[digest].fate = Fate.SURPLUS
    if any(capture.in_use for capture in batch.values()):
        ledger.last_usable = today
    _turn_surplus_away(batch, ledger, params, today)
    ledger.captures |= batch
    _retire_oldest(ledger, params)
    withhold_aliases(ledger, base, crop)
    if ledger.rows() != before:
        ledger.pointer = version_captures(ledger)
    save_ledger(ledger, tag)
    return Night(ledger, list(batch.values()))


def current_ledger() -> tuple[Ledger | None, str]:
    """And its tag. To start anew where there was one would bring forgotten people back."""
    ledger, tag = read_ledger(sharing.site_store())
    if ledger:
        atomic.write(paths.HAD_LEDGER, b"")
    elif local := read_ledger(FolderStore(paths.LOCAL_SITE))[0]:
        move_to_remote(local)
        return read_ledger(sharing.site_store())
    elif paths.HAD_LEDGER.exists():
        raise UserError(
            f"The capture ledger isn't in {sharing.remote_address() or paths.LOCAL_SITE}: mount "
            "or set the DVC remote that has it. To start with no record of captures or of "
            f"forgotten people, delete {paths.HAD_LEDGER.resolve()}."
        )
    return ledger, tag


def save_ledger(ledger: Ledger, replacing: str) -> None:
    write_ledger(sharing.site_store(), ledger, replacing)
    atomic.write(paths.HAD_LEDGER, b"")


def move_to_remote(ledger: Ledger) -> None:
    """With its captures, to a remote that has no ledger yet."""
    if ledger.pointer:
        POINTER.write_text(ledger.pointer)
        sharing.push([POINTER.as_posix()])
    save_ledger(ledger, ABSENT)
    FolderStore(paths.LOCAL_SITE).delete(KEY)


def check_out(ledger: Ledger | None) -> None:
    """Makes data/captures what the ledger says."""
    paths.CAPTURES.mkdir(parents=True, exist_ok=True)
    for path in paths.CAPTURES.iterdir():
        if not _OURS.fullmatch(path.name):
            raise UserError(f"{path} didn't come through the inbox: move it there.")
    if ledger and ledger.pointer:
        POINTER.write_text(ledger.pointer)
        sharing.pull([POINTER.as_posix()])


def _examine(batch: dict[str, Capture], crop: IrisCrop) -> dict[str, IrisCode]:
    """Gives each labelled capture its geometry, quality and fate, and returns the codes."""
    codes, digests = {}, [digest for digest, capture in batch.items() if capture.person]
    sightings = parallel_map(_sight, [STAGING / digest for digest in digests], "Locating irises")
    for digest, seen in zip(digests, sightings, strict=True):
        capture = batch[digest]
        if isinstance(seen, str):
            capture.reason = seen
            continue
        iris, quality, is_fine, codes[digest] = seen
        capture.geometry, capture.quality = iris.as_numbers(), asdict(quality)
        # Noise can lift a blurred capture past the screening, and no one will look at these.
        capture.reason = objection(crop, quality) or ("" if is_fine else "blurred, under its noise")
        if not capture.reason or capture.split == "val":
            capture.fate = Fate.POOR if capture.reason else Fate.GOOD
    return codes


def _sight(path: Path) -> tuple[Iris, Quality, bool, IrisCode] | str:
    try:
        frame = decode(path.read_bytes(), "L")
        iris = find_iris(frame)
    except UnusableImageError as error:
        return str(error)
    is_fine = measure_pattern(frame, iris).is_fine
    return iris, measure(frame, iris), is_fine, encode(unwrap(frame, iris))


def _by_eye(captures: Iterable[Capture]) -> dict[tuple[str, str, Fate], list[Capture]]:
    """Those in use. Good and poor ones have a cap each."""
    groups = defaultdict(list)
    for capture in captures:
        if capture.in_use:
            groups[(*capture.label, capture.fate)].append(capture)
    return dict(groups)


def _turn_surplus_away(
    batch: dict[str, Capture], ledger: Ledger, params: Retrain, today: date
) -> None:
    """Were every new capture to replace an old one, each night would store every shard anew."""
    held = _by_eye(ledger.captures.values())
    for group, captures in _by_eye(batch.values()).items():
        recent = sum((today - c.received).days < params.refresh_days for c in held.get(group, []))
        for capture in captures[max(0, params.per_eye - recent) :]:
            capture.fate = Fate.SURPLUS


def _retire_oldest(ledger: Ledger, params: Retrain) -> None:
    for captures in _by_eye(ledger.captures.values()).values():
        for capture in sorted(captures, key=lambda c: c.received)[: -params.per_eye]:
            capture.fate = Fate.SURPLUS


def _set_mislabelled_aside(
    batch: dict[str, Capture], codes: dict[str, IrisCode], ledger: Ledger, crop: IrisCrop
) -> None:
    # The good ones first: they are the surer witnesses for the rest.
    digests = sorted((d for d in batch if batch[d].in_use), key=lambda d: batch[d].fate)
    if not digests:
        return
    new = [(batch[digest].label, codes[digest]) for digest in digests]
    for digest, owner in zip(digests, true_owners(new, [*_references(ledger, crop)]), strict=True):
        if owner:
            batch[digest].fate = Fate.SET_ASIDE
            batch[digest].reason = blaming(owner)


def _references(ledger: Ledger, crop: IrisCrop) -> Iterator[Labelled]:
    base = Shards(paths.IRIS_CROPS)
    for index in few_per_eye(base.rows, _REFERENCES_PER_EYE):
        row = base.rows[index]
        yield (row.person, row.eye), code_of(crop, (row, base.read(index, "png")))
    rows = [row for row in ledger.rows() if ledger.captures[row.sha256].fate is Fate.GOOD]
    for row in (rows[index] for index in few_per_eye(rows, _REFERENCES_PER_EYE)):
        frame = decode((paths.CAPTURES / row.source).read_bytes(), "L")
        yield (row.person, row.eye), encode(unwrap(frame, Iris.from_numbers(row.geometry)))


def version_captures(ledger: Ledger) -> str:
    """Puts the captures in use into data/captures and the remote, and returns DVC's pointer."""
    rows = ledger.rows()
    wanted, present = {row.source for row in rows}, {path.name for path in paths.CAPTURES.iterdir()}
    for name in present - wanted:
        (paths.CAPTURES / name).unlink()
    for name in wanted - present:
        shutil.move(STAGING / name, paths.CAPTURES / name)
    Manifest(rows).write(paths.CAPTURES)
    sharing.track(paths.CAPTURES)
    sharing.push([POINTER.as_posix()])
    return POINTER.read_text()
