"""The `emsrisk` command. Command modules use lazy imports to keep startup time low."""

import gc
import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from emsrisk.cli.commands import (
    backtest,
    backup,
    feed,
    files,
    inspection,
    models,
    notifications,
    patients,
    privacy,
    processes,
    rank,
    report,
    study,
    users,
)
lazy from emsrisk.cli.errors import format_user_error
lazy from emsrisk_core.storage.format_version import FORMAT_VERSION

app = typer.Typer(
    help="Find the residents who are becoming frequent ambulance callers, in time to help them.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks can include local variables, which may contain patient data.
    pretty_exceptions_enable=False,
)
for command_module in (
    processes,
    files,
    feed,
    models,
    inspection,
    patients,
    rank,
    backtest,
    study,
    report,
    users,
    notifications,
    privacy,
    backup,
):
    app.add_typer(command_module.commands)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"emsrisk {version('emsrisk')} (storage format {FORMAT_VERSION})")
        raise typer.Exit


@app.callback()
def declare_global_options(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Print the release and the storage format version, and exit.",
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    # File parsing allocates millions of short-lived objects and almost no reference cycles.
    gc.set_threshold(50_000, 20, 100)
    try:
        app(prog_name="emsrisk")
    except Exception as error:
        if (message := format_user_error(error)) is None:
            raise
        sys.exit(f"emsrisk: {message}")
