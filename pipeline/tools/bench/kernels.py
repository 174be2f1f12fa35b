"""Measures the device's ceiling, and the speed of the work that prepares data."""

from functools import partial

import cv2
import torch
from threadpoolctl import threadpool_limits

from models.face.mesh.coefficients import Coefficients
from models.face.mesh.head import built_in_head
from models.face.mesh.renderer import render
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry
from pipeline.data.sources import SourceFile
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.params import FacePriorsParams
from pipeline.face.priors import BATCH_SIZE
from pipeline.iris.datasets.screening import screen_and_crop
from pipeline.iris.params import IrisCropParams
from pipeline.tools.bench.inputs import FRAMES, Params
from pipeline.tools.bench.timing import Figures, median_seconds
from pipeline.training.device import Device

_BASEL_DETAIL = 3.62  # This gives the built-in head 70,000 triangles, as Basel's model has.


@torch.no_grad()
def ceiling(_: Params) -> Figures:
    """Measures one large convolution, at the better of two batch sizes."""
    device, width, side, rates = Device.best(), 256, 64, []
    layer = torch.nn.Conv2d(width, width, 3, padding=1, bias=False, dtype=device.dtype)
    for count in (32, 128) if device.device.type == "cuda" else (2, 8):
        x = torch.randn(count, side, side, width, dtype=device.dtype, device=device.device)
        seconds = median_seconds(partial(device.place(layer), x.permute(0, 3, 1, 2)), device)
        rates.append(2 * x.numel() * layer.weight[0].numel() / seconds / 1e9)
    return {"gflops": max(rates)}


@torch.no_grad()
def render_priors(params: Params) -> Figures:
    device = Device.best()
    head = device.place(built_in_head(_BASEL_DETAIL))
    vectors = [draw_portrait(0, person, 0).truth.as_vector() for person in range(BATCH_SIZE)]
    faces = Coefficients.from_vector(torch.cat(vectors).to(device.device))
    render_batch = partial(render, head, faces, FacePriorsParams.parse(params).render_size)
    rate = BATCH_SIZE / median_seconds(render_batch, device)
    return {"images_per_second": rate, "triangles": head.config.triangles}


def locate_irises(params: Params) -> Figures:
    """Measures the path from an image file to its crop's PNG, on one core."""
    entries = [Entry(ManifestRow(file.name), SourceFile(file.name, str(file))) for file in FRAMES]
    crop = partial(screen_and_crop, IrisCropParams.parse(params))
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        seconds = median_seconds(lambda: list(map(crop, entries)), Device.best())
    return {"images_per_second": len(entries) / seconds}
