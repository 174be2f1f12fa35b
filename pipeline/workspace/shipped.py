"""The files and recipes that come with the installed package."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.core import paths
from pipeline.workspace.params_file import read_profile

# `__file__` won't do: under `python -m` it leads through a workspace's link.
INSTALLED = Path(str(files("biorestore_cli"))).resolve().parent


def template(name: str) -> str:
    """Reads a template from the wheel (see pyproject.toml), or else from the checkout's root."""
    packaged = INSTALLED / "pipeline" / "templates" / f"{name}.in"
    return (packaged if packaged.exists() else INSTALLED / name).read_text()


def shipped_recipe(profile: str) -> dict[str, Any]:
    """Returns the parameters that a new workspace with this profile has."""
    values, changes = YAML(typ="safe").load(template(paths.PARAMS.name)), read_profile(profile)
    return {section: keys | dict(changes.get(section, {})) for section, keys in values.items()}
