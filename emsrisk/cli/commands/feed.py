"""Commands for the live feed: JSON Schemas and dead letters."""

from pathlib import Path
from typing import Annotated, Literal
lazy from json import dumps

from typer import Argument, Context, Option, Typer

from emsrisk.cli.options import JsonOption
lazy from emsrisk.cli.console import show_fields, show_rows, stderr_console
lazy from emsrisk.cli.context import get_operator_name, open_database
lazy from emsrisk.cli.resubmission import (
    discard_dead_letters,
    export_dead_letters,
    resubmit_corrected_events,
    resubmit_stored_events,
    summarize_dead_letters,
)
lazy from emsrisk_core.formats.tables.writer import check_output_path
lazy from emsrisk_core.services.patients import find_dead_letter_patients
lazy from schemas.json_schemas import build_alert_schema, build_event_schema, build_hospital_schemas

commands = Typer()
dead_letter_commands = Typer()
commands.add_typer(dead_letter_commands, name="rejected")


@commands.command("schema")
def run_schema_command(
    schema_name: Annotated[
        Literal["event", "alert", "encounter", "member"] | None,
        Argument(metavar="of", help="The schema to print. Default: event and alert."),
    ] = None,
    # Accepted for consistency with other commands. The output is always JSON.
    as_json: Annotated[bool, Option("--json", hidden=True)] = True,
) -> None:
    """Print the JSON Schema of dispatch events, alerts, hospital encounters or coverage periods."""
    schemas_by_name = {"event": build_event_schema(), "alert": build_alert_schema()}
    output = (
        (schemas_by_name | build_hospital_schemas())[schema_name]
        if schema_name
        else schemas_by_name
    )
    print(dumps(output, indent=2))


@dead_letter_commands.callback(invoke_without_command=True)
def run_rejected_command(
    context: Context,
    output_path: Annotated[
        Path | None,
        Option("--out", metavar="FILE.jsonl", help="Export the payloads for correction."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List, resubmit or discard dead letters: the events and files that the live feed rejected."""
    if context.invoked_subcommand:
        return
    if output_path:
        check_output_path(output_path, allowed_suffixes=[".jsonl"])
    db = open_database()
    show_rows(summarize_dead_letters(db), as_json, "There are no dead letters.")
    if output_path:
        db.audit.record_access(
            get_operator_name(),
            "exported set-aside events",
            find_dead_letter_patients(db) or [None],
        )
        exported_count = export_dead_letters(db, output_path)
        stderr_console.print(
            f"Exported dead letters: {exported_count:,}. "
            f"Correct them, then run: emsrisk rejected resubmit {output_path}"
        )


@dead_letter_commands.command("resubmit")
def run_resubmit_command(
    input_path: Annotated[
        Path | None,
        Argument(
            metavar="file",
            help="A corrected file from `emsrisk rejected --out`. Default: the stored payloads.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Resubmit dead letters. Those that fail validation again are retained."""
    db = open_database()
    result = resubmit_corrected_events(db, input_path) if input_path else resubmit_stored_events(db)
    show_fields(result, as_json)


@dead_letter_commands.command("discard")
def run_discard_command(
    dead_letter_ids: Annotated[
        list[str] | None,
        Argument(metavar="[ID]...", help="Ids from `emsrisk rejected`. Default: all dead letters."),
    ] = None,
) -> None:
    """Permanently delete dead letters."""
    print(f"Discarded {discard_dead_letters(open_database(), dead_letter_ids or []):,}.")
