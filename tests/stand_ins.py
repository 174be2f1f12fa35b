"""Drawn eyes, and untrained models that still change what passes through them."""

import csv
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import torch
from onnx import TensorProto, helper

from biorestore.iris.quality import QualityLimits
from models.face.mesh.head import built_in_head
from models.face.regressor import Regressor, RegressorConfig
from models.face.sam3d import SAM3D, SAM3DConfig
from models.face.super_resolution import FaceSuperResolver, PriorRenderer
from models.iris.gformer import Gformer, GformerConfig
from models.iris.stylegan2 import StyleGAN2Config
from pipeline.core.seeds import rng_for
from pipeline.iris.datasets.synthetic import Eye, capture
from pipeline.iris.evaluation.audit import AuditCheck
from pipeline.metrics.bootstrap import Estimate
from pipeline.tracking.export_cache import exported
from pipeline.training.model_file import ModelFile
from pipeline.training.weights import save_weights

LIMITS = QualityLimits(
    2.3, min_visible=0.3, min_texture=0.05, min_fine_texture=0.15, good_focus=0.9, good_texture=0.5
)


def eye_frame(eye, number=0, **options):
    return capture(Eye.draw(rng_for("eye", eye)), rng_for(eye, number), **options)


def resized(frame, scale):
    return cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def iris_model(path="iris.safetensors", sample_data=False, seed=0, channels=1, deconvolution=0):
    torch.manual_seed(seed)
    prior = StyleGAN2Config([8, 8, 8], 8, 1, channels, patch=16)
    network = Gformer(
        GformerConfig(prior, [8, 8, 8], [1], residual=True, deconvolution=deconvolution)
    )
    torch.nn.init.normal_(network.to_correction.weight, std=0.02)
    save_weights(Path(path), network, sample_data, asdict(LIMITS))
    return ModelFile(Path(path), Path(path).name)


def face_model(path="face.safetensors", scale=4):
    torch.manual_seed(0)
    regressor = Regressor(RegressorConfig("small", 64))
    sam3d = SAM3D(SAM3DConfig(scale, 16, 8, 1, 1, "shuffle", True, mirror_average=True))
    for layer in (regressor.head, sam3d.upsampler[0], sam3d.condition[0]):
        torch.nn.init.normal_(layer.weight, std=5 if layer is sam3d.condition[0] else 0.03)
    enlarger = FaceSuperResolver.from_parts(PriorRenderer(regressor, built_in_head(), 64), sam3d)
    save_weights(Path(path), enlarger, sample_data=False)
    return ModelFile(Path(path), Path(path).name)


def exported_file(model, path):
    Path(path).write_bytes(exported(model))
    return Path(path)


def audit_check(name, **rates):
    """One of the audit's, with each arm's rate known to within a fifth."""
    draws = np.r_[1, np.linspace(0.8, 1.2, 41)]
    return AuditCheck("code", name, {arm: Estimate(rate * draws) for arm, rate in rates.items()})


def abs_difference(one, other):
    return np.abs(np.asarray(one, int) - other)


def results(folder="out"):
    """The rows of results.csv, by input."""
    with Path(folder, "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["input"]: row for row in csv.DictReader(file)}


def face_recognizer(path="recognizer.onnx", top=1):
    """Its embedding is the crop's coarse pattern, less its mean. It takes levels up to `top`."""
    nodes = [
        helper.make_node("Clip", ["crop", "bottom", "top"], ["clipped"]),
        helper.make_node(
            "AveragePool", ["clipped"], ["cells"], kernel_shape=[14, 14], strides=[14, 14]
        ),
        helper.make_node("GlobalAveragePool", ["cells"], ["mean"]),
        helper.make_node("Sub", ["cells", "mean"], ["embedding"]),
    ]
    limits = {"bottom": -1 if top == 1 else 1, "top": top}
    graph = helper.make_graph(
        nodes,
        "recognizer",
        [helper.make_tensor_value_info("crop", TensorProto.FLOAT, [1, 3, 112, 112])],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, [1, 3, 8, 8])],
        [helper.make_tensor(name, TensorProto.FLOAT, [], [x]) for name, x in limits.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    Path(path).write_bytes(model.SerializeToString())
    return Path(path)
