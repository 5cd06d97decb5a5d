"""The summary and notes of `emsrisk rank`. Patient data is written only to the output file."""

from datetime import datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel

from batch.backtest.shortlist import Shortlist
from batch.datasets.date_range import format_outlier_note
from batch.datasets.roster_matching import MatchedRoster
from emsrisk.cli.console import stdout_console
from emsrisk.cli.views.reconciliation import show_reconciliation_report
from emsrisk_core.domain.features.definitions import ScoringContext
from schemas.alerts import Lane
from schemas.ingestion import ReconciliationReport

_MIN_STALE_AGE_DAYS = 2
_MAX_DISPLAYED_ROWS = 20


class RankSummary(BaseModel):
    out: Path
    as_of: AwareDatetime
    model: str
    listed: dict[Lane, int]
    notes: list[str]
    roster_unmatched: list[str]
    account: ReconciliationReport


def build_ranking_notes(shortlist: Shortlist, context: ScoringContext, now: datetime) -> list[str]:
    """Return plain-language caveats on the age of the data, the model and the roster."""
    notes = [f"Ranked as of {shortlist.as_of:%Y-%m-%d %H:%M}, in the time zone {context.timezone}."]
    if (age_days := (now - shortlist.as_of).days) >= _MIN_STALE_AGE_DAYS:
        notes.append(
            f"The export ended {age_days:,} days ago, so this is the list as of its last day. "
            "Use a newer export for today's."
        )
    if outlier_count := shortlist.outlier_visit_count:
        notes.append(format_outlier_note(outlier_count))
    if reason := shortlist.no_model_reason:
        notes.append(f"Call counts rank this list, so it gives no risks. {reason}")
    else:
        notes.append(f"Ranked by model {shortlist.model_version}, trained on this export.")
    return notes + _build_roster_notes(shortlist.matched_roster)


def _build_roster_notes(roster: MatchedRoster) -> list[str]:
    if not roster.row_count:
        return []
    notes = [
        f"The roster names {len(roster.cases_by_patient):,} of these patients. Current clients "
        "are left off, and a former one is listed only if their calls have climbed again."
    ]
    for heading, rows in (
        ("Roster rows that matched nobody", roster.unmatched_locations),
        ("Problems in the roster", roster.validation_errors),
    ):
        if rows:
            suffix = "; and more" if len(rows) > _MAX_DISPLAYED_ROWS else ""
            notes.append(
                f"{heading} ({len(rows):,}): {'; '.join(rows[:_MAX_DISPLAYED_ROWS])}{suffix}."
            )
    return notes


def build_ranking_legend(shortlist: Shortlist, context: ScoringContext) -> list[str]:
    """Return plain-language definitions of the lanes, the eligibility rules and the scores."""
    rule = context.super_user
    team = context.team
    lines = [
        f"A super user has {rule.calls_in_calendar_year} calls in a calendar year, or "
        f"{rule.calls_in_three_years} in three years. Established patients are super users, "
        "and rising patients are not yet.",
        f"Everyone listed called in the last {team.recent_call_days} days, and is not recorded "
        f"as dead or under {team.minimum_age}.",
    ]
    if shortlist.no_model_reason:
        return [*lines, "The score is the calls in 365 days. Its hundredths are the calls in 90."]
    return [
        *lines,
        "Risk is the chance of becoming a super user within "
        f"{rule.buffer_days + rule.horizon_days} days.",
        f"The established score is the calls expected over {rule.horizon_days} days. "
        "The rising score is those calls times the square root of the risk.",
    ]


def show_rank_summary(summary: RankSummary, as_json: bool) -> None:
    if as_json:
        print(summary.model_dump_json(indent=2))
        return
    show_reconciliation_report(summary.account, as_json=False, include_details=False)
    lane_counts_text = " and ".join(
        f"{count} {lane.value}" for lane, count in summary.listed.items()
    )
    stdout_console.print("", *summary.notes, sep="\n", soft_wrap=True)
    stdout_console.print(
        f"Wrote {lane_counts_text} patients to {summary.out}.", style="bold", soft_wrap=True
    )
