"""Runs a file from `biorestore export` with ONNX Runtime.

The file's graph takes crops. For faces, it is two graphs joined end to end, and each works at any
size: one renders the prior, and the other is SAM3D. Photographs need them cut apart again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from biorestore.errors import UserError, check_format_version
from biorestore.face.restoration import Coefficients
from biorestore.images.pixels import Pixels
from biorestore.iris.quality import QualityLimits
from biorestore.iris.restoration import IrisRestorer
from biorestore.model import Model
from biorestore.model_info import ModelInfo

FORMAT_VERSION = 2  # Version 1 has no `format`, and its face graph can't be cut apart.
INPUT, OUTPUT = "crops", "restored"
PRIOR_INPUTS, PRIOR_OUTPUTS = ("aligned", "size"), ("coefficients", "render")
SAM3D_INPUTS, SAM3D_OUTPUT = ("image", *PRIOR_OUTPUTS), "enlarged"
_LOADING_ERRORS = (
    failures.Fail,
    failures.InvalidArgument,
    failures.InvalidGraph,
    failures.InvalidProtobuf,
    failures.NotImplemented,
)
onnxruntime.disable_telemetry_events()


def load(
    path: str | PathLike[str], *, threads: int = 1, detector: str | PathLike[str] | None = None
) -> Model:
    """Loads an iris or face model that `biorestore export` wrote.

    The network uses `threads` cores for each image. `detector` is YuNet's ONNX file, which is
    otherwise downloaded when the first photograph is searched for faces.
    """
    if detector and not Path(detector).is_file():
        raise UserError(f"There is no {detector}: give YuNet's ONNX file, or no detector.")
    data = Path(path).read_bytes()
    try:
        session = open_session(data, threads)
    except _LOADING_ERRORS:
        raise _not_an_export(Path(path)) from None
    metadata = session.get_modelmeta().custom_metadata_map
    if (info := _describe(Path(path), metadata)).scale:
        return Model(
            info, _FaceNetwork(data, info.scale, threads), Path(detector) if detector else None
        )

    def network(crops: Sequence[Pixels]) -> list[Pixels]:
        return list(session.run([OUTPUT], {INPUT: np.array(crops)})[0])

    limits = QualityLimits(**{f.name: float(metadata[f.name]) for f in fields(QualityLimits)})
    size, black_outside = session.get_inputs()[0].shape[-1], metadata.get("black_outside") == "true"
    return Model(info, IrisRestorer(network, size, limits, black_outside=black_outside))


def _describe(path: Path, metadata: Mapping[str, str]) -> ModelInfo:
    """What an exported file's metadata says, or the reason why `load` can't use the file."""
    if "model_sha256" not in metadata:
        raise _not_an_export(path)
    check_format_version(path, int(metadata.get("format", 1)), FORMAT_VERSION)
    if "window_radii" not in metadata and "scale" not in metadata:
        raise UserError(
            f"{path} can restore only crops: export its weights again, or for irises, those of "
            "iris_adapt."
        )
    on_sample_data = "This model was trained on biorestore's drawn sample data."
    return ModelInfo(
        "face" if "scale" in metadata else "iris",
        path.name,
        metadata["model_sha256"],
        metadata.get("warning", on_sample_data if metadata["sample_data"] == "true" else ""),
        int(metadata["scale"]) if "scale" in metadata else None,
        float(metadata["threshold"]) if "threshold" in metadata else None,
    )


def open_session(graph: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Its failures are raised too.
    # It would keep a plan for every size of face, and its idle threads would keep cores busy.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class _FaceNetwork:
    """Implements `FaceNetwork`."""

    def __init__(self, data: bytes, scale: int, threads: int) -> None:
        import onnx.utils  # Irises don't wait for it.

        graph, self.scale = onnx.utils.Extractor(onnx.load_model_from_string(data)), scale
        self.prior, self.sam3d = (
            open_session(graph.extract_model([*inputs], [*outputs]).SerializeToString(), threads)
            for inputs, outputs in ((PRIOR_INPUTS, PRIOR_OUTPUTS), (SAM3D_INPUTS, [SAM3D_OUTPUT]))
        )

    def render_prior(self, aligned: Pixels, size: int) -> tuple[Coefficients, Pixels]:
        inputs = dict(zip(PRIOR_INPUTS, (aligned[None], np.array(size, np.int64)), strict=True))
        (coefficients,), (render,) = self.prior.run(None, inputs)
        return coefficients, render

    def super_resolve(self, image: Pixels, coefficients: Coefficients, render: Pixels) -> Pixels:
        batches = (np.ascontiguousarray(part[None]) for part in (image, coefficients, render))
        return self.sam3d.run(None, dict(zip(SAM3D_INPUTS, batches, strict=True)))[0][0]


def _not_an_export(path: Path) -> UserError:
    return UserError(
        f"{path} isn't a whole model from `biorestore export`: copy it again, or make one with "
        "`biorestore export iris iris.onnx --model WEIGHTS`."
    )
