from pathlib import Path

import onnx
import pytest

from pipeline.tracking import export_cache, onnx_export
from tests.stand_ins import iris_model


@pytest.fixture
def exports(monkeypatch):
    """The hashes of the models that were really exported."""
    hashes = []

    def export(model):
        hashes.append(model.sha256)
        return onnx.ModelProto(doc_string=model.sha256)

    monkeypatch.setattr(onnx_export, "export_onnx", export)
    monkeypatch.setattr(export_cache, "cache_folder", lambda: Path("cache"))
    return hashes


def test_a_model_is_exported_again_only_if_its_weights_or_the_code_differ(exports, monkeypatch):
    first, second = iris_model("a"), iris_model("b", seed=1)
    for model in (first, second, first, iris_model("renamed")):
        assert model.sha256.encode() in export_cache.exported(model)
    assert exports == [first.sha256, second.sha256]
    Path("edited.py").write_text("edited = True")
    monkeypatch.setattr(export_cache, "_EXPORTED_CODE", [Path("edited.py").resolve()])
    export_cache.exported(first)
    assert len(exports) == 3


def test_the_cache_is_bounded_and_optional(exports, monkeypatch):
    monkeypatch.setattr(export_cache, "_KEPT", 2)
    for seed in range(3):
        export_cache.exported(iris_model(seed=seed))
    assert len(list(Path("cache/exports").glob("*.onnx"))) == 2
    monkeypatch.setattr(export_cache, "cache_folder", lambda: Path("iris.safetensors"))
    assert export_cache.exported(iris_model())
