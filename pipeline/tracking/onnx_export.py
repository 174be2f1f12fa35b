"""ONNX files that take and give 8-bit crops, checked against PyTorch before they are kept."""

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
    """The shapes are one image's."""

    graph: onnx.ModelProto
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def save(self, path: Path) -> None:
        try:
            atomic.write(path, self.graph.SerializeToString())
        except OSError as error:
            raise UserError(f"Can't write {path} ({error.strerror}): name another.") from None


class Uint8Wrapper(nn.Module):
    """A network on uint8 (batch, n, n) if `grey`, else on RGB (batch, n, n, 3)."""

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
    trial = _trial_images(shape)
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (torch.from_numpy(trial[:2]),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    graph = program.model_proto
    graph.doc_string = f"{NOTICE} {model.warning}".strip()
    onnx.helper.set_model_props(graph, onnx_metadata(model))

    (theirs,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {INPUT: trial})
    with torch.no_grad():
        ours = network(torch.from_numpy(trial)).numpy()
    if (gap := np.abs(theirs.astype(int) - ours).max()) > 1:
        raise UserError(
            f"ONNX Runtime differs from PyTorch by {gap} grey levels on {model.name}: install the "
            "versions in biorestore's constraints.txt."
        )
    return OnnxModel(graph, shape, ours.shape[1:])


def onnx_metadata(model: ModelFile) -> dict[str, str]:
    return {
        "model_sha256": model.sha256,
        "sample_data": str(model.metadata.sample_data).lower(),
        "biorestore": version("biorestore"),
        **{name: f"{value:g}" for name, value in model.metadata.limits.items()},
    }


def _load(model: ModelFile) -> tuple[Uint8Wrapper, tuple[int, ...]]:
    if model.metadata.network != FaceSuperResolver.stored_name:
        network = load_network(model.file)
        prior = network.config.prior
        return Uint8Wrapper(network, prior.channels, grey=True).eval(), (prior.image_size,) * 2
    enlarger = load_weights(model.file, FaceSuperResolver, FaceSuperResolverConfig)
    side = FACE_SIZE // enlarger.config.sam3d.scale
    return Uint8Wrapper(enlarger, 3, grey=False).eval(), (side, side, 3)


def _trial_images(shape: tuple[int, ...]) -> Pixels:
    """Three, since the graph is traced with two and must take any number."""
    coarse = np.random.default_rng(0).integers(256, size=(3, 8, 8, *shape[2:]), dtype=np.uint8)
    return np.stack([cv2.resize(image, shape[:2]) for image in coarse], dtype=np.uint8)
