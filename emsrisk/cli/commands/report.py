"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from emsrisk.cli.options import (
    ColumnMapOption,
    DayFirstOption,
    IdentityRuleOption,
    JsonOption,
    RosterColumnMapOption,
)
lazy from batch.datasets.file_source import FileSource
lazy from batch.evaluation.documents.rendering import render_report_formats
lazy from batch.report.publishing import publish_report
lazy from emsrisk.cli.console import show_spinner
lazy from emsrisk.cli.report_builder import build_report_from_files, validate_report_inputs
lazy from emsrisk.cli.views.report import show_report
lazy from emsrisk.runtime.discovery import connect_database
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from emsrisk_core.files import write_file_atomically
lazy from emsrisk_core.formats.tables.writer import check_output_path
lazy from schemas.errors import UserError

commands = Typer()


def _create_file_option(name: str, help_text: str, metavar: str = "FILE") -> object:
    return Option(name, metavar=metavar, help=help_text, exists=True, dir_okay=False)


@commands.command("report")
def run_report_command(
    input_paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="FILE...", help="Files of dispatch or hospital records. Omit with --live."
        ),
    ] = None,
    output_path: Annotated[
        Path | None, Option("--out", metavar="X.html", help="Write the report to this HTML file.")
    ] = None,
    is_live: Annotated[
        bool,
        Option("--live", help="Use the running system's data, and publish the report at /report."),
    ] = False,
    census_path: Annotated[
        Path | None, _create_file_option("--census", "Census figures by ZIP code.", "TABLE")
    ] = None,
    geojson_path: Annotated[
        Path | None, _create_file_option("--geojson", "ZIP code boundaries, for the map.")
    ] = None,
    projection_path: Annotated[
        Path | None, _create_file_option("--projection", "Projected population by age and year.")
    ] = None,
    roster_path: Annotated[
        Path | None,
        _create_file_option(
            "--roster", "The team's current and past clients. Incompatible with --live."
        ),
    ] = None,
    roster_mappings: RosterColumnMapOption = None,
    is_simulated: Annotated[
        bool, Option("--synthetic", help="Label the report as based on synthetic data.")
    ] = False,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Generate the report on accuracy, equity, savings and programme effect.

    Requires a running system only with --live.
    """
    if is_live == bool(input_paths) or (is_live and (roster_path or column_mappings)):
        raise UserError("Specify either input files, or --live without --roster and --map.")
    if not (output_path or as_json or is_live):
        raise UserError("Specify an output: --out report.html or --json.")
    if output_path:
        check_output_path(output_path, input_paths or (), [".html"])
    settings = load_settings(
        census_table=census_path,
        geojson=geojson_path,
        savings=projection_path and {"projection": projection_path},
    )
    validate_report_inputs(settings)
    if input_paths:
        source = FileSource(input_paths, column_mappings, day_first, identity_rule)
        report = build_report_from_files(
            source, settings, roster_path, roster_mappings or (), is_simulated
        )
    else:
        with show_spinner("Reading") as set_label:
            report = publish_report(connect_database(settings), is_simulated, set_label)
    if output_path:
        write_file_atomically(output_path, render_report_formats(report)["page"].encode())
    show_report(report, output_path, as_json)
