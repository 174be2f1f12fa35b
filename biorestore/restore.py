"""`biorestore restore iris|face`."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.errors import UserError

if TYPE_CHECKING:
    from pipeline.restoring.outcome import Status

app = typer.Typer(help="Restore your own images.", no_args_is_help=True)


class Scale(StrEnum):
    x4 = "4"
    x8 = "8"


Source = Annotated[Path, typer.Argument(metavar="IN", help="An image, or a folder of them.")]
Destination = Annotated[
    Path, typer.Argument(metavar="OUT", help="The folder for the outputs and results.csv.")
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        help="A weights file, or a registered version such as models:/gformer@champion.",
        show_default="the champion, else the workspace's own",
    ),
]
ScaleOption = Annotated[
    Scale | None,
    typer.Option(help="Which face model: 8 suits faces of 16 px.", show_default="4, or --model's"),
]


@app.command()
def iris(
    source: Source,
    destination: Destination,
    model: ModelOption = None,
    crops: Annotated[bool, typer.Option("--crops", help="Write the iris's crop alone.")] = False,
    keep_size: Annotated[
        bool, typer.Option("--keep-size", help="Don't enlarge a frame whose iris is small.")
    ] = False,
) -> None:
    """Find the iris in each near-infrared frame, restore it, and blend it back in."""
    if crops and keep_size:
        raise UserError("--crops and --keep-size ask for different outputs: give one.")
    from pipeline.choice import chosen_model
    from pipeline.iris.restore import COLUMNS, IrisRestorer
    from pipeline.restoring.folder import Job

    job = Job.checked(source, destination)
    with chosen_model("iris", model) as chosen:
        restorer = IrisRestorer(chosen, "crop" if crops else "same size" if keep_size else "frame")
        _conclude(job.run(restorer, chosen, COLUMNS), job.results)


@app.command()
def face(
    source: Source,
    destination: Destination,
    model: ModelOption = None,
    scale: ScaleOption = None,
    aligned: Annotated[
        bool, typer.Option("--aligned", help="Each image is one upright face: detect nothing.")
    ] = False,
) -> None:
    """Enlarge each face crop or photograph, and restore the small faces in it."""
    from pipeline.choice import chosen_model
    from pipeline.face.detect import detector_file
    from pipeline.face.restore import COLUMNS, FaceRestorer
    from pipeline.restoring.folder import Job

    job = Job.checked(source, destination)
    with chosen_model("face", model, int(scale) if scale else None) as chosen:
        restorer = FaceRestorer(chosen, None if aligned else detector_file())
        _conclude(job.run(restorer, chosen, COLUMNS), job.results)


def _conclude(tally: "Counter[Status]", results: Path) -> None:
    from pipeline.restoring.outcome import Status

    counts = ", ".join(f"{tally[status]} {status}" for status in Status)
    print(f"{counts}. {results} has each image's status and reason.")
    if tally[Status.ERROR]:
        raise typer.Exit(1)
