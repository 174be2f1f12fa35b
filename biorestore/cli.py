"""Parses, calls and prints. A command imports its code only when it runs, so help is instant."""

import json
import shlex
import sys
from collections import defaultdict
from contextlib import chdir
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from biorestore import restore, site, study
from pipeline.errors import UserError, naming_a_full_disk

if TYPE_CHECKING:
    from pipeline.recipe import Change

FILES_PER_REASON = 20
app = typer.Typer(
    help="Restores irises and faces. In a workspace, `dvc repro` trains and evaluates the models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(restore.app, name="restore")
app.add_typer(site.app)
app.add_typer(study.app)


class Branch(StrEnum):
    iris = "iris"
    face = "face"


class Profile(StrEnum):
    demo = "demo"
    cpu = "cpu"
    gpu = "gpu"
    paper = "paper"


class Work(StrEnum):
    gformer_inference = "gformer_inference"
    gformer_step = "gformer_step"
    stylegan2_step = "stylegan2_step"
    sam3d_step = "sam3d_step"
    render_priors = "render_priors"
    locate_irises = "locate_irises"


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    profile: Annotated[
        Profile | None, typer.Option(help="The recipe.", show_default="demo, in a new workspace")
    ] = None,
) -> None:
    """Make a workspace in which `dvc repro` works, or bring one up to date after an upgrade."""
    from pipeline import workspace
    from pipeline.recipe import read_params

    existed = workspace.is_workspace(folder)
    (workspace.upgrade if existed else workspace.create)(folder)
    with chdir(folder):
        if profile:
            use(profile)
        _print_changes(workspace.complete_params())
        read_params()
    if existed:
        print(f"{folder} is up to date with the installed biorestore.")
    else:
        print(f"Made a workspace. Next: cd {shlex.quote(str(folder))} && dvc repro")


@app.command()
def use(profile: Profile) -> None:
    """Write a recipe into params.yaml. The choice of data stays."""
    from pipeline.recipe import read_profile, update_params

    changes = update_params(read_profile(profile))
    _print_changes(changes)
    print(f"params.yaml {'now' if changes else 'already'} holds the {profile} recipe.")


@app.command()
def add(
    branch: Branch,
    paths: Annotated[list[Path], typer.Argument(help="Folders, zips, or lists that go with them.")],
) -> None:
    """Copy data sets under data/raw/, track them with DVC, and point the branch at them."""
    from pipeline import datasets

    _print_changes(datasets.add(branch, paths))
    print(f"Added. `biorestore inspect {branch} data/raw/{branch}` says how the data is read.")


@app.command()
def inspect(
    branch: Branch,
    path: Annotated[Path, typer.Argument(help="A folder or a zip.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every file left out.")
    ] = False,
) -> None:
    """Say how a data set is read, before hours are spent on it."""
    from pipeline import datasets

    found = datasets.inspect(branch, path)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for name in ("layout", "images", "people", *(["eyes"] if branch == Branch.iris else [])):
        print(f"{name + ':':8}{found[name]}")
    print("splits: " + ", ".join(f"{split} {count}" for split, count in found["splits"].items()))
    by_reason = defaultdict(list)
    for item in found["left_out"]:
        by_reason[item["reason"]].append(item["file"])
    for reason, files in by_reason.items():
        print(f"{len(files)} left out: {reason}", *files[:FILES_PER_REASON], sep="\n  ")
        if len(files) > FILES_PER_REASON:
            print(f"  and {len(files) - FILES_PER_REASON} more, which --json lists")


@app.command()
def check(
    targets: Annotated[list[str] | None, typer.Argument(help="Stages.", show_default="all")] = None,
    downloads: Annotated[
        bool, typer.Option("--downloads", help="Only fill the cache, as on a login node.")
    ] = False,
) -> None:
    """Find what would end a long run, and say what each stale stage will need."""
    from pipeline.check import run

    for line in run.check(targets or [], downloads):
        print(line, flush=True)


@app.command()
def bench(
    works: Annotated[
        list[Work] | None, typer.Argument(help="What to measure.", show_default="all")
    ] = None,
    profile: Annotated[Profile, typer.Option(help="Whose networks.")] = Profile.paper,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure this machine's speed, beside the networks run as their authors' code runs them."""
    from pipeline.bench import run
    from pipeline.workspace import shipped_recipe

    found = run.bench(shipped_recipe(profile), works or ())
    print(json.dumps(found, indent=2) if as_json else "\n".join(run.as_table(found)))


@app.command()
def stage(name: Annotated[str, typer.Argument(help="Such as iris_crop or face_train@4.")]) -> None:
    """Run one stage, as `dvc repro` does."""
    from pipeline.stopping import stop_with_dvc

    stop_with_dvc()  # Before the slow imports, while `dvc` is surely still there to be found.
    from pipeline.runner import run_stage

    run_stage(name)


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
    from pipeline.iris.match import compare

    found = compare(first, second, threshold)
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
    model: restore.ModelOption = None,
    scale: restore.ScaleOption = None,
) -> None:
    """Write a model as ONNX, for other runtimes. It takes crops and refuses nothing."""
    if file.suffix.lower() != ".onnx":
        raise UserError(f"{file} is where the model would be written: give a name ending in .onnx.")
    if scale and branch == Branch.iris:
        raise UserError("--scale chooses between the face models: leave it out.")
    from pipeline import export
    from pipeline.choice import chosen_model

    with chosen_model(branch, model, int(scale) if scale else None) as chosen:
        exported = export.export(chosen)
    exported.save(file)
    takes, gives = (
        ", ".join(map(str, ("batch", *shape)))
        for shape in (exported.input_shape, exported.output_shape)
    )
    print(f"Wrote {file}: `{export.INPUT}` ({takes}) to `{export.OUTPUT}` ({gives}), both uint8.")
    print(export.NOTICE)


@app.command()
def sync() -> None:
    """Publish to MLflow the finished runs that it lacks."""
    from pipeline.recipe import read_params
    from pipeline.tracking import runs

    read_params()
    for name in runs.sync():
        print(f"Published {name}")
    print("MLflow has every finished run.")


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Publish what MLflow lacks, then serve it on this machine only."""
    from pipeline.tracking import store

    sync()
    if store.remote_uri().startswith("http"):
        print("The runs are on the server in MLFLOW_TRACKING_URI: open that address.")
        return
    raise typer.Exit(store.serve(port))


def _print_changes(changes: "list[Change]") -> None:
    for change in changes:
        old, new = (json.dumps(value).strip('"') for value in (change.old, change.new))
        print(f"{change.key}: {old} -> {new}")


def main() -> None:
    try:
        with naming_a_full_disk():
            app(prog_name="biorestore")
    except UserError as error:
        sys.exit(f"{error.prefix}{error}")
