"""The `rank` command."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from emsrisk.cli.options import (
    ColumnMapOption,
    DayFirstOption,
    IdentityRuleOption,
    InputPathsArgument,
    JsonOption,
    RosterColumnMapOption,
)
lazy from batch.backtest.shortlist import build_shortlist
lazy from batch.datasets.file_source import FileSource
lazy from batch.datasets.loaded_files import require_patients
lazy from batch.datasets.reconciliation import reconcile_rows
lazy from batch.training.config import TrainingConfig
lazy from emsrisk.cli.console import show_spinner
lazy from emsrisk.cli.views.rank import (
    RankSummary,
    build_ranking_legend,
    build_ranking_notes,
    show_rank_summary,
)
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from emsrisk_core.formats.reference.patient_lists import read_roster
lazy from emsrisk_core.formats.tables.writer import check_output_path, write_table

commands = Typer()


@commands.command("rank")
def run_rank_command(
    input_paths: InputPathsArgument,
    output_path: Annotated[
        Path, Option("--out", metavar="X.xlsx|X.csv", help="Write the ranked list to this file.")
    ],
    lane_limit: Annotated[
        int | None,
        Option("--top", min=1, help="Patients per lane. Default: the lane's yearly slot count."),
    ] = None,
    roster_path: Annotated[
        Path | None,
        Option(
            "--roster",
            metavar="FILE",
            help="The team's current and past clients. Current clients are excluded.",
        ),
    ] = None,
    roster_mappings: RosterColumnMapOption = None,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train on files, and write a ranked list of patients with names and reasons.

    Does not require a running system.
    """
    check_output_path(output_path, [*input_paths, roster_path] if roster_path else input_paths)
    settings = load_settings()
    training_config = TrainingConfig.from_settings(settings)
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    roster_rows = []
    if roster_path:
        day_first = day_first or settings.files.day_first
        roster_rows = read_roster(roster_path, roster_mappings or (), day_first, "--roster-map")
    with show_spinner("Reading"):
        files = source.load_files(settings)
    require_patients(files)
    context = files.dataset.context
    with show_spinner("Training and ranking"):
        shortlist = build_shortlist(files, training_config, lane_limit, roster_rows)
    notes = build_ranking_notes(shortlist, context, datetime.now(UTC))
    write_table(
        output_path,
        {lane.value.capitalize(): rows for lane, rows in shortlist.rows_by_lane.items()},
        columns=shortlist.columns,
        percentage_columns=["risk"],
        notes=notes + build_ranking_legend(shortlist, context),
    )
    summary = RankSummary(
        out=output_path,
        as_of=shortlist.as_of,
        model=shortlist.model_version,
        listed={lane: len(rows) for lane, rows in shortlist.rows_by_lane.items()},
        notes=notes,
        roster_unmatched=shortlist.matched_roster.unmatched_locations,
        account=reconcile_rows(files),
    )
    show_rank_summary(summary, as_json)
