"""A researcher's commands for making a workspace, bringing data, and browsing runs."""

import json
import shlex
from collections import defaultdict
from contextlib import chdir
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pipeline.workspace.params_file import ParamChange

FILES_PER_REASON = 20
PANEL = "For the researcher: train and compare models"
app = typer.Typer()


class Branch(StrEnum):
    iris = "iris"
    face = "face"


class Profile(StrEnum):
    demo = "demo"
    cpu = "cpu"
    gpu = "gpu"
    paper = "paper"


BranchArgument = Annotated[Branch, typer.Argument(help="The branch of the pipeline.")]


@app.command(rich_help_panel=PANEL)
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace's folder.")],
    profile: Annotated[
        Profile | None,
        typer.Option(
            help="The profile to write into params.yaml.", show_default="demo, in a new workspace"
        ),
    ] = None,
) -> None:
    """Make a workspace in which `dvc repro` works, or bring one up to date after an upgrade."""
    from pipeline.workspace.initialization import (
        complete_params,
        create_workspace,
        is_workspace,
        upgrade_workspace,
    )
    from pipeline.workspace.params_file import read_params

    existed = is_workspace(folder)
    (upgrade_workspace if existed else create_workspace)(folder)
    with chdir(folder):
        if profile:
            use(profile)
        _print_changes(complete_params())
        read_params()
    if existed:
        print(f"{folder} is up to date with the installed biorestore.")
    else:
        print(f"Made a workspace. Next: cd {shlex.quote(str(folder))} && dvc repro")


@app.command(rich_help_panel=PANEL)
def use(profile: Annotated[Profile, typer.Argument(help="The profile to use.")]) -> None:
    """Write a profile's recipe into params.yaml, and keep the choice of data."""
    from pipeline.workspace.params_file import read_profile, update_params

    changes = update_params(read_profile(profile))
    _print_changes(changes)
    print(f"params.yaml {'now' if changes else 'already'} holds the {profile} recipe.")


@app.command(rich_help_panel=PANEL)
def add(
    branch: BranchArgument,
    paths: Annotated[
        list[Path],
        typer.Argument(help="Folders or zips of images, and the lists that go with them."),
    ],
) -> None:
    """Copy data sets under data/raw/, track them with DVC, and set them as the source."""
    from pipeline.tools import datasets

    _print_changes(datasets.add(branch, paths))
    print(f"Added. `biorestore inspect {branch} data/raw/{branch}` says how the data is read.")


@app.command(rich_help_panel=PANEL)
def inspect(
    branch: BranchArgument,
    path: Annotated[Path, typer.Argument(help="A folder or a zip.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every file left out.")
    ] = False,
) -> None:
    """Show how a data set is read: its layout, its splits, and the files left out."""
    from pipeline.tools import datasets

    summary = datasets.inspect(branch, path)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    for name in ("layout", "images", "people", *(["eyes"] if branch == Branch.iris else [])):
        print(f"{name + ':':8}{summary[name]}")
    print("splits: " + ", ".join(f"{split} {count}" for split, count in summary["splits"].items()))
    by_reason = defaultdict(list)
    for item in summary["left_out"]:
        by_reason[item["reason"]].append(item["file"])
    for reason, files in by_reason.items():
        print(f"{len(files)} left out: {reason}", *files[:FILES_PER_REASON], sep="\n  ")
        if len(files) > FILES_PER_REASON:
            print(f"  and {len(files) - FILES_PER_REASON} more, which --json lists")


@app.command(rich_help_panel=PANEL)
def check(
    targets: Annotated[
        list[str] | None, typer.Argument(help="The stages to check.", show_default="all")
    ] = None,
    downloads: Annotated[
        bool, typer.Option("--downloads", help="Only fill the download cache, as on a login node.")
    ] = False,
) -> None:
    """Find what would end a long run, and forecast its time, memory and disk."""
    from pipeline.tools.check import run

    for line in run.check(targets or [], downloads):
        print(line, flush=True)


@app.command(rich_help_panel=PANEL)
def stage(
    name: Annotated[str, typer.Argument(help="The stage, such as iris_crop or face_train@4.")],
) -> None:
    """Run one stage, as `dvc repro` does."""
    from pipeline.core.signals import stop_with_dvc

    stop_with_dvc()  # This precedes the slow imports, during which `dvc` might be killed.
    from pipeline.tools.runner import run_stage

    run_stage(name)


@app.command(rich_help_panel=PANEL)
def sync() -> None:
    """Publish to MLflow the finished runs that it lacks."""
    from pipeline.tracking import runs
    from pipeline.workspace.params_file import read_params

    read_params()
    for name in runs.sync():
        print(f"Published {name}")
    print("MLflow has every finished run.")


@app.command(rich_help_panel=PANEL)
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to serve on.")] = 5000,
) -> None:
    """Publish the runs, and serve MLflow's UI to this machine only."""
    from pipeline.tracking import experiments, pages, store

    sync()
    server = pages.server_address()
    by_branch = experiments.runs_pages(server or f"http://127.0.0.1:{port}")
    links = "\n".join(f"The {branch} runs: {page}" for branch, page in by_branch.items())
    if server:
        print(links)
        return
    raise typer.Exit(store.serve(port, links))


def _print_changes(changes: "list[ParamChange]") -> None:
    for change in changes:
        old, new = (json.dumps(value).strip('"') for value in (change.old, change.new))
        print(f"{change.key}: {old} -> {new}")
