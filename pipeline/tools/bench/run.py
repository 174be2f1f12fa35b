"""Takes each measurement, and compares it with the baseline and the ceiling."""

import multiprocessing
import platform
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
from joblib import cpu_count

from pipeline.core.errors import UserError
from pipeline.core.progress import log
from pipeline.tools.bench import interfaces, kernels, networks
from pipeline.tools.bench.inputs import Params, write_inputs
from pipeline.tools.bench.timing import Figures
from pipeline.training.device import Device, is_out_of_memory, usable_device

T = TypeVar("T")
WITH_BASELINE = {
    work.__name__: work
    for work in (
        networks.gformer_inference,
        networks.gformer_step,
        networks.stylegan2_step,
        networks.sam3d_step,
    )
}
WITHOUT_BASELINE = {
    work.__name__: work
    for work in (networks.exported_inference, kernels.render_priors, kernels.locate_irises)
}
INTERFACES = {
    work.__name__: work
    for work in (
        interfaces.python_first_result,
        interfaces.restore_folder,
        interfaces.serve_http,
        interfaces.serve_memory,
    )
}
_WORKS = (*WITH_BASELINE, *WITHOUT_BASELINE, *INTERFACES)
_ONLY_BY_NAME = {"serve_memory"}  # It takes five minutes.
_NOTES = {
    "seconds": "{:.2f} s from the start",
    "megabytes": "{:.0f} MB",
    "megabytes_grown": "{:+.0f} MB since the first tenth",
    "share_of_ceiling": "{:.0%} of the ceiling",
    "images_per_second_in_batches": "{:.2f} in batches",
    "batch_size": "batch of {}",
    "waiting_for_data": "{:.1%} waiting for data",
    "compiled": "compiled",
    "triangles": "{} triangles",
}


def bench(params: Params, served: Params, only: Collection[str] = ()) -> dict[str, Any]:
    """The networks are those of `params`, and the model behind the interfaces that of `served`."""
    device = usable_device()
    torch.set_num_threads(cpu_count())
    hardware = {
        "device": str(device),
        "processor": _processor(),
        "cores": cpu_count(),
        "torch": str(torch.__version__),
    }
    with TemporaryDirectory() as folder, chdir(folder):
        write_inputs(params)
        results: dict[str, Any] = {"hardware": hardware, "ceiling": kernels.ceiling(params)}
        wanted = only or set(_WORKS) - _ONLY_BY_NAME
        for name in (name for name in _WORKS if name in wanted):
            log(f"Measuring {name}")
            if name in WITH_BASELINE:
                results[name] = _compare_with_baseline(name, params)
            elif name in INTERFACES:
                results[name] = INTERFACES[name](served)
            else:
                results[name] = _on_every_core(WITHOUT_BASELINE[name], params)
    if "baseline" in (inference := results.get("gformer_inference", {})):
        inference["gflops"] = inference["baseline"].pop("gflop") * inference["images_per_second"]
        inference["share_of_ceiling"] = inference["gflops"] / results["ceiling"]["gflops"]
    return results


def seconds_per_step(params: Params) -> float:
    """Returns the time that `iris_train` takes for each image of a step."""
    with TemporaryDirectory() as folder, chdir(folder):
        write_inputs(params)
        return 1 / _in_subprocess(networks.gformer_step, params, False)["images_per_second"]


def as_table(results: dict[str, Any]) -> Iterator[str]:
    yield "{device}; {processor}, {cores} cores; PyTorch {torch}".format(**results["hardware"])
    yield f"Ceiling: {results['ceiling']['gflops']:.0f} GFLOP/s, in one large convolution"
    yield "Baseline: the same networks, run as their authors' code runs them"
    yield f"{'Images a second':20}{'Ours':>9}{'Baseline':>10}{'Speed-up':>10}"
    for name in (name for name in _WORKS if name in results):
        if not (figures := results[name]):
            yield f"{name:20}didn't fit in memory"
            continue
        line = f"{name:20}{figures['images_per_second']:9.2f}"
        if "baseline" in figures:
            line += f"{figures['baseline']['images_per_second']:10.2f}{figures['speedup']:9.1f}x"
        notes = (text.format(figures[key]) for key, text in _NOTES.items() if key in figures)
        yield f"{line:51}{'; '.join(notes)}".rstrip()


def _compare_with_baseline(name: str, params: Params) -> dict[str, float | Figures]:
    """The baseline takes more memory, and one that doesn't fit loses only its own figures."""
    optimised, baseline = (
        _on_every_core(WITH_BASELINE[name], params, as_baseline) for as_baseline in (False, True)
    )
    if not (optimised and baseline):
        return {**optimised}
    speedup = optimised["images_per_second"] / baseline["images_per_second"]
    return {"speedup": speedup, **optimised, "baseline": baseline}


def _on_every_core(work: Callable[..., Figures], *arguments: object) -> Figures:
    """Returns no figures if memory runs out."""
    try:
        return _in_subprocess(_with_every_core, work, *arguments)
    except (UserError, RuntimeError) as error:
        if not (is_out_of_memory(error) or "fit in memory" in str(error)):
            raise
        log(f"{work.__name__} didn't fit in memory.")
        return {}


def _with_every_core(work: Callable[..., Figures], *arguments: object) -> Figures:
    """A stage takes half the cores, but the figures are to stand beside the machine's ceiling."""
    Device.best()
    torch.set_num_threads(cpu_count())
    return work(*arguments)


def _in_subprocess(work: Callable[..., T], *arguments: object) -> T:
    """Runs the work in a new process, free of another measurement's settings and memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _processor() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
