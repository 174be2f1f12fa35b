"""Takes each measurement, and sets ours beside the baseline and the ceiling."""

import multiprocessing
import platform
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
from joblib import cpu_count

from pipeline.core.progress import log
from pipeline.tools.bench import kernels, networks
from pipeline.tools.bench.inputs import Params, write_inputs
from pipeline.tools.bench.timing import Figures
from pipeline.tools.check.machine import usable_device

T = TypeVar("T")
COMPARED = {
    work.__name__: work
    for work in (
        networks.gformer_inference,
        networks.gformer_step,
        networks.stylegan2_step,
        networks.sam3d_step,
    )
}
ALONE = {work.__name__: work for work in (kernels.render_priors, kernels.locate_irises)}


def bench(params: Params, only: Collection[str] = ()) -> dict[str, Any]:
    hardware = {
        "device": str(usable_device()),
        "processor": _processor(),
        "cores": cpu_count(),
        "torch": str(torch.__version__),
    }
    with TemporaryDirectory() as folder, chdir(folder):
        write_inputs(params)
        found: dict[str, Any] = {"hardware": hardware, "ceiling": kernels.ceiling(params)}
        for name in (name for name in (*COMPARED, *ALONE) if name in only or not only):
            log(f"Measuring {name}")
            found[name] = (
                _in_subprocess(ALONE[name], params) if name in ALONE else _compared(name, params)
            )
    if inference := found.get("gformer_inference"):
        inference["gflops"] = inference["baseline"].pop("gflop") * inference["images_per_second"]
        inference["share_of_ceiling"] = inference["gflops"] / found["ceiling"]["gflops"]
    return found


def seconds_per_step(params: Params) -> float:
    """Of `iris_train`, for one image."""
    with TemporaryDirectory() as folder, chdir(folder):
        write_inputs(params)
        return 1 / _in_subprocess(networks.gformer_step, params, False)["images_per_second"]


def as_table(found: dict[str, Any]) -> Iterator[str]:
    yield "{device}; {processor}, {cores} cores; PyTorch {torch}".format(**found["hardware"])
    yield f"Ceiling: {found['ceiling']['gflops']:.0f} GFLOP/s, in one large convolution"
    yield "Baseline: the same networks, run as their authors' code runs them"
    yield f"{'Images a second':18}{'Ours':>9}{'Baseline':>10}{'Speed-up':>10}"
    for name in (name for name in (*COMPARED, *ALONE) if name in found):
        figures = found[name]
        line = f"{name:18}{figures['images_per_second']:9.2f}"
        if name in COMPARED:
            line += f"{figures['baseline']['images_per_second']:10.2f}{figures['speedup']:9.1f}x"
        notes = (text.format(figures[key]) for key, text in _NOTES.items() if key in figures)
        yield f"{line:49}{'; '.join(notes)}".rstrip()


_NOTES = {
    "share_of_ceiling": "{:.0%} of the ceiling",
    "images_per_second_in_batches": "{:.2f} in batches",
    "batch_size": "batch of {}",
    "waiting_for_data": "{:.1%} waiting for data",
    "triangles": "{} triangles",
}


def _compared(name: str, params: Params) -> dict[str, float | Figures]:
    ours, baseline = (_in_subprocess(COMPARED[name], params, plain) for plain in (False, True))
    speedup = ours["images_per_second"] / baseline["images_per_second"]
    return {"speedup": speedup, **ours, "baseline": baseline}


def _in_subprocess(work: Callable[..., T], *arguments: object) -> T:
    """In a new process, which has none of the settings or memory of another measurement."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _processor() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
