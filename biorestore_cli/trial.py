"""`trial`: whether a model would help on an engineer's own labelled images."""

import json
from pathlib import Path
from typing import Annotated

import typer

from biorestore_cli.restore import PANEL, ModelOption

app = typer.Typer()
trial = typer.Typer(
    help="Measure whether restoring would help on your own images.", no_args_is_help=True
)
app.add_typer(trial, name="trial", rich_help_panel=PANEL)


@trial.command()
def iris(
    gallery: Annotated[
        Path, typer.Argument(metavar="GALLERY", help="A folder or zip of enrolled images.")
    ],
    probes: Annotated[
        Path, typer.Argument(metavar="PROBES", help="A folder or zip of captures to match.")
    ],
    destination: Annotated[
        Path, typer.Argument(metavar="OUT", help="The folder for index.html and probes.csv.")
    ],
    model: ModelOption = None,
    matcher: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="Your matcher: it reads pairs of files, and prints a score for each pair.",
            show_default="the iris code",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            help="The worst score that matches, on the matcher's own scale.",
            show_default="set on the gallery, for one false accept in 1,000",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Match probes against a gallery before and after restoring them, and count the errors.

    Arrange both as person/L|R/file, or add a CSV with the columns file, person and eye.
    """
    from pipeline.tools.model_resolution import resolve_model
    from pipeline.tools.trial.matchers import choose_matcher
    from pipeline.tools.trial.report import as_dict, as_text, check_destination, write_report
    from pipeline.tools.trial.run import TrialJob
    from pipeline.tools.trial.templates import ModelRestorer

    check_destination(destination, gallery, probes)
    job = TrialJob.checked(gallery, probes, choose_matcher(matcher, threshold))
    with (
        resolve_model("iris", model) as model_file,
        job.run(ModelRestorer.checked(model_file)) as result,
    ):
        write_report(result, model_file, destination)
        if as_json:
            print(json.dumps(as_dict(result, model_file, destination), indent=2))
        else:
            print(as_text(result, destination))
