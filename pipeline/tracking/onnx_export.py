"""Exports ONNX models that take and return 8-bit crops, and checks them against PyTorch."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import cv2
import numpy as np
import onnx
import onnx.compose
import torch
from onnx import helper
from torch import Tensor, nn

from biorestore.face.alignment import FACE_SIZE, MIN_SIDE
from biorestore.images.pixels import Pixels
from biorestore.onnx_model import (
    FORMAT_VERSION,
    INPUT,
    OUTPUT,
    PRIOR_INPUTS,
    PRIOR_OUTPUTS,
    SAM3D_INPUTS,
    SAM3D_OUTPUT,
    open_session,
)
from models.face.super_resolution import FaceSuperResolver, FaceSuperResolverConfig
from pipeline.core.errors import UserError
from pipeline.face.inference import PriorOnPixels, SAM3DOnPixels
from pipeline.iris.networks import Network, load_network
from pipeline.training.model_file import ModelFile
from pipeline.training.tensors import from_uint8, to_uint8
from pipeline.training.weights import load_weights

_NOTICE = "It takes crops and refuses nothing. Its output holds synthesised detail: never enrol it."
_OPSET = 20
_BATCH = {0: "batch"}


class _OnGreyCrops(nn.Module):
    """Runs an iris network on uint8 crops (batch, n, n)."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, crops: Tensor) -> Tensor:
        x = from_uint8(crops[..., None]).expand(-1, self.network.config.prior.channels, -1, -1)
        return to_uint8(self.network(x).mean(dim=1, keepdim=True))[..., 0]


class _PriorAtAnySize(PriorOnPixels):
    def forward(self, aligned: Tensor, size: Tensor | int) -> tuple[Tensor, Tensor]:
        side = torch.sym_int(size.item()) if isinstance(size, Tensor) else size
        torch._check(side >= MIN_SIDE)
        return super().forward(aligned, side)


@torch.no_grad()
def export_onnx(model: ModelFile) -> onnx.ModelProto:
    is_face = model.metadata.network == FaceSuperResolver.stored_name
    graph, crops, from_torch = (_export_face if is_face else _export_iris)(model)
    graph.doc_string = f"{_NOTICE} {model.warning}".strip()
    helper.set_model_props(graph, onnx_metadata(model))
    (from_onnx,) = open_session(graph.SerializeToString()).run(None, {INPUT: crops})
    if (difference := np.abs(from_onnx.astype(int) - from_torch.numpy()).max()) > 1:
        raise UserError(
            f"ONNX Runtime differs from PyTorch by {difference} grey levels on {model.name}: "
            "install the versions in biorestore's constraints.txt."
        )
    return graph


def onnx_metadata(model: ModelFile) -> dict[str, str]:
    metadata, info = model.metadata, model.info
    numbers = {"scale": info.scale, "threshold": info.threshold, **metadata.limits}
    return {
        "format": str(FORMAT_VERSION),
        "model_sha256": model.sha256,
        "sample_data": str(metadata.sample_data).lower(),
        "warning": model.warning,
        "black_outside": str(bool(metadata.config.get("deconvolution"))).lower(),
        "biorestore": version("biorestore"),
        **{name: str(number) for name, number in numbers.items() if number is not None},
    }


def _export_iris(model: ModelFile) -> tuple[onnx.ModelProto, Pixels, Tensor]:
    """Returns the graph, some crops, and what PyTorch makes of those."""
    network = _OnGreyCrops(load_network(model.file)).eval()
    crops = torch.from_numpy(_test_images((network.network.config.prior.image_size,) * 2))
    return _trace(network, {INPUT: crops[:2]}, [_BATCH], [OUTPUT]), crops.numpy(), network(crops)


def _export_face(model: ModelFile) -> tuple[onnx.ModelProto, Pixels, Tensor]:
    """Traces the prior and SAM3D for any size, and joins them into a graph for aligned crops."""
    network = load_weights(model.file, FaceSuperResolver, FaceSuperResolverConfig)
    prior, sam3d = _PriorAtAnySize(network.prior).eval(), SAM3DOnPixels(network.sam3d).eval()
    side = FACE_SIZE // network.config.sam3d.scale
    crops = torch.from_numpy(_test_images((side, side, 3)))
    coefficients, render = prior(crops, side)

    inputs = dict(zip(PRIOR_INPUTS, (crops[:2], torch.tensor(side)), strict=True))
    first = _trace(prior, inputs, [_BATCH, {}], PRIOR_OUTPUTS)
    # An oblong, or the trace would take height and width to be equal.
    examples = crops[:2, 1:].contiguous(), coefficients[:2], render[:2, 1:].contiguous()
    any_size = _BATCH | {1: "height", 2: "width"}
    inputs = dict(zip(SAM3D_INPUTS, examples, strict=True))
    second = _trace(sam3d, inputs, [any_size, _BATCH, any_size], [SAM3D_OUTPUT])
    return _join(first, second, side), crops.numpy(), sam3d(crops, coefficients, render)


def _trace(
    network: nn.Module,
    inputs: Mapping[str, Tensor],
    free_axes: Sequence[Mapping[int, str]],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=tuple(dict(axes) for axes in free_axes),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    return program.model_proto


def _join(prior: onnx.ModelProto, sam3d: onnx.ModelProto, side: int) -> onnx.ModelProto:
    """One graph from `INPUT` to `OUTPUT`, in which both parts' ends keep their names and shapes."""
    first, second = (
        onnx.compose.add_prefix_graph(part.graph, prefix, rename_inputs=False, rename_outputs=False)
        for part, prefix in ((prior, "prior/"), (sam3d, "sam3d/"))
    )
    (aligned, size), image = PRIOR_INPUTS, SAM3D_INPUTS[0]
    nodes = [
        helper.make_node("Identity", [INPUT], [aligned]),
        helper.make_node("Constant", [], [size], value_int=side),
        *first.node,
        helper.make_node("Identity", [INPUT], [image]),
        *second.node,
        helper.make_node("Identity", [SAM3D_OUTPUT], [OUTPUT]),
    ]
    crops, restored = (
        helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, ["batch", n, n, 3])
        for name, n in ((INPUT, side), (OUTPUT, FACE_SIZE))
    )
    graph = helper.make_graph(
        nodes,
        "sam3d",
        [crops],
        [restored],
        [*first.initializer, *second.initializer],
        value_info=[*first.input, *second.input, *second.output],
    )
    return helper.make_model(graph, ir_version=prior.ir_version, opset_imports=prior.opset_import)


def _test_images(shape: tuple[int, ...]) -> Pixels:
    """Returns three images, because the graph is traced with two and must take any number."""
    coarse = np.random.default_rng(0).integers(256, size=(3, 8, 8, *shape[2:]), dtype=np.uint8)
    return np.stack([cv2.resize(image, shape[:2]) for image in coarse], dtype=np.uint8)
