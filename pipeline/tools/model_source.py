"""The model that a command restores with, in a form that each worker process can load.

A CPU runs the ONNX export, so the commands give the very pixels that `biorestore.load` gives. A GPU
runs the weights in PyTorch.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from joblib import cpu_count

from biorestore import onnx_model
from biorestore.model import Model
from biorestore.model_info import ModelInfo
from pipeline.core.code_hash import code_hash
from pipeline.core.errors import UserError
from pipeline.core.hardware import has_gpu
from pipeline.tools.model_resolution import check_fits, report_on_export, resolve_model
from pipeline.tracking.export_cache import exported
from pipeline.training.model_file import ModelFile

_MAX_GPU_PROCESSES = 4  # Each holds its own CUDA context and copy of the network.
_PROCESS_BYTES, _BYTES_PER_FILE_BYTE = 400 * 2**20, 4


@dataclass(frozen=True)
class ModelSource:
    """`file` is a private copy, so a training that replaces the original changes nothing."""

    file: Path
    info: ModelInfo

    @property
    def max_processes(self) -> int:
        """One for each core, as far as memory allows."""
        each = _PROCESS_BYTES + _BYTES_PER_FILE_BYTE * self.file.stat().st_size
        most = min(cpu_count(), max(1, psutil.virtual_memory().available // each))
        return int(most if self.file.suffix == ".onnx" else min(most, _MAX_GPU_PROCESSES))

    @property
    def runtime(self) -> str:
        """All that decides the pixels, besides the model and the options."""
        if self.file.suffix == ".onnx":
            return f"onnx {code_hash('biorestore')}"
        precision = os.environ.get("BIORESTORE_PRECISION", "auto")
        return f"torch {precision} {code_hash('biorestore', 'models')}"

    def load(self) -> Model:
        """Each process loads it only once."""
        return _load(self)


@contextmanager
def open_model(
    branch: str | None, named: str | None, scale: int | None = None
) -> Iterator[ModelSource]:
    """Like `resolve_model`, but an exported file may be named too."""
    with TemporaryDirectory(prefix="biorestore-model-") as folder:
        copy = Path(folder, "model.onnx")
        if named and named.lower().endswith(".onnx") and Path(named).is_file():
            info = onnx_model.load(named).info
            check_fits(info, branch, scale)
            report_on_export(named, info)
            shutil.copyfile(named, copy)
        else:
            with resolve_model(branch, named, scale) as model:
                model.require_limits()
                if has_gpu():
                    shutil.copyfile(model.file, copy := copy.with_suffix(".safetensors"))
                else:
                    copy.write_bytes(_as_onnx(model))
                info = model.info
        yield ModelSource(copy, info)


def _as_onnx(model: ModelFile) -> bytes:
    """A registered version has its export with it, which will do unless it takes only crops."""
    if model.fetch_export:
        with suppress(UserError):
            onnx_model.load(file := model.fetch_export())
            return file.read_bytes()
    return exported(model, announce=True)


@lru_cache(maxsize=1)
def _load(source: ModelSource) -> Model:
    if source.file.suffix == ".onnx":
        model = onnx_model.load(source.file)
        model.info = source.info
        return model
    from pipeline.face.inference import load_face_restorer
    from pipeline.iris.inference import load_iris_restorer

    weights = ModelFile(source.file, source.info.name)
    if source.info.branch == "iris":
        return Model(source.info, load_iris_restorer(weights))
    return Model(source.info, load_face_restorer(weights, None).network)
