"""The `backtest` command."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from emsrisk.cli.options import (
    DATE_FORMATS,
    ColumnMapOption,
    DayFirstOption,
    IdentityRuleOption,
    InputPathsArgument,
    JsonOption,
)
lazy from batch.backtest.plan import BacktestOptions
lazy from batch.backtest.policies import CrewReferrals
lazy from batch.backtest.referral_export import REFERRAL_COLUMNS, build_referral_rows
lazy from batch.backtest.runner import run_backtest
lazy from batch.datasets.date_range import exclude_late_outliers, format_outlier_note
lazy from batch.datasets.file_source import FileSource
lazy from batch.training.config import TrainingConfig
lazy from emsrisk.cli.console import show_spinner
lazy from emsrisk.cli.views.backtest import show_backtest
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from emsrisk_core.formats.reference.patient_lists import (
    CREW_REFERRAL_DATE_ALIASES,
    read_patient_list,
)
lazy from emsrisk_core.formats.tables.writer import check_output_path, write_table
lazy from schemas.alerts import Lane


class LaneChoice(StrEnum):
    RISING = "rising"
    ESTABLISHED = "established"
    BOTH = "both"


StartDateOption = Annotated[
    datetime | None,
    Option(
        "--from",
        formats=DATE_FORMATS,
        metavar="DATE",
        help="First day of the referral period, as YYYY-MM-DD. "
        "Default: the start of the latest year with known outcomes.",
    ),
]
EndDateOption = Annotated[
    datetime | None,
    Option(
        "--until",
        formats=DATE_FORMATS,
        metavar="DATE",
        help="Exclusive end of the referral period, as YYYY-MM-DD. Default: derived from the data.",
    ),
]
HorizonDaysOption = Annotated[
    int | None,
    Option(
        "--horizon",
        min=1,
        max=3650,
        metavar="DAYS",
        help="Length of the window in which later calls are counted. "
        "Default: the super_user.horizon_days setting.",
    ),
]
SlotCountOption = Annotated[
    int | None,
    Option(
        "--places",
        min=1,
        metavar="N",
        help="Programme slots in the whole period. Default: the team's yearly capacity, prorated.",
    ),
]
LaneOption = Annotated[LaneChoice, Option("--lane", help="The lane that receives the slots.")]
ReferralsOutputOption = Annotated[
    Path | None,
    Option("--referrals", metavar="OUT.csv", help="Write the referred patients to this file."),
]
CrewReferralsOption = Annotated[
    Path | None,
    Option(
        "--crew-referrals",
        metavar="FILE",
        help="Also compare with the crews' referrals in this file (patient id and date).",
    ),
]
CrewColumnMapOption = Annotated[
    list[str] | None,
    Option(
        "--crew-map",
        metavar="FIELD=COLUMN",
        help="Read FIELD from COLUMN of the crew referrals file. Repeatable.",
    ),
]

commands = Typer()


@commands.command("backtest")
def run_backtest_command(
    input_paths: InputPathsArgument,
    start_date: StartDateOption = None,
    end_date: EndDateOption = None,
    horizon_days: HorizonDaysOption = None,
    slot_count: SlotCountOption = None,
    lane_choice: LaneOption = LaneChoice.BOTH,
    output_path: ReferralsOutputOption = None,
    crew_path: CrewReferralsOption = None,
    crew_mappings: CrewColumnMapOption = None,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay historical calls, and compare the model's referrals with baseline policies.

    Does not require a running system.
    """
    settings = load_settings(super_user=horizon_days and {"horizon_days": horizon_days})
    training_config = TrainingConfig.from_settings(settings)
    if output_path:
        check_output_path(output_path, [*input_paths, crew_path] if crew_path else input_paths)
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    with show_spinner("Reading"):
        files = source.load_files(settings)
    dataset = exclude_late_outliers(files.dataset)
    crew_referrals = None
    if crew_path:
        day_first = day_first or settings.files.day_first
        crew_rows = read_patient_list(
            crew_path, CREW_REFERRAL_DATE_ALIASES, crew_mappings or (), day_first, "--crew-map"
        )
        crew_referrals = CrewReferrals.from_rows(
            crew_rows, dataset.patients, dataset.context.timezone, files.reader.identity_rule
        )
    options = BacktestOptions(
        start_date.date() if start_date else None,
        end_date.date() if end_date else None,
        slot_count,
        None if lane_choice is LaneChoice.BOTH else Lane(lane_choice.value),
    )
    with show_spinner("Replaying") as set_label:
        result, replay = run_backtest(dataset, training_config, options, crew_referrals, set_label)
    if outlier_count := files.dataset.visit_count - dataset.visit_count:
        result.notes.append(format_outlier_note(outlier_count))
    if rejected_count := files.result_counts["rejected"]:
        result.notes.append(
            f"Rows rejected and excluded: {rejected_count:,}. `emsrisk check` lists the reasons."
        )
    if output_path:
        referral_rows = build_referral_rows(replay)
        write_table(output_path, {"Referrals": referral_rows}, columns=REFERRAL_COLUMNS)
    show_backtest(result, as_json)
