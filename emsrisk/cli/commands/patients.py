"""Commands that merge duplicate patients and import patient lists."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from emsrisk.cli.options import (
    DATE_FORMATS,
    PATIENT_IDENTIFIER_HELP,
    BirthDateOption,
    ColumnMapOption,
    DayFirstOption,
    JsonOption,
)
lazy from emsrisk.cli.console import show_rows
lazy from emsrisk.cli.context import get_operator_name, open_database
lazy from emsrisk.cli.views.patients import (
    show_deaths_result,
    show_merge_proposals,
    show_roster_result,
)
lazy from emsrisk_core.domain.records.identity import build_row_identity_keys, split_full_name
lazy from emsrisk_core.formats.reference.patient_lists import (
    DEATH_DATE_ALIASES,
    read_patient_list,
    read_roster,
)
lazy from emsrisk_core.services.duplicates import (
    list_merges,
    list_proposals,
    merge_patients,
    reject_merge,
    undo_merge,
)
lazy from emsrisk_core.services.patient_lists import import_deaths, import_roster, undo_deaths
lazy from emsrisk_core.services.patients import find_patient
lazy from emsrisk_core.storage.database import Database
lazy from schemas.patients import PatientListRow

_DEFAULT_PROPOSAL_LIMIT = 50

FirstPatientArgument = Annotated[str, Argument(metavar="A", help=PATIENT_IDENTIFIER_HELP)]
SecondPatientArgument = Annotated[str, Argument(metavar="B", help=PATIENT_IDENTIFIER_HELP)]
SecondBirthDateOption = Annotated[
    datetime | None,
    Option("--other-born", formats=DATE_FORMATS, help="Birth date of B, if it differs from A's."),
]

commands = Typer()
duplicate_commands = Typer()
commands.add_typer(duplicate_commands, name="duplicates")


@duplicate_commands.callback(invoke_without_command=True)
def run_list_duplicates_command(
    context: Context,
    limit: Annotated[
        int | None,
        Option(
            min=1,
            help=f"Maximum number of pairs. Default: {_DEFAULT_PROPOSAL_LIMIT}; all with --json.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List pairs of possible duplicate patients, by descending call count."""
    if context.invoked_subcommand:
        return
    db = open_database()
    proposals = list_proposals(db, limit=limit or (None if as_json else _DEFAULT_PROPOSAL_LIMIT))
    pseudonyms = {
        candidate.patient for proposal in proposals for candidate in (proposal.kept, proposal.other)
    }
    db.audit.record_access(get_operator_name(), "compared duplicates", pseudonyms)
    show_merge_proposals(proposals, as_json)


@duplicate_commands.command("reject")
def run_reject_duplicate_command(
    first_identifier: FirstPatientArgument,
    second_identifier: SecondPatientArgument,
    birth_date: BirthDateOption = None,
    second_birth_date: SecondBirthDateOption = None,
) -> None:
    """Record that A and B are different patients, so that the pair is not proposed again."""
    db = open_database()
    first_patient = _find_patient_argument(db, first_identifier, birth_date)
    second_patient = _find_patient_argument(db, second_identifier, second_birth_date or birth_date)
    reject_merge(db, get_operator_name(), first_patient, second_patient)
    print("The pair will not be proposed again.")


@duplicate_commands.command("merged")
def run_list_merges_command(as_json: JsonOption = False) -> None:
    """List the active merges."""
    show_rows(list_merges(open_database()), as_json)


@commands.command("merge")
def run_merge_command(
    first_identifier: FirstPatientArgument,
    second_identifier: SecondPatientArgument,
    birth_date: BirthDateOption = None,
    second_birth_date: SecondBirthDateOption = None,
) -> None:
    """Merge two patients, including future calls. The one with more calls keeps its pseudonym."""
    db = open_database()
    first_patient = _find_patient_argument(db, first_identifier, birth_date)
    second_patient = _find_patient_argument(db, second_identifier, second_birth_date or birth_date)
    if merge := merge_patients(db, get_operator_name(), first_patient, second_patient):
        print(f"Merged {merge.patient} into {merge.into}. To undo: emsrisk unmerge {merge.patient}")
    else:
        print("A and B already resolve to the same patient.")


@commands.command("unmerge")
def run_unmerge_command(
    identifier: FirstPatientArgument, birth_date: BirthDateOption = None
) -> None:
    """Undo the merge of patient A into another patient."""
    db = open_database()
    first_name, last_name = split_full_name(identifier)
    row = PatientListRow(
        patient_id=identifier, first_name=first_name, last_name=last_name, birth_date=birth_date
    )
    pseudonyms = map(db.keyring.derive_pseudonym, build_row_identity_keys(row, "name"))
    # The identifier itself may be a pseudonym.
    merge = undo_merge(db, get_operator_name(), *pseudonyms, identifier)
    print(f"Unmerged {merge.patient} from {merge.into}.")


@commands.command("deaths")
def run_deaths_command(
    input_paths: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="Files of patient ids, or of names with birth dates."),
    ],
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    undo: Annotated[bool, Option("--undo", help="Revert the deaths in these files.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Import lists of deceased patients, and withdraw their referrals."""
    db = open_database()
    day_first = day_first or db.settings.files.day_first
    rows = [
        row
        for path in input_paths
        for row in read_patient_list(path, DEATH_DATE_ALIASES, column_mappings or (), day_first)
    ]
    apply_rows = undo_deaths if undo else import_deaths
    show_deaths_result(apply_rows(db, get_operator_name(), rows), undo, as_json)


@commands.command("roster")
def run_roster_command(
    roster_path: Annotated[
        Path, Argument(metavar="file", help="A file of patient ids, or of names with birth dates.")
    ],
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    as_json: JsonOption = False,
) -> None:
    """Import the team's current and past clients. Current clients are not referred."""
    db = open_database()
    rows = read_roster(roster_path, column_mappings or (), day_first or db.settings.files.day_first)
    show_roster_result(import_roster(db, get_operator_name(), rows), as_json)


def _find_patient_argument(db: Database, identifier: str, birth_date: datetime | None) -> str:
    """Return the pseudonym. `birth_date` applies only if `identifier` is a "FIRST LAST" name."""
    is_name = " " in identifier
    return find_patient(db, identifier, birth_date.date() if birth_date and is_name else None)
