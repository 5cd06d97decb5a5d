"""Terminal rendering of a report's section headlines and notes."""

from pathlib import Path

from emsrisk.cli.console import stdout_console
from emsrisk_core.storage.redis.reports import Report


def show_report(report: Report, output_path: Path | None, as_json: bool) -> None:
    if as_json:
        print(report.to_figures_json())
        return
    if report.simulated:
        stdout_console.print("The data is simulated.", style="yellow")
    for section in report.sections.values():
        stdout_console.print(section.title, style="bold")
        stdout_console.print(section.needs or section.headline or "See the HTML report.")
    for note in report.notes:
        stdout_console.print(note, style="yellow")
    message = f"Wrote {output_path}." if output_path else "The report is published at /report."
    stdout_console.print(f"\n{message}", soft_wrap=True)
