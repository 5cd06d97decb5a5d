"""Privacy commands: opt-out, erasure and the audit log."""

from typing import Annotated

from typer import Argument, Option, Typer, confirm

from emsrisk.cli.options import PATIENT_IDENTIFIER_HELP, BirthDateOption, JsonOption
lazy from batch.jobs.retention import complete_pending_erasures
lazy from emsrisk.cli.console import show_rows
lazy from emsrisk.cli.context import get_operator_name, open_database
lazy from emsrisk_core.services.privacy import (
    erase_patient,
    get_access_log,
    has_records,
    is_erased,
    record_opt_out,
    resolve_patient,
    revoke_opt_out,
)
lazy from schemas.errors import UserError

_UNKNOWN_PATIENT_MESSAGE = (
    "No visit matches the ID argument; verify its value. The decision applies to future calls."
)

PatientArgument = Annotated[str, Argument(metavar="ID", help=PATIENT_IDENTIFIER_HELP)]

commands = Typer()


@commands.command("opt-out")
def run_opt_out_command(
    identifier: PatientArgument,
    birth_date: BirthDateOption = None,
    undo: Annotated[bool, Option("--undo", help="Revoke the opt-out.")] = False,
) -> None:
    """Exclude a patient from referrals and lists. Their calls are still stored."""
    db = open_database()
    patient = resolve_patient(db, identifier, birth_date.date() if birth_date else None)
    if is_erased(db, patient):
        print("This patient was erased, and is never referred.")
    elif undo:
        revoke_opt_out(db, get_operator_name(), patient)
        print("The opt-out is revoked.")
    else:
        record_opt_out(db, get_operator_name(), patient)
        print(
            "Opted out." if has_records(db, patient) else f"Opted out. {_UNKNOWN_PATIENT_MESSAGE}"
        )


@commands.command("erase")
def run_erase_command(
    identifier: PatientArgument,
    birth_date: BirthDateOption = None,
    skip_confirmation: Annotated[
        bool, Option("--yes", help="Skip the confirmation prompt.")
    ] = False,
) -> None:
    """Permanently delete a patient's records, case and notes, and discard their future records."""
    db = open_database()
    patient = resolve_patient(db, identifier, birth_date.date() if birth_date else None)
    if not (has_records(db, patient) or is_erased(db, patient)):
        print(_UNKNOWN_PATIENT_MESSAGE)
    if not skip_confirmation:
        confirm(f"Erase patient {patient}? This cannot be undone.", abort=True, err=True)
    erasure = erase_patient(db, get_operator_name(), patient)
    complete_pending_erasures(db)
    print(f"Erased. Visits removed: {len(erasure.incidents):,}.")
    print("Kafka, backups and exported files retain their copies until expiry or deletion.")
    for retained_patient in erasure.spared:
        print(f"Not erased: {retained_patient}, with the same name and birth date but another id.")


@commands.command("audit")
def run_audit_command(
    identifier: Annotated[
        str | None, Argument(metavar="[ID]", help=PATIENT_IDENTIFIER_HELP)
    ] = None,
    birth_date: BirthDateOption = None,
    username: Annotated[
        str | None,
        Option("--user", metavar="NAME", help="List this user's entries instead of a patient's."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the audit log entries of a patient or a user, newest first."""
    if bool(identifier) == bool(username):
        raise UserError("Specify either the ID argument or --user NAME.")
    db = open_database()
    if identifier:
        patient = resolve_patient(db, identifier, birth_date.date() if birth_date else None)
        entries = get_access_log(db, patient)
    else:
        entries = db.audit.list_actor_entries(username or "")
    show_rows(entries, as_json, "There are no audit log entries.")
