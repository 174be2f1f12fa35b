"""Measures the networks through the code that trains and restores.

With `baseline`, each runs as its authors' code runs it.
"""

import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from statistics import mean

import timm
from torch.utils.flop_counter import FlopCounterMode

from models.face.super_resolution import build_network
from models.reference import as_reference
from pipeline.core import paths
from pipeline.data.shards import Shards
from pipeline.face.params import FaceTrainParams
from pipeline.face.training.examples import face_examples
from pipeline.face.training.sam3d import SAM3DTask, sam3d_config
from pipeline.iris.inference import CropRestorer
from pipeline.iris.params import IrisCropParams, IrisPriorParams, IrisTrainParams
from pipeline.iris.training import gformer, stylegan2
from pipeline.iris.training.pairs import degraded_pairs
from pipeline.tools.bench.inputs import Params, untrained_gformer
from pipeline.tools.bench.timing import Figures, median_seconds
from pipeline.training.batches import Examples, StepBatches, loading
from pipeline.training.device import Device
from pipeline.training.distributed import Rank
from pipeline.training.loop import take_step
from pipeline.training.task import Task
from pipeline.training.tensors import to_batch

# On a CPU the baseline would take minutes a step at the recipe's batch size.
_IRISES_ON_CPU, _FACES_ON_CPU = 2, 16
_PREFETCH_STEPS = 10  # For each loader process, these use up the batches that it has prefetched.


def gformer_inference(params: Params, baseline: bool) -> Figures:
    """Measures one image at a time, as `restore` runs, and batches, as evaluation runs."""
    network, crops = untrained_gformer(params).eval(), _shards(paths.IRIS_CROPS)
    if baseline:
        device = _fp32_device()
        as_reference(network).requires_grad_(False).to(device.device)
        image = to_batch([crops.image(0)]).expand(-1, network.config.prior.channels, -1, -1)
        seconds = median_seconds(lambda: network(image.to(device.device)).cpu(), device)
        with FlopCounterMode(display=False) as counter:
            network(image.to(device.device))
        return {"images_per_second": 1 / seconds, "gflop": counter.get_total_flops() / 1e9}
    restore = CropRestorer(network, device := Device.deterministic())
    images = [crops.image(index % len(crops)) for index in range(restore.batch_size)]
    single_seconds = median_seconds(partial(restore, images[:1]), device)
    batch_seconds = median_seconds(partial(restore, images), device)
    return {
        "images_per_second": 1 / single_seconds,
        "images_per_second_in_batches": len(images) / batch_seconds,
    }


def gformer_step(params: Params, baseline: bool) -> Figures:
    settings, network = IrisTrainParams.parse(params), untrained_gformer(params)
    window_radii = IrisCropParams.parse(params).window_radii
    pairs = degraded_pairs(_shards(paths.IRIS_CROPS), settings, network, window_radii)
    task = gformer.GformerTask(
        network, settings, settings, window_radii, backbone=timm.create_model
    )
    size = _batch_size(settings.batch_size, _IRISES_ON_CPU)
    return _measure_steps(task, pairs, size, baseline, cycle=gformer.R1_EVERY)


def stylegan2_step(params: Params, baseline: bool) -> Figures:
    settings = IrisPriorParams.parse(params).model_copy(update={"kid_images": 0})
    reals = stylegan2.real_examples(_shards(paths.IRIS_CROPS), settings.channels)
    task = stylegan2.StyleGAN2Task(
        stylegan2.prior_config(settings, IrisCropParams.parse(params).size), settings, reals
    )
    size = _batch_size(settings.batch_size, _IRISES_ON_CPU)
    figures = _measure_steps(
        task, reals, size, baseline, stylegan2.R1_EVERY, stylegan2.PATH_LENGTH_EVERY
    )
    return figures | {"seconds_per_kimg": 1000 / figures["images_per_second"]}


def sam3d_step(params: Params, baseline: bool) -> Figures:
    settings = FaceTrainParams.parse(params).model_copy(update={"features": 0})
    faces = face_examples(_shards(paths.FACE_PRIORS), 4, settings, shots=0)
    task = SAM3DTask(build_network(sam3d_config(settings, 4)), settings, faces)
    return _measure_steps(task, faces, _batch_size(settings.batch_size, _FACES_ON_CPU), baseline)


def _measure_steps(
    task: Task, examples: Examples, size: int, baseline: bool, cycle: int = 1, interval: int = 0
) -> Figures:
    """Averages the time of a step over one `cycle` of lazy regularisation.

    One regulariser runs once in a cycle, and another every `interval` steps. Each kind of step is
    timed separately, and weighted by how often it occurs.
    """
    device = _fp32_device() if baseline else Device.best()
    task = as_reference(task).to(device.device) if baseline else device.place(task)
    step_counts = Counter(
        interval if interval and step % interval == 0 else 1 for step in range(1, cycle)
    )
    step_counts[0] = 1
    waits: dict[int, list[float]] = defaultdict(list)

    with loading(StepBatches(examples, size, seed=0), range(10**6), device) as loader:

        def run_step(step: int) -> None:
            started = time.perf_counter()
            batch = next(loader)
            waits[step].append(time.perf_counter() - started)
            take_step(task, batch, step, device, Rank(), size)

        # Step 0 has every phase, and so warms up the rare ones.
        for step in [0] + [1] * _PREFETCH_STEPS * device.loader_workers:
            run_step(step)
        waits.clear()
        seconds = sum(
            count / cycle * median_seconds(partial(run_step, step), device, rare=count < cycle / 2)
            for step, count in step_counts.items()
        )
    waiting = mean(waits[step_counts.most_common(1)[0][0]]) / seconds
    return {"batch_size": size, "images_per_second": size / seconds, "waiting_for_data": waiting}


def _shards(folder: Path) -> Shards:
    """Opens the shards with no cache, so that they behave like a set too large for memory."""
    return Shards(folder, memory=0)


def _batch_size(in_recipe: int, on_cpu: int) -> int:
    return in_recipe if Device.best().device.type == "cuda" else min(in_recipe, on_cpu)


def _fp32_device() -> Device:
    return Device(Device.best().device, bf16=False)
