"""Terminal rendering of merge proposals and of death list and roster imports."""

from collections.abc import Sequence

from emsrisk.cli.console import show_fields, show_rows, stdout_console
from schemas.patients import DeathImportResult, MergeProposal, RosterImportResult

_MAX_DISPLAYED_ROWS = 20
_UNIDENTIFIED_HEADING = "Skipped: requires a patient id, or a name and birth date"


def show_merge_proposals(proposals: Sequence[MergeProposal], as_json: bool) -> None:
    if as_json or not proposals:
        show_rows(proposals, as_json, "No duplicates are proposed. `emsrisk nightly` detects them.")
        return
    for proposal in proposals:
        stdout_console.print(proposal.reason, style="dim")
        for candidate in (proposal.kept, proposal.other):
            stdout_console.print(
                f"  {candidate.patient}  {candidate.first_name} {candidate.last_name}, "
                f"born {candidate.birth_date or 'unknown'}, calls: {candidate.calls:,}",
                soft_wrap=True,
            )
    stdout_console.print("\nConfirm with `emsrisk merge A B`, or `emsrisk duplicates reject A B`.")


def show_deaths_result(result: DeathImportResult, is_undo: bool, as_json: bool) -> None:
    if as_json:
        show_fields(result, as_json)
        return
    stdout_console.print(
        f"Rows: {result.rows:,}. Matched to a patient: {result.matched:,}. "
        f"Deaths {'reverted' if is_undo else 'newly recorded'}: {result.changed:,}."
    )
    unmatched_heading = "No matching patient" + ("" if is_undo else "; stored for future calls")
    _show_rows_by_heading(
        (unmatched_heading, result.unmatched),
        (_UNIDENTIFIED_HEADING, result.unidentified),
        ("Validation errors", result.problems),
    )


def show_roster_result(result: RosterImportResult, as_json: bool) -> None:
    if as_json:
        show_fields(result, as_json)
        return
    stdout_console.print(
        f"Rows: {result.rows:,}. Matched: {result.current:,} current and {result.past:,} past "
        f"clients. Cases changed: {result.changed:,}."
    )
    _show_rows_by_heading(
        ("No matching patient; stored for future calls", result.unmatched),
        (_UNIDENTIFIED_HEADING, result.unidentified),
        ("Overruled by a later decision", result.overruled),
        ("Validation errors", result.problems),
    )


def _show_rows_by_heading(*sections: tuple[str, list[str]]) -> None:
    for heading, rows in sections:
        if rows:
            lines = [f"{heading} ({len(rows):,}):", *rows[:_MAX_DISPLAYED_ROWS]]
            if len(rows) > _MAX_DISPLAYED_ROWS:
                lines.append("(truncated; --json lists all rows)")
            stdout_console.print("\n  ".join(lines))
