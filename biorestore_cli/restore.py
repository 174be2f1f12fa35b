"""An engineer's commands: `restore`, `match` and `export`."""

import json
from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from biorestore_cli.workspace import Branch
from pipeline.core.errors import UserError

if TYPE_CHECKING:
    from biorestore.result import Status

app = typer.Typer()
restore = typer.Typer(help="Restore your own images.", no_args_is_help=True)
app.add_typer(restore, name="restore")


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


@restore.command()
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
    from biorestore.iris.restoration import COLUMNS
    from pipeline.iris.inference import load_iris_restorer
    from pipeline.tools.model_resolution import resolve_model
    from pipeline.tools.restore.folder import RestoreJob

    job = RestoreJob.checked(source, destination)
    with resolve_model("iris", model) as chosen:
        restorer = load_iris_restorer(
            chosen, "crop" if crops else "same size" if keep_size else "frame"
        )
        _print_summary(job.run(restorer, chosen, COLUMNS), job.results)


@restore.command()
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
    from biorestore.face.restoration import COLUMNS
    from pipeline.face.datasets.aligning import detector_file
    from pipeline.face.inference import load_face_restorer
    from pipeline.tools.model_resolution import resolve_model
    from pipeline.tools.restore.folder import RestoreJob

    job = RestoreJob.checked(source, destination)
    with resolve_model("face", model, int(scale) if scale else None) as chosen:
        restorer = load_face_restorer(chosen, None if aligned else detector_file())
        _print_summary(job.run(restorer, chosen, COLUMNS), job.results)


@app.command()
def match(
    first: Annotated[Path, typer.Argument(metavar="A")],
    second: Annotated[Path, typer.Argument(metavar="B")],
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.5,
            help="The largest distance that matches.",
            show_default="the workspace's own for one false accept in 1,000, else IIT Delhi's",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say whether two near-infrared images show the same iris."""
    from pipeline.tools.match import match_files

    found = match_files(first, second, threshold)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
        return
    print(f"distance:  {found.distance}")
    print(f"threshold: {found.threshold} ({found.threshold_source})")
    print(f"match:     {'yes' if found.match else 'no'}")
    for name in found.restored:
        print(f"{name} holds synthesised detail: never enrol it.")


@app.command()
def export(
    branch: Branch,
    file: Annotated[Path, typer.Argument(metavar="OUT.onnx")],
    model: ModelOption = None,
    scale: ScaleOption = None,
) -> None:
    """Write a model as ONNX, for other runtimes. It takes crops and refuses nothing."""
    if file.suffix.lower() != ".onnx":
        raise UserError(f"{file} is where the model would be written: give a name ending in .onnx.")
    if scale and branch == Branch.iris:
        raise UserError("--scale chooses between the face models: leave it out.")
    from pipeline.tools.model_resolution import resolve_model
    from pipeline.tracking import onnx_export

    with resolve_model(branch, model, int(scale) if scale else None) as chosen:
        exported = onnx_export.export_onnx(chosen)
    exported.save(file)
    takes, gives = (
        ", ".join(map(str, ("batch", *shape)))
        for shape in (exported.input_shape, exported.output_shape)
    )
    given, result = onnx_export.INPUT, onnx_export.OUTPUT
    print(f"Wrote {file}: `{given}` ({takes}) to `{result}` ({gives}), both uint8.")
    print(onnx_export.NOTICE)


def _print_summary(tally: "Counter[Status]", results: Path) -> None:
    from biorestore.result import Status

    counts = ", ".join(f"{tally[status]} {status}" for status in Status)
    print(f"{counts}. {results} has each image's status and reason.")
    if tally[Status.ERROR]:
        raise typer.Exit(1)
