"""Proves a GPU host: trains, resumes, restores and exports there, and compares with the CPU.

It needs no network, data, DVC, MLflow, Prefect or S3, so it runs on a bare node.
"""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from biorestore import onnx_model
from biorestore.images.inputs import read_input
from biorestore.images.pixels import ImageData, Pixels, resize
from biorestore.iris.quality import QualityLimits
from biorestore.model import Restorer
from models.face.mesh.head import built_in_head
from models.face.super_resolution import FaceSuperResolver, PriorRenderer
from pipeline.core import paths
from pipeline.core.progress import logging_to
from pipeline.core.stage import Stage
from pipeline.face.inference import load_face_restorer
from pipeline.face.params import FacePriorsParams
from pipeline.iris.inference import load_iris_restorer
from pipeline.iris.params import IrisCropParams
from pipeline.tools.bench import trainers
from pipeline.tools.bench.inputs import FRAMES, Params, write_inputs
from pipeline.tools.bench.timing import median_seconds
from pipeline.training.compiler import (
    EAGER_STEPS,
    NOT_COMPILED,
    compile_setting,
    gradients_of,
    relative_error,
)
from pipeline.training.cuda_graphs import NOT_GRAPHED
from pipeline.training.device import Device, usable_device
from pipeline.training.loop import train
from pipeline.training.model_file import ModelFile
from pipeline.training.step import compute_gradients
from pipeline.training.task import Batch, Task
from pipeline.training.weights import save_weights

_TIMED_STEPS = 16  # One cycle of the lazy regularisers. As many go before, to compile and warm up.
_SECONDS_FOR_COMPILING = 240  # A trainer that starts later runs eagerly, to keep within the time.
_MAX_GRADIENT_ERROR, _MAX_MEAN_LEVELS = 0.05, 0.5
_CPU = Device(torch.device("cpu"), bf16=False)


class _FailedError(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    part: str
    passed: bool
    seconds: float
    text: str


def self_test(params: Params) -> Iterator[Outcome]:
    """Yields each part's outcome as it finishes. One that fails doesn't stop the others."""
    with TemporaryDirectory() as folder, chdir(folder):
        test = _SelfTest(params)
        parts: dict[str, Callable[[], str]] = {
            "device": test.prepare,
            "gformer": partial(test.train, trainers.gformer),
            "sam3d": partial(test.train, trainers.sam3d),
            "stylegan2": partial(test.train, trainers.stylegan2),
            "regressor": partial(test.train, trainers.regressor),
            "restore iris": test.restore_iris,
            "restore face": test.restore_face,
        }
        for name, part in parts.items():
            started = time.monotonic()
            try:
                passed, text = True, part()
            except Exception as error:
                kind = "" if isinstance(error, _FailedError) else f"{type(error).__name__}: "
                passed, text = False, f"{kind}{error}".splitlines()[0]
            yield Outcome(name, passed, time.monotonic() - started, text)
            if name == "device" and not passed:
                return


class _SelfTest:
    def __init__(self, params: Params) -> None:
        self.params, self.started = params, time.monotonic()
        self.trained: dict[str, Any] = {}

    def prepare(self) -> str:
        device = usable_device()
        write_inputs(self.params)
        return f"{device}; PyTorch {torch.__version__}"

    def train(self, build: Callable[[Params], trainers.Trainer]) -> str:
        """Trains through the real loop, and then resumes from its checkpoint with new networks."""
        stage, lines = Stage(build.__name__, {}, "self-test"), list[str]()

        def train_until(steps: int, trainer: trainers.Trainer) -> Task:
            settings = trainer.params.model_copy(update={"steps": steps})
            train(stage, trainer.task, trainer.examples, settings, "self-test", compiling=compiling)
            return trainer.task

        has_time = time.monotonic() - self.started < _SECONDS_FOR_COMPILING
        compiling = compile_setting(usual=has_time and torch.cuda.is_available())
        with logging_to(lines.append):
            saved = (
                train_until(EAGER_STEPS, _with_no_zero_layer(build(self.params))).cpu().state_dict()
            )
            loaded = train_until(EAGER_STEPS, trainer := build(self.params)).state_dict()
            if not all(torch.equal(values, loaded[name].cpu()) for name, values in saved.items()):
                raise _FailedError("resuming gave other weights than were saved")
            task = train_until(EAGER_STEPS + 2 * _TIMED_STEPS, trainer).cpu()
        self.trained[stage.name] = task
        timed = [p for p in stage.journal.points() if p.step > EAGER_STEPS + _TIMED_STEPS]
        seconds = mean(point.value for point in timed if point.name == "seconds/step")
        notes = [
            f"{trainer.params.batch_size / seconds:.0f} images a second",
            f"the loaders can feed {_loading_rate(trainer):.0f}",
            *(line for line in lines if line.startswith((NOT_COMPILED, NOT_GRAPHED))),
            *([] if compiling else ["not compiled"]),
            _compare_gradients(task, trainer.examples.first(2, _CPU.device)),
        ]
        return "; ".join(notes)

    def restore_iris(self) -> str:
        limits = asdict(QualityLimits.none(IrisCropParams.parse(self.params).window_radii))
        save_weights(file := Path("iris.safetensors"), self._task("gformer").ema, True, limits)
        restorer = load_iris_restorer(model := ModelFile(file, file.name))
        frame = np.asarray(cv2.GaussianBlur(read_input(FRAMES[0])[0].pixels, (0, 0), 3), np.uint8)
        crop = trainers.shards(paths.IRIS_CROPS).image(0)
        seconds = median_seconds(partial(restorer.network, [crop]), Device.best())
        return f"{1000 * seconds:.1f} ms a crop; {_compare_with_export(model, restorer, frame)}"

    def restore_face(self) -> str:
        size = FacePriorsParams.parse(self.params).render_size
        prior = PriorRenderer(self._task("regressor").network, built_in_head(), size)
        network = FaceSuperResolver.from_parts(prior, self._task("sam3d").network)
        save_weights(file := Path("face.safetensors"), network, sample_data=True)
        restorer = load_face_restorer(model := ModelFile(file, file.name), None)
        face = resize(trainers.shards(paths.ALIGNED_FACES).image(0), 32)
        seconds = median_seconds(partial(restorer, ImageData(face)), Device.best())
        return f"{1000 * seconds:.1f} ms a face; {_compare_with_export(model, restorer, face)}"

    def _task(self, name: str) -> Any:
        if name not in self.trained:
            raise _FailedError(f"not run, since {name} wasn't trained")
        return self.trained[name]


def _with_no_zero_layer(trainer: trainers.Trainer) -> trainers.Trainer:
    """After so few steps, a last layer that starts at zero would hide all those before it."""
    for weight in trainer.task.parameters():
        if weight.dim() == 4 and not weight.any():
            torch.nn.init.normal_(weight, std=0.005)
    return trainer


def _loading_rate(trainer: trainers.Trainer) -> float:
    """Images a second. In so short a run, batches that were loaded ahead would hide a slow one."""
    started, count = time.monotonic(), trainer.examples.count
    trainer.examples.first(count, _CPU.device)
    return max(1, Device.best().loader_workers()) * count / (time.monotonic() - started)


def _compare_gradients(task: Task, batch: Batch) -> str:
    """Every phase's gradient on the GPU, against the CPU's, both in fp32."""
    if (device := Device.deterministic().device).type == "cpu":
        return "no GPU to compare"
    found, expected = (_gradients(task, batch, on) for on in (Device(device, bf16=False), _CPU))
    error = float(np.max(list(map(relative_error, found, expected))))
    text = f"gradients differ from the CPU's by {error:.2%}"
    if not error <= _MAX_GRADIENT_ERROR:
        raise _FailedError(text)
    return text


def _gradients(task: Task, batch: Batch, device: Device) -> list[list[Tensor]]:
    task, gradients = device.place(copy.deepcopy(task)), []
    parts = [{name: values.to(device.device) for name, values in batch.items()}]
    torch.manual_seed(0)
    for phase in task.phases(0):
        with _DrawingOnTheCpu():
            compute_gradients(phase, parts, 2, device, phase.losses)
        gradients.append([gradient.cpu() for gradient in gradients_of(phase)])
    return gradients


class _DrawingOnTheCpu(TorchFunctionMode):
    """A GPU's random numbers differ from the CPU's, even with the same seed."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in (torch.rand, torch.randn, torch.randint):
            device = kwargs.pop("device", "cpu")
            return func(*args, **kwargs).to(device)
        return func(*args, **kwargs)


def _compare_with_export(model: ModelFile, restore: Restorer, image: Pixels) -> str:
    """The device's result, against the exported model's on the CPU."""
    from pipeline.tracking.onnx_export import export_onnx  # A bare node may lack its packages.

    (file := model.file.with_suffix(".onnx")).write_bytes(export_onnx(model).SerializeToString())
    expected = onnx_model.load(file).restore(image, aligned=model.info.branch == "face")
    found = restore(ImageData(image))
    if found.image is None or expected.image is None or found.status != expected.status:
        raise _FailedError(f"the image is {found.status}, and by the export {expected.status}")
    levels = np.abs(found.image.astype(int) - expected.image).mean()
    text = f"differs from its export on the CPU by {levels:.3f} grey levels on average"
    if levels > _MAX_MEAN_LEVELS:
        raise _FailedError(f"it {text}")
    return text
