"""The `backup` and `restore` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from emsrisk.cli.options import JsonOption, KafkaOption
lazy from batch.jobs.backups import create_backup, find_latest_backup
lazy from emsrisk.cli.console import show_fields, show_spinner, stderr_console
lazy from emsrisk.cli.context import open_database
lazy from emsrisk.runtime.recovery import restore_database
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from emsrisk_core.storage.backup import write_backup
lazy from schemas.errors import UserError

_DATA_LOSS_EXIT_CODE = 3

commands = Typer()


@commands.command("backup")
def run_backup_command(
    output_path: Annotated[
        Path | None,
        Argument(
            metavar="out",
            help="The file to create. Default: a timestamped file in the backup directory.",
        ),
    ] = None,
) -> None:
    """Write an encrypted backup of the running system. The backup does not contain the key."""
    if output_path and output_path.exists():
        raise UserError(f"{output_path} already exists. Specify a different output path.")
    db = open_database()
    if output_path:
        write_backup(db, output_path)
    print(output_path or create_backup(db))


@commands.command("restore")
def run_restore_command(
    backup_path: Annotated[
        Path | None,
        Argument(
            metavar="file", help="The backup file. Default: the latest in the backup directory."
        ),
    ] = None,
    kafka: KafkaOption = None,
    replace_existing: Annotated[
        bool, Option("--replace", help="Overwrite Redis even if it contains patients.")
    ] = False,
    start_empty: Annotated[
        bool, Option("--empty", help="Initialize an empty store instead of loading a backup.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Restore data from a backup, Kafka and the decision journal.

    Exits with code 3 if Kafka no longer retains all events since the backup.
    """
    settings = load_settings(kafka=kafka)
    if start_empty and backup_path:
        raise UserError("Specify either a backup file or --empty, not both.")
    if not start_empty and not (backup_path := backup_path or find_latest_backup(settings)):
        raise UserError(
            f"No backup exists in {settings.backup_directory}. Specify a backup file or --empty."
        )
    with show_spinner("Restoring"):
        result = restore_database(settings, backup_path, replace=replace_existing)
    show_fields(result, as_json, hidden_fields={"lost"})
    for loss_description in result.lost:
        stderr_console.print(f"DATA IS MISSING. {loss_description}", style="bold red")
    if result.lost:
        raise Exit(_DATA_LOSS_EXIT_CODE)
