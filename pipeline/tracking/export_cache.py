"""Keeps the latest ONNX exports, since making one takes half a minute and needs PyTorch."""

import os
from contextlib import suppress
from importlib.metadata import version
from typing import TYPE_CHECKING

from filelock import FileLock

from biorestore import atomic
from biorestore.downloads import cache_folder
from pipeline.core.code_hash import code_hash
from pipeline.core.progress import log
from pipeline.training.model_file import ModelFile

if TYPE_CHECKING:
    import onnx

_KEPT = 9
_EXPORTED_CODE = (
    "biorestore/onnx_model.py",
    "models",
    "pipeline/iris/networks.py",
    "pipeline/face/inference.py",
    "pipeline/tracking/onnx_export.py",
    "pipeline/training/model_file.py",
    "pipeline/training/tensors.py",
)


def exported(model: ModelFile, announce: bool = False) -> bytes:
    """The model's ONNX file. A cache that can't be written only costs time."""
    folder = cache_folder() / "exports"
    file = folder / f"{model.sha256}-{version('biorestore')}-{code_hash(*_EXPORTED_CODE)[:16]}.onnx"
    with suppress(OSError):
        return file.read_bytes()
    if announce:
        log(f"Converting {model.name} to ONNX, which is needed only once.")
    from pipeline.tracking.onnx_export import export_onnx

    data: bytes = export_onnx(model).SerializeToString()
    with suppress(OSError), FileLock(folder / "lock"):
        folder.chmod(0o700)  # A model is as private as the images that it learnt from.
        atomic.write(file, data)
        for old in sorted(folder.glob("*.onnx"), key=os.path.getmtime)[:-_KEPT]:
            old.unlink()
    return data


def crop_shapes(model: "onnx.ModelProto") -> dict[str, tuple[int, ...]]:
    """The shapes of the input and the output, by name and without the batch dimension."""
    return {
        end.name: tuple(axis.dim_value for axis in end.type.tensor_type.shape.dim[1:])
        for end in (*model.graph.input, *model.graph.output)
    }
