"""Measures the networks through the code that trains and restores.

With `baseline`, each runs as its authors' code runs it.
"""

import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from statistics import mean

from joblib import cpu_count
from torch.utils.flop_counter import FlopCounterMode

from biorestore.onnx_model import INPUT, open_session
from models.reference import as_reference
from pipeline.core import paths
from pipeline.iris.inference import CropRestorer
from pipeline.iris.training import gformer, stylegan2
from pipeline.tools.bench import trainers
from pipeline.tools.bench.inputs import Params, untrained_gformer
from pipeline.tools.bench.timing import Figures, median_seconds
from pipeline.tools.bench.trainers import shards
from pipeline.tracking.onnx_export import export_onnx
from pipeline.training.batches import StepBatches, loading
from pipeline.training.compiler import Compiler, is_worth_compiling
from pipeline.training.device import Device, keep_freed_memory
from pipeline.training.distributed import Rank
from pipeline.training.model_file import ModelFile
from pipeline.training.step import take_step
from pipeline.training.tensors import to_batch
from pipeline.training.weights import save_weights

# On a CPU the baseline would take minutes a step at the recipe's batch size.
_IRISES_ON_CPU, _FACES_ON_CPU = 2, 16
_PREFETCH_STEPS = 10  # For each loader process, these use up the batches that it has prefetched.


def gformer_inference(params: Params, baseline: bool) -> Figures:
    """Measures one image at a time, as `restore` runs, and batches, as evaluation runs."""
    network, crops = untrained_gformer(params).eval(), shards(paths.IRIS_CROPS)
    if baseline:
        device = _device(baseline)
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


def exported_inference(params: Params) -> Figures:
    """Measures the export under ONNX Runtime on the CPU, as `restore` runs it there."""
    save_weights(file := Path("bench.safetensors"), untrained_gformer(params), sample_data=True)
    graph = export_onnx(ModelFile(file, file.name)).SerializeToString()
    session, crops = open_session(graph, cpu_count()), shards(paths.IRIS_CROPS).image(0)[None]
    seconds = median_seconds(partial(session.run, None, {INPUT: crops}), Device.best())
    return {"images_per_second": 1 / seconds}


def gformer_step(params: Params, baseline: bool) -> Figures:
    return _measure_steps(trainers.gformer(params), _IRISES_ON_CPU, baseline, gformer.R1_EVERY)


def stylegan2_step(params: Params, baseline: bool) -> Figures:
    cycle, interval = stylegan2.R1_EVERY, stylegan2.PATH_LENGTH_EVERY
    figures = _measure_steps(trainers.stylegan2(params), _IRISES_ON_CPU, baseline, cycle, interval)
    return figures | {"seconds_per_kimg": 1000 / figures["images_per_second"]}


def sam3d_step(params: Params, baseline: bool) -> Figures:
    return _measure_steps(trainers.sam3d(params), _FACES_ON_CPU, baseline)


def _measure_steps(
    trainer: trainers.Trainer, on_cpu: int, baseline: bool, cycle: int = 1, interval: int = 0
) -> Figures:
    """Averages the time of a step over one `cycle` of lazy regularisation.

    One regulariser runs once in a cycle, and another every `interval` steps. Each kind of step is
    timed separately, and weighted by how often it occurs. A CPU's batch has up to `on_cpu` images.
    """
    device, size = _device(baseline), trainer.params.batch_size
    size = size if device.device.type == "cuda" else min(size, on_cpu)
    task = as_reference(trainer.task).to(device.device) if baseline else device.place(trainer.task)
    compiling = not baseline and is_worth_compiling(task, trainer.params, device)
    compiler = Compiler(task, device) if compiling else None
    step_counts = Counter(
        interval if interval and step % interval == 0 else 1 for step in range(1, cycle)
    )
    step_counts[0] = 1
    waits: dict[int, list[float]] = defaultdict(list)

    with loading(StepBatches(trainer.examples, size, seed=0), range(10**6), device) as loader:

        def run_step(step: int) -> None:
            started = time.perf_counter()
            batch = next(loader)
            waits[step].append(time.perf_counter() - started)
            take_step(task, batch, step, device, Rank(), size, compiler)

        # Step 0 has every phase, and so warms up the rare ones. Step 1 compiles what remains.
        for step in [0, 1] + [1] * _PREFETCH_STEPS * device.loader_workers():
            run_step(step)
        waits.clear()
        seconds = sum(
            count / cycle * median_seconds(partial(run_step, step), device, rare=count < cycle / 2)
            for step, count in step_counts.items()
        )
    waiting = mean(waits[step_counts.most_common(1)[0][0]]) / seconds
    figures = {"batch_size": size, "images_per_second": size / seconds, "waiting_for_data": waiting}
    return figures | ({"compiled": 1} if compiler and not compiler.failure else {})


def _device(baseline: bool) -> Device:
    """The baseline has fp32, but the same cores and allocator as biorestore."""
    device = Device.autotuned()
    keep_freed_memory()
    return Device(device.device, bf16=False) if baseline else device
