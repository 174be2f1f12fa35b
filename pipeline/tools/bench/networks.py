"""The networks' speed, through the code that trains and restores: as it is, or as published."""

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
from pipeline.face.training.sam3d import SAM3DTask, face_examples, sam3d_config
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
_LEAD_STEPS = 10  # For each loader process.


def gformer_inference(params: Params, baseline: bool) -> Figures:
    """`restore` takes one image at a time, and evaluation a batch."""
    network, crops = untrained_gformer(params).eval(), _shards(paths.IRIS_CROPS)
    if baseline:
        device = _in_fp32()
        as_reference(network).requires_grad_(False).to(device.device)
        image = to_batch([crops.image(0)]).expand(-1, network.config.prior.channels, -1, -1)
        seconds = median_seconds(lambda: network(image.to(device.device)).cpu(), device)
        with FlopCounterMode(display=False) as counter:
            network(image.to(device.device))
        return {"images_per_second": 1 / seconds, "gflop": counter.get_total_flops() / 1e9}
    restore = CropRestorer(network, device := Device.deterministic())
    images = [crops.image(index % len(crops)) for index in range(restore.batch_size)]
    alone = median_seconds(partial(restore, images[:1]), device)
    together = median_seconds(partial(restore, images), device)
    return {"images_per_second": 1 / alone, "images_per_second_in_batches": len(images) / together}


def gformer_step(params: Params, baseline: bool) -> Figures:
    recipe, network = IrisTrainParams.parse(params), untrained_gformer(params)
    pairs = degraded_pairs(_shards(paths.IRIS_CROPS), recipe, network.config.prior.channels)
    task = gformer.GformerTask(network, recipe, recipe, backbone=timm.create_model)
    size = _batch_size(recipe.batch_size, _IRISES_ON_CPU)
    return _steps(task, pairs, size, baseline, cycle=gformer.R1_EVERY)


def stylegan2_step(params: Params, baseline: bool) -> Figures:
    recipe = IrisPriorParams.parse(params).model_copy(update={"kid_images": 0})
    reals = stylegan2.real_examples(_shards(paths.IRIS_CROPS), recipe.channels)
    task = stylegan2.StyleGAN2Task(
        stylegan2.prior_config(recipe, IrisCropParams.parse(params).size), recipe, reals
    )
    size = _batch_size(recipe.batch_size, _IRISES_ON_CPU)
    figures = _steps(task, reals, size, baseline, stylegan2.R1_EVERY, stylegan2.PATH_LENGTH_EVERY)
    return figures | {"seconds_per_kimg": 1000 / figures["images_per_second"]}


def sam3d_step(params: Params, baseline: bool) -> Figures:
    recipe = FaceTrainParams.parse(params)
    faces = face_examples(_shards(paths.FACE_PRIORS), 4, recipe.shift)
    task = SAM3DTask(build_network(sam3d_config(recipe, 4)), recipe, faces)
    return _steps(task, faces, _batch_size(recipe.batch_size, _FACES_ON_CPU), baseline)


def _steps(
    task: Task, examples: Examples, size: int, baseline: bool, cycle: int = 1, lazy: int = 0
) -> Figures:
    """One regulariser acts once a `cycle`, and another every `lazy` steps."""
    device = _in_fp32() if baseline else Device.best()
    task = as_reference(task).to(device.device) if baseline else device.place(task)
    kinds = Counter(lazy if lazy and step % lazy == 0 else 1 for step in range(1, cycle))
    kinds[0] = 1
    waits: dict[int, list[float]] = defaultdict(list)

    with loading(StepBatches(examples, size, seed=0), range(10**6), device) as loader:

        def take(step: int) -> None:
            started = time.perf_counter()
            batch = next(loader)
            waits[step].append(time.perf_counter() - started)
            take_step(task, batch, step, device, Rank(), size)

        # Step 0 has every phase, and so warms up the rare ones. Then the loaders lose their lead.
        for step in [0] + [1] * _LEAD_STEPS * device.loader_workers:
            take(step)
        waits.clear()
        seconds = sum(
            often / cycle * median_seconds(partial(take, step), device, rare=often < cycle / 2)
            for step, often in kinds.items()
        )
    waiting = mean(waits[kinds.most_common(1)[0][0]]) / seconds
    return {"batch_size": size, "images_per_second": size / seconds, "waiting_for_data": waiting}


def _shards(folder: Path) -> Shards:
    """Decoded at each use, as a set too large for memory is."""
    return Shards(folder, memory=0)


def _batch_size(recipes: int, on_cpu: int) -> int:
    return recipes if Device.best().device.type == "cuda" else min(recipes, on_cpu)


def _in_fp32() -> Device:
    return Device(Device.best().device, bf16=False)
