"""Restores iris frames and face photographs, without PyTorch or the rest of this project.

    import biorestore

    result = biorestore.load("iris.onnx").restore("probe.png")

Each name is imported when it is first used, because the pipeline shares this package's modules, and
most of its commands need none of the numerical libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from biorestore.circles import Circle as Circle
    from biorestore.circles import Iris as Iris
    from biorestore.errors import UserError as UserError
    from biorestore.images.pixels import Box as Box
    from biorestore.matching import Match as Match
    from biorestore.matching import match as match
    from biorestore.model import Model as Model
    from biorestore.onnx_model import load as load
    from biorestore.result import Result as Result
    from biorestore.result import Status as Status
else:
    _MODULES = {
        "UserError": "errors",
        "Box": "images.pixels",
        "Circle": "circles",
        "Iris": "circles",
        "Match": "matching",
        "match": "matching",
        "Model": "model",
        "load": "onnx_model",
        "Result": "result",
        "Status": "result",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'biorestore' has no attribute {name!r}")
        return getattr(import_module(f"biorestore.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
