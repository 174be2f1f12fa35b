"""The `biorestore` command. Each subcommand imports its code when it runs, so help is instant."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from biorestore_cli import measure, restore, site, trial, workspace
from pipeline.core.errors import UserError, reporting_full_disk

app = typer.Typer(
    help="Restores irises and faces. In a workspace, `dvc repro` trains and evaluates the models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (workspace, measure, site, trial, restore):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"biorestore {version('biorestore')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        with reporting_full_disk():
            app(prog_name="biorestore")
    except UserError as error:
        sys.exit(f"{error.prefix}{error}")
