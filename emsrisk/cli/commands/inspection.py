"""Commands that inspect the system: status, diagnostics, patients and alerts."""

from contextlib import suppress
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from emsrisk.cli.options import PATIENT_IDENTIFIER_HELP, BirthDateOption, JsonOption
lazy from emsrisk.cli.console import show_alert, show_fields, show_rows, stdout_console
lazy from emsrisk.cli.context import get_operator_name, open_database
lazy from emsrisk.runtime.doctor.diagnostics import run_diagnostics
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from emsrisk.runtime.system_status import read_status
lazy from emsrisk_core.services.profile import load_profile

_STYLE_BY_CHECK_RESULT = {"failed": "red", "warning": "yellow"}
_ALERT_POLL_TIMEOUT_MS = 1_000

commands = Typer()


@commands.command("status")
def run_status_command(as_json: JsonOption = False) -> None:
    """Show readiness, record counts, lag, the live model and active alarms."""
    show_fields(read_status(load_settings()), as_json)


@commands.command("doctor")
def run_doctor_command(as_json: JsonOption = False) -> None:
    """Check the settings, key, Redis, Kafka, disk and backups, and print a fix for each problem.

    Exits with code 1 if a check fails.
    """
    report = run_diagnostics()
    if as_json:
        show_fields(report, as_json)
    else:
        for check in report.checks:
            text = f"{check.result:8} {check.check:18} {check.found}"
            if check.fix:
                text += f"\n{'':27} {check.fix}"
            style = _STYLE_BY_CHECK_RESULT.get(check.result)
            stdout_console.print(text, style=style, soft_wrap=True)
    raise Exit(0 if report.ok else 1)


@commands.command("patient")
def run_patient_command(
    identifier: Annotated[str, Argument(metavar="ID", help=PATIENT_IDENTIFIER_HELP)],
    birth_date: BirthDateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a patient's calls, risk and reasons. The lookup is recorded in the audit log."""
    db = open_database()
    profile = load_profile(db, identifier, birth_date.date() if birth_date else None)
    db.audit.record_access(get_operator_name(), "looked up the patient", [profile.patient])
    show_fields(profile, as_json)


@commands.command("alerts")
def run_alerts_command(
    follow: Annotated[
        bool,
        Option(help="Print new alerts until interrupted. With --json, prints one object per line."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List the stored alerts, oldest first."""
    reader = open_database().alerts.create_reader()
    if as_json and not follow:
        show_rows(list(reader.read_alerts()), as_json=True)
        return
    with suppress(KeyboardInterrupt):
        while True:
            for alert in reader.read_alerts(timeout_ms=_ALERT_POLL_TIMEOUT_MS if follow else None):
                show_alert(alert, as_json)
            if not follow:
                return
