"""An engineer's commands: `restore`, `match`, `export` and `serve`."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from biorestore_cli.workspace import Branch, BranchArgument
from pipeline.core.errors import UserError

PANEL = "For the engineer: use a model on your own images"
_MODEL_HELP = "A weights file, an ONNX file, or a version such as models:/gformer@champion."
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
    typer.Option(help=_MODEL_HELP, show_default="the champion, else the workspace's own"),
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
PageOption = Annotated[
    bool, typer.Option("--page", help="Also write a page that shows the images before and after.")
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
    page: PageOption = False,
) -> None:
    """Find the iris in each near-infrared frame, restore it, and blend it back in."""
    if crops and keep_size:
        raise UserError("--crops and --keep-size ask for different outputs: give one.")
    _restore("iris", source, destination, model, None, page, crop=crops, keep_size=keep_size)


@restore.command()
def face(
    source: Source,
    destination: Destination,
    model: ModelOption = None,
    scale: ScaleOption = None,
    aligned: AlignedOption = False,
    page: PageOption = False,
) -> None:
    """Enlarge each face crop or photograph, and restore the small faces in it."""
    _restore("face", source, destination, model, scale, page, aligned=aligned)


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
    model: Annotated[
        str | None,
        typer.Option(
            help="A weights file, or a version such as models:/gformer@champion.",
            show_default="the champion, else the workspace's own",
        ),
    ] = None,
    scale: ScaleOption = None,
) -> None:
    """Export a model as ONNX, for `biorestore.load` in Python and for other runtimes."""
    if file.suffix.lower() != ".onnx":
        raise UserError(f"{file} is where the model would be written: give a name ending in .onnx.")
    if scale and branch == Branch.iris:
        raise UserError("--scale chooses between the face models: leave it out.")
    import onnx

    from biorestore import atomic
    from pipeline.tools.model_resolution import resolve_model
    from pipeline.tracking.export_cache import crop_shapes, exported

    with resolve_model(branch, model, int(scale) if scale else None) as model_file:
        data = exported(model_file)
    try:
        atomic.write(file, data)
    except OSError as error:
        raise UserError(f"Can't write {file} ({error.strerror}): name another.") from None
    shapes = crop_shapes(onnx.load_model_from_string(data))
    ends = (f"`{name}` (batch, {', '.join(map(str, shape))})" for name, shape in shapes.items())
    print(f"Wrote {file}: {' to '.join(ends)}, both uint8.")
    print(f"In Python, biorestore.load({str(file)!r}).restore(image) takes whole images.")
    print("Other runtimes take crops and refuse nothing. Never enrol a restored image.")


@app.command(rich_help_panel=PANEL)
def serve(
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            help=f"{_MODEL_HELP} Repeat it to serve both irises and faces.",
            show_default="the champions, else the workspace's own",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to serve on.")] = 8000,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, set BIORESTORE_TOKEN.")
    ] = "127.0.0.1",
) -> None:
    """Restore images over HTTP, and switch to each new champion without a restart."""
    from pipeline.tools.serve import run

    run.serve(models or [], host, port)


def _restore(
    branch: str,
    source: Path,
    destination: Path,
    model: str | None,
    scale: Scale | None,
    page: bool,
    **options: bool,
) -> None:
    from biorestore.face.detection import detector_file
    from biorestore.result import Status
    from pipeline.core.signals import exiting_on_signals
    from pipeline.tools.model_source import open_model
    from pipeline.tools.restore.folder import RestoreJob
    from pipeline.tools.restore.page import clear_page, write_page

    job = RestoreJob.checked(source, destination)
    with exiting_on_signals(), open_model(branch, model, int(scale) if scale else None) as opened:
        if branch == "face" and not options["aligned"]:
            detector_file()  # If the download fails, no earlier output has been touched.
        clear_page(destination, for_another=page)
        summary = job.run(opened, **options)
    if not source.is_dir():
        (row,) = summary.first_rows
        print(f"Status: {row['status']}" + (f"\nReason: {row['reason']}" if row["reason"] else ""))
    if summary.skipped:
        print(f"Skipped {summary.skipped} that an earlier run had finished. They are counted too.")
    if page:
        cropped = options.get("crop", False)
        file = write_page(source, destination, summary.first_rows, job.images, cropped)
        print(f"Before and after: {file}")
    counts = ", ".join(f"{summary.counts[status]} {status}" for status in Status)
    print(f"{counts}. {job.results} has each image's status and reason.")
    if summary.counts[Status.ERROR]:
        raise typer.Exit(1)
