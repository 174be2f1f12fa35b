"""`trial`: whether a model would help on an engineer's own labelled images."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from biorestore_cli.restore import PANEL, AlignedOption, ModelOption, ScaleOption

if TYPE_CHECKING:
    from pipeline.tools.trial.run import TrialJob

app = typer.Typer()
trial = typer.Typer(
    help="Measure whether restoring would help on your own images.", no_args_is_help=True
)
app.add_typer(trial, name="trial", rich_help_panel=PANEL)

Gallery = Annotated[
    Path, typer.Argument(metavar="GALLERY", help="A folder or zip of enrolled images.")
]
Probes = Annotated[
    Path, typer.Argument(metavar="PROBES", help="A folder or zip of captures to match.")
]
Destination = Annotated[
    Path, typer.Argument(metavar="OUT", help="The folder for index.html and probes.csv.")
]
MatcherOption = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND",
        help="Your matcher: it reads pairs of files, and prints a score for each pair.",
    ),
]
ThresholdOption = Annotated[
    float | None,
    typer.Option(
        help="The worst score that matches, on the matcher's own scale.",
        show_default="set on the gallery, for one false accept in 1,000",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@trial.command()
def iris(
    gallery: Gallery,
    probes: Probes,
    destination: Destination,
    model: ModelOption = None,
    matcher: MatcherOption = None,
    threshold: ThresholdOption = None,
    as_json: JsonOption = False,
) -> None:
    """Match irises against a gallery before and after restoring them, and count the errors.

    Arrange both as person/L|R/file, or add a CSV with the columns file, person and eye.

    Without --matcher, the built-in iris code judges.
    """
    from pipeline.tools.trial.matchers import choose_iris_matcher
    from pipeline.tools.trial.modalities import Irises
    from pipeline.tools.trial.report import check_destination
    from pipeline.tools.trial.run import TrialJob

    check_destination(destination, gallery, probes)
    job = TrialJob.checked(Irises(), gallery, probes, choose_iris_matcher(matcher, threshold))
    _run(job, destination, model, None, as_json)


@trial.command()
def face(
    gallery: Gallery,
    probes: Probes,
    destination: Destination,
    recognizer: Annotated[
        Path | None,
        typer.Option(metavar="FILE.onnx", help="A face embedding model, such as SFace or ArcFace."),
    ] = None,
    matcher: MatcherOption = None,
    model: ModelOption = None,
    scale: ScaleOption = None,
    aligned: AlignedOption = False,
    threshold: ThresholdOption = None,
    as_json: JsonOption = False,
) -> None:
    """Match faces against a gallery before and after restoring them, and count the errors.

    Arrange both as person/file, or add a CSV with the columns file and person.

    Give either --recognizer or --matcher.
    """
    from biorestore.face.detection import detector_file
    from pipeline.tools.trial.matchers import choose_face_matcher
    from pipeline.tools.trial.modalities import Faces
    from pipeline.tools.trial.report import check_destination
    from pipeline.tools.trial.run import TrialJob

    check_destination(destination, gallery, probes)
    judge = choose_face_matcher(recognizer, matcher, threshold)
    job = TrialJob.checked(Faces(None if aligned else detector_file()), gallery, probes, judge)
    _run(job, destination, model, int(scale) if scale else None, as_json)


def _run(
    job: "TrialJob", destination: Path, model: str | None, scale: int | None, as_json: bool
) -> None:
    from pipeline.tools.model_source import open_model
    from pipeline.tools.trial.report import as_dict, as_text, write_report

    with (
        open_model(job.modality.name, model, scale) as opened,
        job.run(opened) as result,
    ):
        write_report(result, opened.info, destination)
        if as_json:
            print(json.dumps(as_dict(result, opened.info, destination), indent=2))
        else:
            print(as_text(result, destination))
