"""Commands that validate, load or generate files of records."""

from pathlib import Path
from typing import Annotated
lazy from json import dumps

from typer import Argument, Context, Option, Typer

from emsrisk.cli.options import (
    COUNTY_SCALE_HELP,
    ColumnMapOption,
    DayFirstOption,
    IdentityRuleOption,
    InputPathsArgument,
    JsonOption,
)
lazy from batch.datasets.file_source import FileSource
lazy from batch.datasets.reconciliation import reconcile_rows
lazy from batch.jobs.rescoring import refresh_thresholds_and_scores
lazy from batch.simulator.county import simulate_county, write_table_file
lazy from batch.simulator.hospital.dataset import simulate_hospitals, validate_output_path
lazy from emsrisk.cli.console import show_rows, show_spinner
lazy from emsrisk.cli.context import get_operator_name, open_database
lazy from emsrisk.cli.file_loading import import_files, send_files
lazy from emsrisk.cli.views.reconciliation import show_reconciliation_report
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from emsrisk_core.formats.tables.writer import check_output_path, write_table
lazy from emsrisk_core.services.imports import list_imports, undo_import

commands = Typer()
import_history_commands = Typer()
commands.add_typer(import_history_commands, name="imports")


@commands.command("check")
def run_check_command(
    input_paths: InputPathsArgument,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    output_path: Annotated[
        Path | None,
        Option("--rejected", metavar="OUT.csv", help="Write the rejected rows and their reasons."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Validate files, and report the row counts and the column mapping. Imports nothing."""
    if output_path:
        check_output_path(output_path, input_paths)
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    with show_spinner("Reading"):
        files = source.load_files(load_settings())
    if output_path:
        rejected_rows = list(files.reader.iter_rejected_rows())
        columns = () if rejected_rows else ["file", "line", "why_rejected"]
        write_table(output_path, {"Rejected": rejected_rows}, columns=columns)
    show_reconciliation_report(reconcile_rows(files), as_json)


@commands.command("import")
def run_import_command(
    input_paths: InputPathsArgument,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    force: Annotated[
        bool,
        Option("--force", help="Import even if few visits can be linked to recurring patients."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Import historical records without raising referrals. Duplicate records count once."""
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    show_reconciliation_report(import_files(open_database(), source, force), as_json)


@commands.command("send")
def run_send_command(
    input_paths: InputPathsArgument,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Submit records as live events, and wait until they are processed."""
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    show_reconciliation_report(send_files(open_database(), source), as_json)


@import_history_commands.callback(invoke_without_command=True)
def run_list_imports_command(context: Context, as_json: JsonOption = False) -> None:
    """List past imports, or undo one."""
    if not context.invoked_subcommand:
        show_rows(
            list_imports(open_database()),
            as_json,
            # The import number is an identifier, so it has no thousands separator.
            format_row=lambda summary: summary.model_dump() | {"number": str(summary.number)},
        )


@import_history_commands.command("undo")
def run_undo_import_command(
    import_number: Annotated[
        int | None,
        Argument(metavar="number", help="A number from `emsrisk imports`. Default: the latest."),
    ] = None,
) -> None:
    """Delete an import's records, except those that another import or the feed also supplied."""
    db = open_database()
    summary = undo_import(db, get_operator_name(), import_number)
    refresh_thresholds_and_scores(db)
    print(f"Undid import {summary.number}. Run `emsrisk nightly` if a model was trained on it.")


@commands.command("simulate")
def run_simulate_command(
    output_path: Annotated[
        Path, Argument(metavar="out", help="The .csv, .csv.gz, .parquet or .jsonl file to write.")
    ],
    seed: Annotated[int, Option("--seed", help="Seed of the random number generator.")] = 0,
    scale: Annotated[float, Option("--scale", help=COUNTY_SCALE_HELP)] = 1.0,
    years: Annotated[float, Option("--years", help="Length of the simulated period.")] = 3,
    hospital_path: Annotated[
        Path | None,
        Option(
            "--hospital",
            metavar="OUT.jsonl[.gz]",
            help="Also write hospital encounters and coverage periods, with reference tables.",
        ),
    ] = None,
) -> None:
    """Write the synthetic dispatch records of a simulated county."""
    if hospital_path:
        validate_output_path(hospital_path, output_path)
    simulation = simulate_hospitals(seed, scale, years) if hospital_path else None
    calls = simulation.calls if simulation else simulate_county(seed, scale, years)
    write_table_file(calls, output_path)
    print(f"Wrote {len(calls):,} synthetic calls by {calls['patient_id'].n_unique():,} patients.")
    if hospital_path and simulation:
        simulation.write_events(hospital_path)
        table_paths_by_setting = simulation.write_reference_tables(hospital_path)
        print(
            f"Wrote {len(simulation.encounters):,} synthetic encounters and "
            f"{len(simulation.members):,} coverage periods. "
            "To use the generated reference tables, set:\n\n[hospital]"
        )
        for setting_name, table_path in table_paths_by_setting.items():
            setting_value = [str(table_path)] if setting_name == "groupers" else str(table_path)
            print(f"{setting_name} = {dumps(setting_value, ensure_ascii=False)}")
