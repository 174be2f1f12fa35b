"""Forecasts what each stage will need, from a dry run of the real networks on a few images."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import chdir
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from statistics import mean
from typing import Any

from joblib import cpu_count

from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.scan import DatasetScan, Entry
from pipeline.data.shards import CACHE_BYTES
from pipeline.tools.check.dry_run import DryRun, dry_run
from pipeline.training.device import Device
from pipeline.training.loop import validation_interval
from pipeline.workspace.stages import EVALUATING, STAGE_MODULES, TRAINING

READING = {"iris_crop": "iris_crop", "capture_crop": "iris_crop", "face_align": "face_align"}
_IMAGES_PER_SPLIT, _IMAGES_PER_EYE = 20, 4  # These are so few that one process prepares them.
_STEPS_ON_CPU, _STEPS_ON_GPU = 5, 80  # Loaders prefetch, so only the later half is timed.
# A few images can't show these: they are from docs/researcher/performance.md.
_BYTES_PER_IMAGE, _BYTES_PER_PAIR, _CORE_SECONDS_PER_PAIR = 5_000, 40, 6e-6
_BYTES_PER_CODE, _CORE_SECONDS_PER_CODE = 8_500, 0.004  # For the search for aliases.
# The templates that iris_evaluate extracts outside its timed loop: four for each probe, of which
# one is of a whole frame, and one for each validation image and training eye.
_CORE_SECONDS_PER_PROBE, _BYTES_PER_WORKER = 0.04, 120_000_000
_BYTES_PER_DECODED_IMAGE = 256 * 256
_COPIES = 2  # DVC's cache holds each output again, and a checkpoint is written beside the last.


@dataclass(frozen=True)
class ResourceEstimate:
    """What a stage needs, in seconds and bytes. `gpu_memory` is for each GPU."""

    seconds: float
    memory: float
    disk: float
    gpu_memory: float = 0


class Forecaster:
    """Estimates stages in topological order, and keeps their dry runs' outputs in `folder`."""

    def __init__(self, params: Mapping[str, Any], folder: Path, device: Device) -> None:
        self.params, self.folder = params, folder
        self.steps = _STEPS_ON_GPU if device.device.type == "cuda" else _STEPS_ON_CPU
        ranks = device.processes()
        self.loaders = ranks * (1 + device.loader_workers(ranks))
        self.scans: dict[str, DatasetScan] = {}
        self.reading_seconds: dict[str, float] = {}
        self.dry_params = deepcopy(dict(params))
        self.dry_params["face_morphable"]["folder"] = str(
            Path(params["face_morphable"]["folder"]).resolve()
        )

    def generate_sample(self, name: str) -> ResourceEstimate:
        """Generates all the sample data, which the later dry runs then read."""
        measured = dry_run(self._stage(name), self.folder)
        sample = paths.SAMPLE / name.partition("@")[2]
        for section in ("iris_crop", "face_align"):
            if Path(self.params[section]["source"]) == sample:
                self.dry_params[section]["source"] = str(self.folder / sample)
        return ResourceEstimate(measured.seconds, measured.memory, _COPIES * measured.written)

    def read(self, name: str) -> DatasetScan:
        """Scans every file of a stage's data set."""
        started = time.monotonic()
        self.scans[name] = import_module(STAGE_MODULES[name]).read(self._stage(name))
        self.reading_seconds[name] = time.monotonic() - started
        return self.scans[name]

    def estimate(self, name: str, steps_done: int = 0) -> ResourceEstimate:
        if name in READING:
            return self._estimate_preparation(name)
        scan = self.scans["iris_crop" if name.startswith("iris") else "face_align"]
        if name in TRAINING:
            estimate = self._estimate_training(name, steps_done)
        elif name in EVALUATING:
            estimate = self._estimate_evaluation(name, scan)
        else:
            factor = _scale_factor(scan) if name == "face_priors" else 1
            estimate = _scaled(dry_run(self._stage(name), self.folder), factor, factor)
        data_memory = _BYTES_PER_IMAGE * len(scan.entries)
        if name in TRAINING:  # Each process has the manifest, and its cache of decoded images.
            cache = min(CACHE_BYTES, _BYTES_PER_DECODED_IMAGE * len(scan.entries))
            data_memory = self.loaders * (data_memory + cache)
        return replace(estimate, memory=estimate.memory + data_memory)

    def _estimate_preparation(self, name: str) -> ResourceEstimate:
        scan, section = self.scans[name], READING[name]
        # A small subset may have more rejections by chance, so its limit is more lenient.
        lenient = min(1, self.params[section]["max_rejected"] + 0.25)
        stage = self._stage(name, section, max_rejected=lenient)
        estimate = _scaled(
            dry_run(stage, self.folder, _subset(scan)),
            _scale_factor(scan) / cpu_count(),
            _scale_factor(scan),
        )
        memory = estimate.memory * (1 + cpu_count()) + _BYTES_PER_IMAGE * len(scan.entries)
        seconds = estimate.seconds + self.reading_seconds[name]
        if name != "face_align" and scan.entries:
            base = len(self.scans["iris_crop"].entries) if name == "capture_crop" else 0
            memory += _BYTES_PER_CODE * (base + len(scan.entries))
            seconds += _CORE_SECONDS_PER_CODE * base / cpu_count()
        return replace(estimate, seconds=seconds, memory=memory)

    def _estimate_training(self, name: str, steps_done: int) -> ResourceEstimate:
        section = name.partition("@")[0]
        stage, steps = self._stage(name, section, steps=self.steps), self.params[section]["steps"]
        estimate = _scaled(dry_run(stage, self.folder), 1, 1)
        curves = defaultdict(list)
        with chdir(self.folder):
            for point in stage.journal.points():
                curves[point.name].append(point.value)
        if not curves["seconds/step"]:  # `iris_adapt` takes no steps if there are no captures.
            return estimate
        seconds_per_step = sum(
            mean(curves[f"seconds/{part}"][self.steps // 2 :]) for part in ("step", "data")
        )
        seconds_per_step += mean(curves["seconds/validation"]) / validation_interval(steps)
        seconds = estimate.seconds + seconds_per_step * max(0, steps - steps_done - self.steps)
        return replace(
            estimate, seconds=seconds, gpu_memory=1e9 * max([0, *curves["gigabytes/gpu"]])
        )

    def _estimate_evaluation(self, name: str, scan: DatasetScan) -> ResourceEstimate:
        split = self.params[name]["split"]
        count, factor = len(scan.manifest.kept(split)), _scale_factor(scan, split)
        capped = {
            key: math.ceil(min(cap, count) / factor)
            for key, cap in self.params[name].items()
            if key in ("lpips_images", "frames", "faces")
        }
        stage = self._stage(name, name, **capped)
        estimate = _scaled(dry_run(stage, self.folder), factor, 1)
        if name != "iris_evaluate":
            return estimate
        core_seconds = count * _CORE_SECONDS_PER_PROBE + count**2 * _CORE_SECONDS_PER_PAIR
        return replace(
            estimate,
            seconds=estimate.seconds + core_seconds / cpu_count(),
            memory=estimate.memory + count**2 * _BYTES_PER_PAIR + cpu_count() * _BYTES_PER_WORKER,
        )

    def _stage(self, name: str, section: str = "", **changes: object) -> Stage:
        changed = {section: self.dry_params[section] | changes} if section else {}
        return Stage(name, self.dry_params | changed, "rehearsal")


def _scaled(measured: DryRun, time_factor: float, size_factor: float) -> ResourceEstimate:
    seconds = measured.seconds + measured.looping * (time_factor - 1)
    return ResourceEstimate(seconds, measured.memory, _COPIES * measured.written * size_factor)


def _scale_factor(scan: DatasetScan, split: str | None = None) -> float:
    """Returns how many images there are for each one in the dry run."""
    return max(1, len(scan.manifest.kept(split))) / max(1, len(_subset(scan).manifest.kept(split)))


def _subset(scan: DatasetScan) -> DatasetScan:
    """Picks a few images of each split. Eyes with several come first, as matching needs pairs."""
    eyes: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)
    for entry in sorted(scan.entries, key=lambda entry: entry.row.key):
        if not entry.row.reason:
            eyes[entry.row.split, entry.row.person, entry.row.eye].append(entry)
    splits: dict[str, list[Entry]] = defaultdict(list)
    for (split, *_), entries in sorted(eyes.items(), key=lambda eye: len(eye[1]) == 1):
        splits[split] += entries[:_IMAGES_PER_EYE]
    chosen = [entry for entries in splits.values() for entry in entries[:_IMAGES_PER_SPLIT]]
    return replace(scan, entries=chosen)
