"""An engineer's commands: `restore`, `match` and `export`."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from biorestore_cli.workspace import Branch, BranchArgument
from pipeline.core.errors import UserError

if TYPE_CHECKING:
    from pipeline.tools.restore.folder import RestoreJob, RestoreSummary

PANEL = "For the engineer: use a model on your own images"
app = typer.Typer()
restore = typer.Typer(help="Restore the irises or faces in your own images.", no_args_is_help=True)
app.add_typer(restore, name="restore", rich_help_panel=PANEL)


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
    typer.Option(
        help="The face model's scale. 8 suits faces of 16 px.", show_default="4, or --model's"
    ),
]
AlignedOption = Annotated[
    bool,
    typer.Option("--aligned", help="Take each image as one upright face, and skip detection."),
]


@restore.command()
def iris(
    source: Source,
    destination: Destination,
    model: ModelOption = None,
    crops: Annotated[
        bool, typer.Option("--crops", help="Write only the crop of each iris.")
    ] = False,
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
    with resolve_model("iris", model) as model_file:
        restorer = load_iris_restorer(
            model_file, "crop" if crops else "same size" if keep_size else "frame"
        )
        _print_summary(job, job.run(restorer, model_file, COLUMNS))


@restore.command()
def face(
    source: Source,
    destination: Destination,
    model: ModelOption = None,
    scale: ScaleOption = None,
    aligned: AlignedOption = False,
) -> None:
    """Enlarge each face crop or photograph, and restore the small faces in it."""
    from biorestore.face.restoration import COLUMNS
    from pipeline.face.datasets.aligning import detector_file
    from pipeline.face.inference import load_face_restorer
    from pipeline.tools.model_resolution import resolve_model
    from pipeline.tools.restore.folder import RestoreJob

    job = RestoreJob.checked(source, destination)
    with resolve_model("face", model, int(scale) if scale else None) as model_file:
        restorer = load_face_restorer(model_file, None if aligned else detector_file())
        _print_summary(job, job.run(restorer, model_file, COLUMNS))


@app.command(rich_help_panel=PANEL)
def match(
    first: Annotated[Path, typer.Argument(metavar="A", help="An image of an eye.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The image to compare it with.")],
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

    result = match_files(first, second, threshold)
    if as_json:
        print(json.dumps(asdict(result), indent=2))
        return
    print(f"distance:  {result.distance}")
    print(f"threshold: {result.threshold} ({result.threshold_source})")
    print(f"match:     {'yes' if result.match else 'no'}")
    for name in result.restored:
        print(f"{name} holds synthesised detail: never enrol it.")


@app.command(rich_help_panel=PANEL)
def export(
    branch: BranchArgument,
    file: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    model: ModelOption = None,
    scale: ScaleOption = None,
) -> None:
    """Export a model as ONNX, for use in other runtimes.

    The exported model takes crops, and refuses no image.
    """
    if file.suffix.lower() != ".onnx":
        raise UserError(f"{file} is where the model would be written: give a name ending in .onnx.")
    if scale and branch == Branch.iris:
        raise UserError("--scale chooses between the face models: leave it out.")
    from pipeline.tools.model_resolution import resolve_model
    from pipeline.tracking import onnx_export

    with resolve_model(branch, model, int(scale) if scale else None) as model_file:
        exported = onnx_export.export_onnx(model_file)
    exported.save(file)
    input_shape, output_shape = (
        ", ".join(map(str, ("batch", *shape)))
        for shape in (exported.input_shape, exported.output_shape)
    )
    print(
        f"Wrote {file}: `{onnx_export.INPUT}` ({input_shape}) to "
        f"`{onnx_export.OUTPUT}` ({output_shape}), both uint8."
    )
    print(onnx_export.NOTICE)


def _print_summary(job: "RestoreJob", summary: "RestoreSummary") -> None:
    from biorestore.result import Status

    if summary.last and not job.source.is_dir():
        print(f"Status: {summary.last.status}")
        if summary.last.reason:
            print(f"Reason: {summary.last.reason}")
    counts = ", ".join(f"{summary.counts[status]} {status}" for status in Status)
    print(f"{counts}. {job.results} has each image's status and reason.")
    if summary.counts[Status.ERROR]:
        raise typer.Exit(1)
