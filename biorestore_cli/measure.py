"""A researcher's commands that measure: the papers' tables, and this machine's speed."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from biorestore_cli.workspace import PANEL, Profile
from pipeline.core.errors import UserError

app = typer.Typer()


class Study(StrEnum):
    gformer_ablation = "gformer-ablation"
    iris_baselines = "iris-baselines"
    sam3d_ablation = "sam3d-ablation"
    face_real_world = "face-real-world"


@app.command(rich_help_panel=PANEL)
def study(
    name: Annotated[
        Study, typer.Argument(help=f"The study to run: {', '.join(Study)}.", show_choices=False)
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            "-S",
            metavar="KEY=VALUE",
            help="Set a parameter in every row, such as iris_train.steps=900.",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="ROW", help="Leave out a row, such as other-seed.")
    ] = None,
    faces: Annotated[
        Path | None, typer.Option(help="The photographs for face-real-world, such as WIDER FACE.")
    ] = None,
) -> None:
    """Rebuild one of the papers' tables, with a DVC experiment for each row.

    Repeat the command to resume it.
    """
    from pipeline.tools.study import run

    folder = run.study(name, settings or [], skip or [], faces)
    print((folder / "summary.txt").read_text(encoding="utf-8").rstrip())


class Work(StrEnum):
    gformer_inference = "gformer_inference"
    gformer_step = "gformer_step"
    stylegan2_step = "stylegan2_step"
    sam3d_step = "sam3d_step"
    exported_inference = "exported_inference"
    render_priors = "render_priors"
    locate_irises = "locate_irises"
    python_first_result = "python_first_result"
    restore_folder = "restore_folder"
    serve_http = "serve_http"
    serve_memory = "serve_memory"


@app.command(rich_help_panel=PANEL)
def bench(
    works: Annotated[
        list[Work] | None,
        typer.Argument(
            help=f"What to measure: {', '.join(Work)}.",
            show_default="all but the last",
            show_choices=False,
        ),
    ] = None,
    profile: Annotated[
        Profile | None,
        typer.Option(
            help="The profile whose networks are measured.",
            show_default="paper, but cpu for the last four",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    self_test: Annotated[
        bool,
        typer.Option(
            "--self-test", help="Instead, prove a GPU host: train, resume, restore and export."
        ),
    ] = False,
) -> None:
    """Measure this machine's speed, against the networks run as their authors run them."""
    if self_test:
        if works:
            raise UserError("--self-test has its own parts: name no work.")
        return _self_test(profile, as_json)
    from pipeline.tools.bench import run
    from pipeline.workspace.shipped import shipped_recipe

    params, served = (shipped_recipe(profile or usual) for usual in (Profile.paper, Profile.cpu))
    results = run.bench(params, served, works or ())
    print(json.dumps(results, indent=2) if as_json else "\n".join(run.as_table(results)))


def _self_test(profile: Profile | None, as_json: bool) -> None:
    from pipeline.tools.bench.self_test import self_test
    from pipeline.training.device import usable_device
    from pipeline.workspace.shipped import shipped_recipe

    if not profile and usable_device().device.type != "cuda":
        raise UserError("No GPU is visible: to test the CPU at a small size, add --profile demo.")
    failed = []
    for outcome in self_test(shipped_recipe(profile or Profile.gpu)):
        verdict = "ok" if outcome.passed else "FAILED"
        line = f"{outcome.part:14}{verdict:7}{outcome.seconds:4.0f} s  {outcome.text}"
        print(json.dumps(asdict(outcome)) if as_json else line, flush=True)
        failed += [] if outcome.passed else [outcome.part]
    if failed:
        raise UserError(f"The self-test failed in: {', '.join(failed)}.")
