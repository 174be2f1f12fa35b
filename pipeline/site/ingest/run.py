"""Ingests what is new in the inbox: segment, screen, check the label, cap, and version in DVC."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from filelock import FileLock

from biorestore.circles import Iris
from biorestore.errors import UnusableImageError
from biorestore.images.decoding import decode_original
from biorestore.iris.matchers.iris_code import IrisCode, encode
from biorestore.iris.normalization import normalize
from biorestore.iris.quality import Quality, measure_quality
from biorestore.iris.segmentation import segment
from pipeline.core import paths
from pipeline.core.parallel import parallel_map
from pipeline.core.progress import count_of, log
from pipeline.data.manifest import Manifest, sample_per_eye
from pipeline.data.shards import Shards
from pipeline.iris.datasets.leakage import encode_crop
from pipeline.iris.datasets.screening import rejection_reason
from pipeline.iris.params import IrisCropParams
from pipeline.site.captures import (
    STAGING,
    check_out_captures,
    current_ledger,
    save_ledger,
    version_captures,
)
from pipeline.site.ingest.aliases import withhold_aliases
from pipeline.site.ingest.inbox import Inbox, inbox_images
from pipeline.site.ingest.labels import (
    canonical_spellings,
    images_to_judge,
    label_capture,
    mislabelled_reason,
)
from pipeline.site.ingest.migration import misread_images, set_restored_aside
from pipeline.site.ingest.mislabels import LabelledCode, matching_other_eyes
from pipeline.site.ledger import Capture, CaptureStatus, Ledger
from pipeline.workspace.params_file import RetrainParams
from pipeline.workspace.storage import Store

_REFERENCES_PER_EYE = 2


@dataclass(frozen=True)
class IngestResult:
    """The ledger after the run, and the captures that the run judged."""

    ledger: Ledger
    judged: list[Capture]


def ingest(source: Store, crop: IrisCropParams, params: RetrainParams, today: date) -> IngestResult:
    """Ingests the inbox. The ledger is written last, so a run that dies can be repeated."""
    with FileLock(paths.lock("ingest")):
        shutil.rmtree(STAGING, ignore_errors=True)
        STAGING.mkdir()
        try:
            return _ingest(Inbox(source), crop, params, today)
        finally:
            shutil.rmtree(STAGING)


def _ingest(inbox: Inbox, crop: IrisCropParams, params: RetrainParams, today: date) -> IngestResult:
    stored, tag = current_ledger()
    ledger = stored or Ledger(fractions=(crop.val_fraction, crop.test_fraction), last_usable=today)
    ledger.require_splits(crop)
    check_out_captures(ledger)
    rows_before = ledger.rows()
    set_restored_aside(ledger)
    uploads = inbox.scan(ledger.uploads)
    images = inbox_images(uploads)
    allowed = {
        digest: image
        for digest, image in images.items()
        if not ledger.is_forgotten(digest, image.claims)
    }
    if ignored := len(images) - len(allowed):
        log(
            f"Ignored {count_of(ignored, 'image')} of forgotten people: delete them from the inbox."
        )
    due = images_to_judge(allowed, ledger) | misread_images(allowed, ledger, inbox)
    if stored and not due and uploads == ledger.uploads and ledger.rows() == rows_before:
        return IngestResult(ledger, [])

    ledger.uploads, batch = uploads, {}
    base = Manifest.read(paths.IRIS_CROPS).kept()
    spellings = canonical_spellings(ledger, base)
    for digest, image in due.items():
        if (data := inbox.read(image, digest)) is not None:
            (STAGING / digest).write_bytes(data)
            earlier = ledger.captures.pop(digest, None)
            batch[digest] = label_capture(image, earlier, spellings, crop, today)
    _set_mislabelled_aside(batch, _screen(batch, crop), ledger, crop)
    for digest in batch.keys() & {row.sha256 for row in base}:
        if batch[digest].in_use:  # It would count twice, and as the site's data in the gate.
            batch[digest].status = CaptureStatus.SURPLUS
    if any(capture.in_use for capture in batch.values()):
        ledger.last_usable = today
    _cap_new_captures(batch, ledger, params, today)
    ledger.captures |= batch
    _retire_oldest(ledger, params)
    withhold_aliases(ledger, base, crop)
    if ledger.rows() != rows_before:
        ledger.pointer = version_captures(ledger)
    save_ledger(ledger, tag)
    return IngestResult(ledger, list(batch.values()))


def _screen(batch: dict[str, Capture], crop: IrisCropParams) -> dict[str, IrisCode]:
    """Gives each labelled capture its geometry, quality and status, and returns the iris codes."""
    codes, digests = {}, [digest for digest, capture in batch.items() if capture.person]
    measurements = parallel_map(
        _measure, [STAGING / digest for digest in digests], "Segmenting irises"
    )
    for digest, measurement in zip(digests, measurements, strict=True):
        capture = batch[digest]
        if isinstance(measurement, str):
            capture.reason = measurement
            continue
        iris, quality, codes[digest] = measurement
        capture.geometry, capture.quality = iris.as_numbers(), quality.as_numbers()
        capture.reason = rejection_reason(crop, capture.quality)
        if not (capture.reason or quality.is_in_focus):  # Stricter, as no one looks at these.
            capture.reason = "out of focus"
        if not capture.reason or capture.split == "val":
            capture.status = CaptureStatus.POOR if capture.reason else CaptureStatus.GOOD
    return codes


def _measure(path: Path) -> tuple[Iris, Quality, IrisCode] | str:
    """Returns an image's segmentation, quality and iris code, or the reason why it is unusable."""
    try:
        frame = decode_original(path.read_bytes(), "L")
        iris = segment(frame)
    except UnusableImageError as error:
        return str(error)
    return iris, measure_quality(frame, iris), encode(normalize(frame, iris))


def _by_eye(captures: Iterable[Capture]) -> dict[tuple[str, str, CaptureStatus], list[Capture]]:
    """Groups the captures in use by eye and status, since good and poor ones have a cap each."""
    groups = defaultdict(list)
    for capture in captures:
        if capture.in_use:
            groups[(*capture.label, capture.status)].append(capture)
    return dict(groups)


def _cap_new_captures(
    batch: dict[str, Capture], ledger: Ledger, params: RetrainParams, today: date
) -> None:
    """Marks as surplus what would displace a capture newer than `refresh_days`.

    If every new capture replaced an old one, each run would store every shard again.
    """
    in_use = _by_eye(ledger.captures.values())
    for group, captures in _by_eye(batch.values()).items():
        recent = sum(
            (today - capture.received).days < params.refresh_days
            for capture in in_use.get(group, [])
        )
        for capture in captures[max(0, params.per_eye - recent) :]:
            capture.status = CaptureStatus.SURPLUS


def _retire_oldest(ledger: Ledger, params: RetrainParams) -> None:
    for captures in _by_eye(ledger.captures.values()).values():
        for capture in sorted(captures, key=lambda capture: capture.received)[: -params.per_eye]:
            capture.status = CaptureStatus.SURPLUS


def _set_mislabelled_aside(
    batch: dict[str, Capture], codes: dict[str, IrisCode], ledger: Ledger, crop: IrisCropParams
) -> None:
    # Good captures come first, so that they are the ones that vote on the others' labels.
    digests = sorted(
        (digest for digest in batch if batch[digest].in_use),
        key=lambda digest: batch[digest].status,
    )
    if not digests:
        return
    new = [(batch[digest].label, codes[digest]) for digest in digests]
    for digest, owner in zip(
        digests, matching_other_eyes(new, [*_reference_codes(ledger, crop)]), strict=True
    ):
        if owner:
            batch[digest].status = CaptureStatus.SET_ASIDE
            batch[digest].reason = mislabelled_reason(owner)


def _reference_codes(ledger: Ledger, crop: IrisCropParams) -> Iterator[LabelledCode]:
    """Yields a few codes of each known eye, from the base data and the good captures."""
    base = Shards(paths.IRIS_CROPS)
    for index in sample_per_eye(base.rows, _REFERENCES_PER_EYE):
        row = base.rows[index]
        yield (row.person, row.eye), encode_crop(crop, (row, base.read(index, "png")))
    rows = [
        row for row in ledger.rows() if ledger.captures[row.sha256].status is CaptureStatus.GOOD
    ]
    for row in (rows[index] for index in sample_per_eye(rows, _REFERENCES_PER_EYE)):
        frame = decode_original((paths.CAPTURES / row.source).read_bytes(), "L")
        yield (row.person, row.eye), encode(normalize(frame, Iris.from_numbers(row.geometry)))
