"""An operator's commands."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

PANEL = "For the operator: retrain at a capture site"
app = typer.Typer()


class Pool(StrEnum):
    cpu = "cpu"
    gpu = "gpu"


Inbox = Annotated[
    str,
    typer.Option(
        envvar="BIORESTORE_INBOX", help="Where captures arrive: s3://BUCKET/PREFIX, or a folder."
    ),
]


@app.command(rich_help_panel=PANEL)
def reproduce(
    targets: Annotated[
        list[str] | None, typer.Argument(help="The stages to bring up to date.", show_default="all")
    ] = None,
) -> None:
    """Run the stale stages through Prefect.

    They run on the work pools if PREFECT_API_URL is set, and otherwise on this machine.
    """
    from flows import foreground, reproduce

    with foreground.in_foreground():
        ran = reproduce.reproduce(targets or [])
    print(f"Ran {', '.join(ran)}." if ran else "No stage had to run.")


@app.command(rich_help_panel=PANEL)
def retrain(
    inbox: Inbox,
    force: Annotated[
        bool, typer.Option("--force", help="Retrain however few captures are new.")
    ] = False,
    release: Annotated[
        bool,
        typer.Option(
            "--release", help="End the hold after a rollback, and retrain as --force does."
        ),
    ] = False,
) -> None:
    """Retrain on new iris captures now, and promote the model if it is better."""
    from flows import foreground, retrain

    with foreground.in_foreground():
        print(retrain.retrain(inbox, force=force, release=release))


@app.command(rich_help_panel=PANEL)
def status(
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every file that was set aside.")
    ] = False,
) -> None:
    """Show the live models, the last runs, and what the next run is waiting for."""
    from flows import history, worker
    from pipeline.tools.status import sources, text

    found = sources.read_status(history.last_runs, worker.has_server())
    print(json.dumps(found.model_dump(mode="json"), indent=2) if as_json else text.describe(found))


@app.command(rich_help_panel=PANEL)
def promote(
    version: Annotated[
        str, typer.Argument(help="A version of gformer, such as 3, or one like sam3d-x4/2.")
    ],
) -> None:
    """Make a version the champion, or roll back to an earlier one."""
    from pipeline.tools import promote

    for line in promote.promote(version):
        print(line, flush=True)


@app.command(rich_help_panel=PANEL)
def forget(
    person: Annotated[
        str, typer.Argument(help="The name that their images are filed under, in any letter case.")
    ],
    yes: Annotated[
        bool, typer.Option("--yes", help="Erase the images. Without this, they are only listed.")
    ] = False,
) -> None:
    """List or erase one person's images, and name the models that trained on them."""
    from pipeline.site.erasure import forget

    for line in forget.forget(person, yes):
        print(line, flush=True)


@app.command(rich_help_panel=PANEL)
def deploy(
    remote: Annotated[
        str,
        typer.Option(envvar="BIORESTORE_REMOTE", help="Where DVC's files go: s3://BUCKET/PREFIX."),
    ],
    inbox: Inbox,
    cron: Annotated[
        str | None,
        typer.Option(
            envvar="BIORESTORE_CRON",
            help="When to retrain, as a cron expression.",
            show_default="as last deployed, or 0 2 * * *",
        ),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            envvar="BIORESTORE_TIMEZONE",
            help="The time zone of --cron, such as Asia/Tokyo.",
            show_default="as last deployed, or UTC",
        ),
    ] = None,
    webhook: Annotated[
        str | None,
        typer.Option(
            envvar="BIORESTORE_WEBHOOK",
            help="A URL to notify of failures and promotions. '' removes it.",
            show_default="as last deployed",
        ),
    ] = None,
) -> None:
    """Share this workspace with the workers, and schedule retraining.

    Repeat the command after a change to the workspace.
    """
    from flows import deploy

    schedule, page = deploy.deploy(remote, inbox, cron, timezone, webhook)
    print(f"Retraining from {inbox} is scheduled at '{schedule.cron}', {schedule.timezone}.")
    print(f"Prefect shows the schedule and its runs at {page}")


@app.command(rich_help_panel=PANEL)
def worker(
    pool: Annotated[Pool, typer.Argument(help="The work pool to serve.")],
    home: Annotated[
        Path, typer.Option(help="The folder for the worker's workspaces and DVC cache.")
    ] = Path(".biorestore/worker"),
) -> None:
    """Run the jobs of a Prefect work pool until stopped."""
    from flows import worker

    worker.serve(pool, home)
