"""Terminal rendering of a reconciliation report."""

from emsrisk.cli.console import show_fields, show_rows, stderr_console, stdout_console
from schemas.ingestion import ReconciliationReport

# Fields that are printed in separate sections instead of the summary table.
_DETAIL_FIELDS = {
    "call_types",
    "faults",
    "files",
    "first_rejections",
    "gaps",
    "heaviest_callers",
    "hospital",
    "import_number",
}
_MAX_DISPLAYED_GAPS = 10


def show_reconciliation_report(
    report: ReconciliationReport, as_json: bool, *, include_details: bool = True
) -> None:
    show_fields(report, as_json, hidden_fields=_DETAIL_FIELDS)
    if report.hospital and not as_json:
        stdout_console.print("\nHospital and payer records", style="bold")
        show_fields(report.hospital, as_json)
    if include_details and not as_json:
        _show_report_details(report)
    for rejection in report.first_rejections:
        stderr_console.print(f"Rejected {rejection.position}: {rejection.reason}", style="yellow")
    for fault in report.faults:
        stderr_console.print(fault, style="bold red")


def _show_report_details(report: ReconciliationReport) -> None:
    if report.heaviest_callers:
        call_counts = ", ".join(map(str, report.heaviest_callers))
        stdout_console.print(f"\nThe highest call counts per patient are {call_counts}.")
    for gap in report.gaps[:_MAX_DISPLAYED_GAPS]:
        stdout_console.print(
            f"No visits from {gap.first} to {gap.last}; this period is treated as unobserved."
        )
    if len(report.gaps) > _MAX_DISPLAYED_GAPS:
        stdout_console.print(f"There are {len(report.gaps):,} coverage gaps in total.")
    for file_summary in report.files:
        stdout_console.print(f"\n{file_summary.name}", style="bold")
        for field, column in file_summary.columns.items():
            invalid_count = file_summary.blanked.get(field)
            suffix = f" ({invalid_count:,} invalid, set to null)" if invalid_count else ""
            stdout_console.print(f"  {field:<16} from {column}{suffix}")
        if file_summary.ignored:
            stdout_console.print(f"  Ignored: {', '.join(file_summary.ignored)}", style="dim")
    if report.call_types:
        stdout_console.print()
        show_rows(report.call_types, as_json=False)
    if report.import_number:
        stdout_console.print(f"\nTo undo this import: emsrisk imports undo {report.import_number}")
