"""Exports ONNX models that take and return 8-bit crops, and checks them against PyTorch."""

import logging
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from biorestore import atomic
from biorestore.face.alignment import FACE_SIZE
from biorestore.images.pixels import Pixels
from models.face.super_resolution import FaceSuperResolver, FaceSuperResolverConfig
from pipeline.core.errors import UserError
from pipeline.iris.networks import load_network
from pipeline.training.model_file import ModelFile
from pipeline.training.weights import load_weights

INPUT, OUTPUT = "crops", "restored"
NOTICE = "It takes crops and refuses nothing. Its output holds synthesised detail: never enrol it."
_OPSET = 20
onnxruntime.disable_telemetry_events()


@dataclass(frozen=True)
class OnnxModel:
    """An exported model. The shapes leave out the batch dimension."""

    graph: onnx.ModelProto
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def save(self, path: Path) -> None:
        try:
            atomic.write(path, self.graph.SerializeToString())
        except OSError as error:
            raise UserError(f"Can't write {path} ({error.strerror}): name another.") from None


class Uint8Wrapper(nn.Module):
    """Runs a network on uint8 images: (batch, n, n) if `grey`, or else RGB (batch, n, n, 3)."""

    def __init__(self, network: nn.Module, channels: int, grey: bool) -> None:
        super().__init__()
        self.network, self.channels, self.grey = network, channels, grey

    def forward(self, crops: Tensor) -> Tensor:
        x = crops.float() / 127.5 - 1
        x = x[:, None].expand(-1, self.channels, -1, -1) if self.grey else x.permute(0, 3, 1, 2)
        y = self.network(x)
        y = y.mean(dim=1) if self.grey else y.permute(0, 2, 3, 1)
        return ((y + 1) * 127.5).round().clamp(0, 255).byte()


def export_onnx(model: ModelFile) -> OnnxModel:
    network, shape = _load(model)
    images = _test_images(shape)
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (torch.from_numpy(images[:2]),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    graph = program.model_proto
    graph.doc_string = f"{NOTICE} {model.warning}".strip()
    onnx.helper.set_model_props(graph, onnx_metadata(model))

    (from_onnx,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(
        None, {INPUT: images}
    )
    with torch.no_grad():
        from_torch = network(torch.from_numpy(images)).numpy()
    if (difference := np.abs(from_onnx.astype(int) - from_torch).max()) > 1:
        raise UserError(
            f"ONNX Runtime differs from PyTorch by {difference} grey levels on {model.name}: "
            "install the versions in biorestore's constraints.txt."
        )
    return OnnxModel(graph, shape, from_torch.shape[1:])


def onnx_metadata(model: ModelFile) -> dict[str, str]:
    return {
        "model_sha256": model.sha256,
        "sample_data": str(model.metadata.sample_data).lower(),
        "black_outside": str(bool(model.metadata.config.get("deconvolution"))).lower(),
        "biorestore": version("biorestore"),
        **{name: f"{value:g}" for name, value in model.metadata.limits.items()},
    }


def _load(model: ModelFile) -> tuple[Uint8Wrapper, tuple[int, ...]]:
    if model.metadata.network != FaceSuperResolver.stored_name:
        network = load_network(model.file)
        prior = network.config.prior
        return Uint8Wrapper(network, prior.channels, grey=True).eval(), (prior.image_size,) * 2
    super_resolver = load_weights(model.file, FaceSuperResolver, FaceSuperResolverConfig)
    side = FACE_SIZE // super_resolver.config.sam3d.scale
    return Uint8Wrapper(super_resolver, 3, grey=False).eval(), (side, side, 3)


def _test_images(shape: tuple[int, ...]) -> Pixels:
    """Returns three images, because the graph is traced with two and must take any number."""
    coarse = np.random.default_rng(0).integers(256, size=(3, 8, 8, *shape[2:]), dtype=np.uint8)
    return np.stack([cv2.resize(image, shape[:2]) for image in coarse], dtype=np.uint8)
