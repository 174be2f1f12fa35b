"""A site's commands. All but `forget` run through Prefect."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


class Pool(StrEnum):
    cpu = "cpu"
    gpu = "gpu"


Inbox = Annotated[
    str,
    typer.Option(envvar="BIORESTORE_INBOX", help="s3://BUCKET/PREFIX, or a folder, of captures."),
]


@app.command()
def reproduce(
    targets: Annotated[list[str] | None, typer.Argument(help="Stages.", show_default="all")] = None,
) -> None:
    """Run the stale stages through Prefect: here, or on the pools if PREFECT_API_URL is set."""
    from flows import foreground, reproduce

    with foreground.in_foreground():
        ran = reproduce.reproduce(targets or [])
    print(f"Ran {', '.join(ran)}." if ran else "No stage had to run.")


@app.command()
def retrain(
    inbox: Inbox,
    force: Annotated[
        bool, typer.Option("--force", help="Go on however few captures are new.")
    ] = False,
    release: Annotated[
        bool, typer.Option("--release", help="End a rollback's hold, and go on as --force does.")
    ] = False,
) -> None:
    """Learn from new iris captures once, now, and promote the result if it is better."""
    from flows import foreground, retrain

    with foreground.in_foreground():
        print(retrain.retrain(inbox, force=force, release=release))


@app.command()
def forget(
    person: Annotated[str, typer.Argument(help="As their images are filed, in any letter case.")],
    yes: Annotated[bool, typer.Option("--yes", help="Remove, and not only list.")] = False,
) -> None:
    """List one person's images and the models that learnt from them; --yes erases."""
    from pipeline.site.erasure import forget

    for line in forget.forget(person, yes):
        print(line, flush=True)


@app.command()
def deploy(
    remote: Annotated[
        str, typer.Option(envvar="BIORESTORE_REMOTE", help="s3://BUCKET/PREFIX, for DVC's files.")
    ],
    inbox: Inbox,
    cron: Annotated[
        str | None,
        typer.Option(
            envvar="BIORESTORE_CRON",
            help="When to retrain.",
            show_default="as last deployed, or 0 2 * * *",
        ),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            envvar="BIORESTORE_TIMEZONE",
            help="Of --cron: Asia/Tokyo.",
            show_default="as last deployed, or UTC",
        ),
    ] = None,
    webhook: Annotated[
        str | None,
        typer.Option(
            envvar="BIORESTORE_WEBHOOK",
            help="Told of failures and promotions; '' removes it.",
            show_default="as last deployed",
        ),
    ] = None,
) -> None:
    """Share this workspace with the workers, and schedule retraining. Repeat it after a change."""
    from flows import deploy

    schedule = deploy.deploy(remote, inbox, cron, timezone, webhook)
    print(f"Retraining from {inbox} is scheduled at '{schedule.cron}', {schedule.timezone}.")


@app.command()
def worker(
    pool: Pool,
    home: Annotated[Path, typer.Option(help="For its workspaces and DVC cache.")] = Path(
        ".biorestore/worker"
    ),
) -> None:
    """Serve a work pool until stopped."""
    from flows import worker

    worker.serve(pool, home)
