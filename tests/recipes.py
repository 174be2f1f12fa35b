"""The shipped recipes, and a tiny one for running real stages in tests."""

from pathlib import Path

from ruamel.yaml import YAML

from pipeline.core.stage import Stage
from pipeline.workspace.params_file import read_profile

ROOT = Path(__file__).parents[1]
# In a checkout that has been used, params.yaml may name other data.
SAMPLE_DATA = {
    "iris_crop": {"source": "data/sample/iris", "val_fraction": 0.15, "test_fraction": 0.25},
    "face_align": {"source": "data/sample/face"},
}
TINY = {
    "sample_iris": {"people": 12, "captures": 2},
    "iris_crop": {"size": 128, "val_fraction": 0.25},
    "iris_prior": {"steps": 3, "widths": [8, 8, 8], "latent_size": 8, "kid_images": 0},
    "iris_train": {"steps": 3, "widths": [8, 8, 8], "deconvolution": 0},
    "iris_adapt": {"steps": 2},
    "iris_evaluate": {"frames": 2, "lpips_images": 0, "resamples": 40},
    "sample_face": {"people": 20, "captures": 1},
    "face_regressor": {"steps": 3, "batch_size": 4},
    "face_train": {"steps": 3, "batch_size": 2, "width": 16, "features": 0},
    "face_evaluate": {"faces": 2, "lpips_images": 0, "resamples": 40},
}


def recipe(*layers):
    """params.yaml under the demo profile, then each layer: a profile's name, or sections."""
    values = YAML(typ="safe").load(ROOT / "params.yaml")
    for layer in ("demo", SAMPLE_DATA, *layers):
        for section, keys in (read_profile(layer) if isinstance(layer, str) else layer).items():
            values[section].update(keys)
    return values


def tiny_stage(name, fingerprint="first", *layers, **sections):
    return Stage(name, recipe(TINY, *layers, sections), fingerprint)
