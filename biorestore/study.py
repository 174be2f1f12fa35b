"""The command that rebuilds the papers' tables."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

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
    from pipeline.study import run

    folder = run.study(name, settings or [], skip or [], faces)
    print((folder / "summary.txt").read_text(encoding="utf-8").rstrip())
