"""An evaluation's results on disk: its headline, every metric, intervals and resamples."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.metrics.bootstrap import Estimate

DRAWS, SUMMARY, HEADLINE = "draws.npz", "summary.txt", "headline"
# DVC's tables give each a column, and must fit 80 characters. No two branches may share a name,
# or `dvc exp show` heads it with its file's path.
HEADLINE_METRICS = {"iris": ("tar", "tar_gain", "audit_fails"), "face": ("psnr_gain",)}
Results = Mapping[str, "Estimate | float | Results"]


def write_results(folder: Path, results: Results) -> dict[str, float]:
    """Writes the three files, and returns the values under flat keys such as `restored/eer`."""
    folder.mkdir(parents=True, exist_ok=True)

    def values(tree: Results) -> dict[str, object]:
        return {k: values(v) if isinstance(v, Mapping) else _rounded(v) for k, v in tree.items()}

    leaves = dict(_leaves(results))
    estimates = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Estimate)}
    intervals = {name: [round(x, 6) for x in leaf.interval] for name, leaf in estimates.items()}
    draws: dict[str, Any] = {name: leaf.draws for name, leaf in estimates.items()}
    np.savez(folder / DRAWS, **draws)
    for name, contents in (("metrics.json", values(results)), ("intervals.json", intervals)):
        (folder / name).write_text(json.dumps(contents, indent=2) + "\n")
    return {name: _rounded(leaf) for name, leaf in leaves.items()}


def write_headline(folder: Path, values: Mapping[str, float]) -> dict[str, float]:
    """Writes the file that DVC shows, and returns the values under keys such as `headline/tar`."""
    rounded = {name: round(values[name], 4) for name in HEADLINE_METRICS[folder.name]}
    (folder / f"{HEADLINE}.json").write_text(json.dumps(rounded, indent=2) + "\n")
    return {f"{HEADLINE}/{name}": value for name, value in rounded.items()}


def read_estimates(folder: Path) -> dict[str, Estimate]:
    """Two evaluations of the same people share their resamples, so their estimates pair."""
    with np.load(folder / DRAWS) as draws:
        return {name: Estimate(values) for name, values in draws.items()}


def _leaves(tree: Results, prefix: str = "") -> Iterator[tuple[str, Estimate | float]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _rounded(leaf: Estimate | float) -> float:
    return round(leaf.value if isinstance(leaf, Estimate) else leaf, 6)
