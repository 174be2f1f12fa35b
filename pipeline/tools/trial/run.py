"""Matches labelled probes against a gallery, as they are and restored, at one threshold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
from joblib import parallel_config

from biorestore.result import Status
from pipeline.core.errors import UserError
from pipeline.core.params import PreparationParams
from pipeline.data.manifest import ManifestRow, sample_per_eye
from pipeline.data.scan import CONFLICT, NOT_AN_IMAGE, DatasetScan, Entry, scan_dataset
from pipeline.data.splits import KnownPeople
from pipeline.iris.calibration.threshold import IMAGES_PER_EYE, MAX_EYES
from pipeline.metrics.matcher_command import Scores
from pipeline.metrics.verification import VerificationProtocol
from pipeline.tools.model_source import ModelSource
from pipeline.tools.trial.matchers import GalleryPairs, Matcher, Threshold
from pipeline.tools.trial.modalities import Modality
from pipeline.tools.trial.rates import ErrorRates
from pipeline.tools.trial.templates import Extractor, GalleryImage, Probe

MAX_COMPARISONS = 25_000_000
_NO_SPLITS = PreparationParams(
    source=".", allow_sample=True, val_fraction=0, test_fraction=0, max_rejected=1
)


@dataclass(frozen=True)
class Trial:
    """`before` and `after` are the scores, as (probes, gallery), with NaN for a failure."""

    modality: Modality
    matcher: str
    threshold: Threshold
    probes: Sequence[Probe]
    protocol: VerificationProtocol
    before: Scores
    after: Scores
    rates: ErrorRates
    gallery_left_out: Sequence[ManifestRow]
    probes_left_out: Sequence[ManifestRow]
    aliases: Sequence[tuple[ManifestRow, ManifestRow]]
    sample_data: bool


@dataclass(frozen=True)
class TrialJob:
    modality: Modality
    gallery: list[Entry]
    probes: list[Entry]
    matcher: Matcher
    sample_data: bool

    @classmethod
    def checked(cls, modality: Modality, gallery: Path, probes: Path, matcher: Matcher) -> Self:
        for inner, outer in ((gallery, probes), (probes, gallery)):
            if outer.resolve() in inner.resolve().parents:
                raise UserError(f"{inner} is inside {outer}, which would read it too: move it out.")
        scans = _scan(gallery, modality), _scan(probes, modality)
        sizes = [len(scan.manifest.kept()) for scan in scans]
        if sizes[0] * sizes[1] > MAX_COMPARISONS:
            raise UserError(
                f"{sizes[0]:,} gallery images and {sizes[1]:,} probes make more than "
                f"{MAX_COMPARISONS:,} comparisons: give a sample of the people."
            )
        people = KnownPeople(row for scan in scans for row in scan.manifest.kept())
        gallery_entries, probe_entries = (
            [
                replace(entry, row=people.as_known(entry.row))
                for entry in scan.entries
                if entry.row.reason != NOT_AN_IMAGE
            ]
            for scan in scans
        )
        return cls(
            modality, gallery_entries, probe_entries, matcher, all(s.is_sample for s in scans)
        )

    @contextmanager
    def run(self, model: ModelSource) -> Iterator[Trial]:
        """The probes' thumbnails, and the files for an external matcher, are deleted on exit."""
        with TemporaryDirectory(prefix="biorestore-trial-") as folder:
            extractor = Extractor(
                model, self.modality, Path(folder).resolve(), self.matcher.reads_files
            )
            # Probes come first: joblib restarts a worker that grows much after its first task.
            probes = extractor.probes([entry for entry in self.probes if not entry.row.reason])
            gallery = extractor.gallery([entry for entry in self.gallery if not entry.row.reason])
            yield self._compare(gallery, probes)

    def _compare(self, gallery: list[GalleryImage], probes: list[Probe]) -> Trial:
        probes, conflicts = _without_conflicts(probes, gallery)
        rows, templates = [image.row for image in gallery], [image.template for image in gallery]
        sample = np.array(sample_per_eye(rows, IMAGES_PER_EYE, MAX_EYES))
        # One call, so that an external matcher extracts each of its templates once.
        scores = self.matcher.scores(
            [templates[index] for index in sample]
            + [probe.original for probe in probes]
            + [probe.restored for probe in probes if probe.restored],
            templates,
        )
        clean, before, restored = np.split(scores, [len(sample), len(sample) + len(probes)])
        statuses = np.array([probe.status for probe in probes])
        after = np.where((statuses == Status.UNCHANGED)[:, None], before, np.nan)
        after[statuses == Status.RESTORED] = restored

        enrolled = np.isfinite(scores[: len(sample) + len(probes)]).sum(axis=0) > 0
        if not enrolled.any():
            raise UserError(
                f"The matcher ({self.matcher.name}) can read no {self.modality.name} in the "
                f"gallery: give {self.modality.wanted}."
            )
        clean, sample = clean[enrolled[sample]], sample[enrolled[sample]]
        pairs = GalleryPairs.of(
            [rows[i] for i in sample],
            [templates[i] for i in sample],
            clean[:, sample],
            self.modality,
        )
        threshold = self.matcher.threshold(pairs)

        protocol = VerificationProtocol([p.row for p in probes], list(compress(rows, enrolled)))
        before, after = before[:, enrolled], after[:, enrolled]
        return Trial(
            self.modality,
            self.matcher.name,
            threshold,
            probes,
            protocol,
            before,
            after,
            ErrorRates.measure(protocol, threshold.accepts(before), threshold.accepts(after)),
            _left_out(self.gallery)
            + [row.rejected(self.modality.unreadable) for row in compress(rows, ~enrolled)],
            _left_out(self.probes) + conflicts,
            pairs.aliases,
            self.sample_data,
        )


def _scan(root: Path, modality: Modality) -> DatasetScan:
    try:
        with parallel_config("threading"):  # The worker processes must start with the network.
            scan = scan_dataset(root, modality.reader, _NO_SPLITS)
    except UserError as error:  # Most of the readers' messages name a file below the root.
        named = str(error).startswith(f"{root} ")
        raise error if named else UserError(f"In {root}: {error}") from None
    if scan.manifest.kept():
        return scan
    reasons = [reason for reason, _ in scan.manifest.reasons() if reason != NOT_AN_IMAGE]
    cause = f" ({reasons[0]})" if reasons else ""
    raise UserError(f"{root} holds no usable image{cause}: name a folder of original captures.")


def _without_conflicts(
    probes: list[Probe], gallery: list[GalleryImage]
) -> tuple[list[Probe], list[ManifestRow]]:
    """Leaves out each probe that is enrolled under another label, since it would meet itself."""
    eyes: dict[str, set[tuple[str, str]]] = {}
    for image in gallery:
        eyes.setdefault(image.row.key, set()).add((image.row.person, image.row.eye))
    kept, conflicts = [], []
    for probe in probes:
        if eyes.get(probe.row.key, set()) <= {(probe.row.person, probe.row.eye)}:
            kept.append(probe)
        else:
            conflicts.append(probe.row.rejected(CONFLICT))
    if not kept:
        raise UserError("Every probe is a gallery image under another name: correct the labels.")
    return kept, conflicts


def _left_out(entries: list[Entry]) -> list[ManifestRow]:
    return [entry.row for entry in entries if entry.row.reason]
