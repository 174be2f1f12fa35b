"""What each stage will need, from a rehearsal of the real networks on a few images and steps."""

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
_IMAGES_PER_SPLIT, _IMAGES_PER_EYE = 20, 4  # So few that one process prepares them.
_STEPS_ON_CPU, _STEPS_ON_GPU = 5, 80  # The later half is timed: loaders start with a lead.
# A few images can't show these: they are from docs/researcher/performance.md.
_BYTES_PER_IMAGE, _BYTES_PER_PAIR, _CORE_SECONDS_PER_PAIR = 5_000, 40, 2e-5
_BYTES_PER_CODE, _CORE_SECONDS_PER_CODE = 8_500, 0.004  # To find people under two names.
_DECODED = 256 * 256
_COPIES = 2  # DVC's cache holds each output again, and a checkpoint is written beside the last.


@dataclass(frozen=True)
class ResourceEstimate:
    """In seconds and bytes. `gpu_memory` is of each GPU."""

    seconds: float
    memory: float
    disk: float
    gpu_memory: float = 0


class Forecaster:
    """Is asked of the stages in an order that works, and keeps their results in `folder`."""

    def __init__(self, params: Mapping[str, Any], folder: Path, device: Device) -> None:
        self.params, self.folder = params, folder
        self.steps = _STEPS_ON_GPU if device.device.type == "cuda" else _STEPS_ON_CPU
        self.loaders = device.processes * (1 + device.loader_workers)
        self.data: dict[str, DatasetScan] = {}
        self.reading_seconds: dict[str, float] = {}
        self.small = deepcopy(dict(params))
        self.small["face_morphable"]["folder"] = str(
            Path(params["face_morphable"]["folder"]).resolve()
        )

    def draw(self, name: str) -> ResourceEstimate:
        """The sample data, in full. What follows reads it from here."""
        done = dry_run(self._stage(name), self.folder)
        sample = paths.SAMPLE / name.partition("@")[2]
        for section in ("iris_crop", "face_align"):
            if Path(self.params[section]["source"]) == sample:
                self.small[section]["source"] = str(self.folder / sample)
        return ResourceEstimate(done.seconds, done.memory, _COPIES * done.written)

    def read(self, name: str) -> DatasetScan:
        """Every file of a stage's data."""
        started = time.monotonic()
        self.data[name] = import_module(STAGE_MODULES[name]).read(self._stage(name))
        self.reading_seconds[name] = time.monotonic() - started
        return self.data[name]

    def need(self, name: str, steps_done: int = 0) -> ResourceEstimate:
        if name in READING:
            return self._preparing(name)
        found = self.data["iris_crop" if name.startswith("iris") else "face_align"]
        if name in TRAINING:
            need = self._training(name, steps_done)
        elif name in EVALUATING:
            need = self._evaluating(name, found)
        else:
            factor = _factor(found) if name == "face_priors" else 1
            need = _scaled(dry_run(self._stage(name), self.folder), factor, factor)
        held = _BYTES_PER_IMAGE * len(found.entries)
        if name in TRAINING:  # Each process has the manifest, and the images that it remembers.
            held = self.loaders * (held + min(CACHE_BYTES, _DECODED * len(found.entries)))
        return replace(need, memory=need.memory + held)

    def _preparing(self, name: str) -> ResourceEstimate:
        found, section = self.data[name], READING[name]
        # A few images may be unlucky: only far too many rejections among them count.
        lenient = min(1, self.params[section]["max_rejected"] + 0.25)
        stage = self._stage(name, section, max_rejected=lenient)
        need = _scaled(
            dry_run(stage, self.folder, _few(found)), _factor(found) / cpu_count(), _factor(found)
        )
        memory = need.memory * (1 + cpu_count()) + _BYTES_PER_IMAGE * len(found.entries)
        seconds = need.seconds + self.reading_seconds[name]
        if name != "face_align" and found.entries:
            base = len(self.data["iris_crop"].entries) if name == "capture_crop" else 0
            memory += _BYTES_PER_CODE * (base + len(found.entries))
            seconds += _CORE_SECONDS_PER_CODE * base / cpu_count()
        return replace(need, seconds=seconds, memory=memory)

    def _training(self, name: str, steps_done: int) -> ResourceEstimate:
        section = name.partition("@")[0]
        stage, steps = self._stage(name, section, steps=self.steps), self.params[section]["steps"]
        need = _scaled(dry_run(stage, self.folder), 1, 1)
        curves = defaultdict(list)
        with chdir(self.folder):
            for point in stage.journal.points():
                curves[point.name].append(point.value)
        if not curves["seconds/step"]:  # `iris_adapt`, with no captures.
            return need
        pace = sum(mean(curves[f"seconds/{part}"][self.steps // 2 :]) for part in ("step", "data"))
        pace += mean(curves["seconds/validation"]) / validation_interval(steps)
        seconds = need.seconds + pace * max(0, steps - steps_done - self.steps)
        return replace(need, seconds=seconds, gpu_memory=1e9 * max([0, *curves["gigabytes/gpu"]]))

    def _evaluating(self, name: str, found: DatasetScan) -> ResourceEstimate:
        split = self.params[name]["split"]
        count, factor = len(found.manifest.kept(split)), _factor(found, split)
        lpips_images = math.ceil(min(self.params[name]["lpips_images"], count) / factor)
        stage = self._stage(name, name, lpips_images=lpips_images)
        need = _scaled(dry_run(stage, self.folder), factor, 1)
        pairs = count**2 if name == "iris_evaluate" else 0
        seconds = need.seconds + pairs * _CORE_SECONDS_PER_PAIR / cpu_count()
        return replace(need, seconds=seconds, memory=need.memory + pairs * _BYTES_PER_PAIR)

    def _stage(self, name: str, section: str = "", **changes: object) -> Stage:
        changed = {section: self.small[section] | changes} if section else {}
        return Stage(name, self.small | changed, "rehearsal")


def _scaled(done: DryRun, longer: float, larger: float) -> ResourceEstimate:
    seconds = done.seconds + done.looping * (longer - 1)
    return ResourceEstimate(seconds, done.memory, _COPIES * done.written * larger)


def _factor(found: DatasetScan, split: str | None = None) -> float:
    """How many images there are for each one that is rehearsed on."""
    return max(1, len(found.manifest.kept(split))) / max(1, len(_few(found).manifest.kept(split)))


def _few(found: DatasetScan) -> DatasetScan:
    """From each split, eyes that have several images first: recognition needs pairs."""
    eyes: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)
    for entry in sorted(found.entries, key=lambda entry: entry.row.key):
        if not entry.row.reason:
            eyes[entry.row.split, entry.row.person, entry.row.eye].append(entry)
    splits: dict[str, list[Entry]] = defaultdict(list)
    for (split, *_), entries in sorted(eyes.items(), key=lambda eye: len(eye[1]) == 1):
        splits[split] += entries[:_IMAGES_PER_EYE]
    chosen = [entry for entries in splits.values() for entry in entries[:_IMAGES_PER_SPLIT]]
    return replace(found, entries=chosen)
