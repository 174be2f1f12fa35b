"""The commands that measure: the papers' tables, and this machine's speed."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from biorestore_cli.workspace import Profile

app = typer.Typer()


class Study(StrEnum):
    gformer_ablation = "gformer-ablation"
    iris_baselines = "iris-baselines"
    sam3d_ablation = "sam3d-ablation"
    face_real_world = "face-real-world"


@app.command()
def study(
    name: Study,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", "-S", metavar="KEY=VALUE", help="For every row: iris_train.steps=900."
        ),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="ROW", help="Leave one out, such as other-seed.")
    ] = None,
    faces: Annotated[
        Path | None, typer.Option(help="For face-real-world: WIDER FACE, or any photographs.")
    ] = None,
) -> None:
    """Rebuild one of the papers' tables, a DVC experiment a row. Repeat it to resume."""
    from pipeline.tools.study import run

    folder = run.study(name, settings or [], skip or [], faces)
    print((folder / "summary.txt").read_text(encoding="utf-8").rstrip())


class Work(StrEnum):
    gformer_inference = "gformer_inference"
    gformer_step = "gformer_step"
    stylegan2_step = "stylegan2_step"
    sam3d_step = "sam3d_step"
    render_priors = "render_priors"
    locate_irises = "locate_irises"


@app.command()
def bench(
    works: Annotated[
        list[Work] | None, typer.Argument(help="What to measure.", show_default="all")
    ] = None,
    profile: Annotated[Profile, typer.Option(help="Whose networks.")] = Profile.paper,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure this machine's speed, beside the networks run as their authors' code runs them."""
    from pipeline.tools.bench import run
    from pipeline.workspace.initialization import shipped_recipe

    found = run.bench(shipped_recipe(profile), works or ())
    print(json.dumps(found, indent=2) if as_json else "\n".join(run.as_table(found)))
