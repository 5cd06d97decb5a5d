"""Readers of patient lists: deaths, the client roster and crew referrals."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from emsrisk_core.formats.dispatch.cell_values import (
    CLEANER_BY_FIELD,
    clean_cell,
    parse_identifier,
    split_full_name,
)
from emsrisk_core.formats.dispatch.column_aliases import ALIASES_BY_FIELD, normalize_column_name
from emsrisk_core.formats.dispatch.layout import describe_header, find_header_by_aliases
from emsrisk_core.formats.dispatch.timestamps import (
    DateOrderError,
    parse_birth_date,
    parse_timestamp,
)
from emsrisk_core.formats.tables.cells import NumberedRow
from emsrisk_core.formats.tables.readers import read_table_rows
from schemas.cases import CaseStatus
from schemas.errors import UserError
from schemas.patients import DISCHARGED_ON_FIELD, ENROLLED_ON_FIELD, PatientListRow

# Column aliases of the date fields of each list type, in order of preference.
DEATH_DATE_ALIASES = {
    "died_on": "date_of_death death_date dod date_died died deceased_date date_deceased date"
}
CREW_REFERRAL_DATE_ALIASES = {
    "referred_at": """referral_date date_referred referred_on date_of_referral referred
    dispatched_at incident_date call_date date_time date"""
}
ROSTER_DATE_ALIASES = {
    ENROLLED_ON_FIELD: """enrolled enrolled_at enrollment_date enrolment_date date_enrolled
    enroll_date enrol_date enrolled_date date_of_enrollment date_of_enrolment enrollment enrolment
    start_date program_start program_start_date admission_date admit_date admitted intake_date
    open_date date_opened case_opened opened start started""",
    DISCHARGED_ON_FIELD: """discharged discharged_at discharge_date date_discharged discharged_date
    date_of_discharge discharge dc_date end_date program_end program_end_date exit_date close_date
    closed_date closure_date date_closed case_closed closed graduation_date end ended""",
}
MAX_ROW_COUNT = 1_000_000
MAX_ROSTER_ROW_COUNT = 20_000

_STATUS_BY_LABEL = {
    normalize_column_name(label): status
    for status, labels in {
        CaseStatus.ENROLLED: """enrolled active current open client current_client active_client
        currently_enrolled re_enrolled connected ongoing in_progress on_hold""",
        CaseStatus.DISCHARGED: """discharged closed inactive past former past_client former_client
        graduated completed complete exited ended disenrolled terminated""",
        CaseStatus.DIED: "died deceased dead",
    }.items()
    for label in labels.split()
}
_IDENTITY_FIELDS = ("patient_id", "full_name", "first_name", "last_name", "birth_date")
_SUBJECT_PREFIXES = ("decedent", "deceased", "client", "member", "resident", "participant")
_SUBJECT_PREFIX_PATTERN = re.compile(f"^({'|'.join(_SUBJECT_PREFIXES)})(s(?!tat|tart|urname))?")
_STATUS_ALIASES = ["status", "casestatus", "programstatus", "enrollmentstatus", "enrolmentstatus"]
_HEADER_SEARCH_ROW_COUNT = 100


def read_patient_list(
    path: Path,
    date_aliases: Mapping[str, str],
    mapping: Sequence[str] = (),
    day_first: bool = False,
    option_name: str = "--map",
    max_row_count: int = MAX_ROW_COUNT,
) -> list[PatientListRow]:
    """Read a patient list. `mapping` has the FIELD=COLUMN values of the option `option_name`."""
    aliases_by_field = {field: ALIASES_BY_FIELD[field] for field in _IDENTITY_FIELDS}
    aliases_by_field["status"] = _STATUS_ALIASES
    aliases_by_field |= {
        field: list(map(normalize_column_name, [field, *names.split()]))
        for field, names in date_aliases.items()
    }
    column_by_field = {
        field: column for field, _, column in (assignment.partition("=") for assignment in mapping)
    }
    if (
        not all("=" in assignment for assignment in mapping)
        or column_by_field.keys() - aliases_by_field.keys()
    ):
        field_names = ", ".join(aliases_by_field)
        raise UserError(f"{option_name} must be FIELD=COLUMN, with FIELD one of: {field_names}.")
    aliases_by_field |= {
        field: [normalize_column_name(column)] if column else []
        for field, column in column_by_field.items()
    }

    nonblank_rows = (row for row in read_table_rows(path) if any(map(str.strip, row[1])))
    if len(rows := list(islice(nonblank_rows, max_row_count + 1))) > max_row_count:
        raise UserError(f"{path.name} exceeds the limit of {max_row_count:,} rows.")
    header_line_number, header = _find_list_header(
        path, rows[:_HEADER_SEARCH_ROW_COUNT], aliases_by_field
    )
    layout = _detect_layout(header, aliases_by_field, column_by_field)
    if layout_error := _get_layout_error(layout, column_by_field, option_name):
        raise UserError(f"{path.name}: {layout_error} {describe_header(header)}")
    return [
        _parse_row(
            f"{path.name}:{line_number}", cells, len(header), layout, date_aliases, day_first
        )
        for line_number, cells in rows
        if line_number > header_line_number and cells != header
    ]


def read_roster(
    path: Path, mapping: Sequence[str] = (), day_first: bool = False, option_name: str = "--map"
) -> list[PatientListRow]:
    """Read a roster. A row's status is enrolled, discharged, died, or None to use its dates."""
    rows = read_patient_list(
        path, ROSTER_DATE_ALIASES, mapping, day_first, option_name, MAX_ROSTER_ROW_COUNT
    )
    return list(map(_normalize_roster_row, rows))


def _normalize_roster_row(row: PatientListRow) -> PatientListRow:
    # Databases export a null date as 1900-01-01 or 1970-01-01.
    row.dates = {name: timestamp for name, timestamp in row.dates.items() if timestamp.year > 1970}
    if row.status:
        # Split compound statuses such as "Closed - moved away" or "Discharged (deceased)".
        status_parts = [row.status, *re.split(r"[-\u2013,:;/(]", row.status)]
        statuses = [
            _STATUS_BY_LABEL[label]
            for label in map(normalize_column_name, status_parts)
            if label in _STATUS_BY_LABEL
        ]
        row.status = CaseStatus.DIED if CaseStatus.DIED in statuses else next(iter(statuses), None)
        if not statuses:
            row.is_excluded = not row.dates
            outcome = "the row was left out" if row.is_excluded else "its dates were used"
            row.problems.append(f"the status is not active, discharged or deceased, so {outcome}")
    return row


def _find_list_header(
    path: Path, rows: Sequence[NumberedRow], aliases_by_field: Mapping[str, list[str]]
) -> NumberedRow:
    aliases = {*names for names in aliases_by_field.values()}
    aliases |= {prefix + alias for prefix in _SUBJECT_PREFIXES for alias in aliases}
    # In a single-column list, only the alias distinguishes the header from a title.
    candidate_rows = list(
        dropwhile(lambda row: aliases.isdisjoint(map(normalize_column_name, row[1])), rows)
    )
    header_row, _ = find_header_by_aliases(candidate_rows or rows, aliases, path.name)
    return header_row


def _detect_layout(
    header: Sequence[str],
    aliases_by_field: Mapping[str, list[str]],
    column_by_field: Mapping[str, str],
) -> dict[str, int]:
    index_by_name: dict[str, int] = {}
    for index, column in enumerate(header):
        index_by_name.setdefault(normalize_column_name(column), index)
    index_by_name = {
        _SUBJECT_PREFIX_PATTERN.sub("", name): index for name, index in index_by_name.items()
    } | index_by_name
    layout: dict[str, int] = {}
    for field in dict.fromkeys([*column_by_field, *aliases_by_field]):
        column_indexes = [
            index_by_name[name] for name in aliases_by_field[field] if name in index_by_name
        ]
        if unused_indexes := [index for index in column_indexes if index not in layout.values()]:
            layout[field] = unused_indexes[0]
    return layout


def _get_layout_error(
    layout: Mapping[str, int], column_by_field: Mapping[str, str], option_name: str
) -> str | None:
    for field, column in column_by_field.items():
        if column and field not in layout:
            return f"{option_name} {field}={column} does not match any column in the header."
    if layout.keys() & {"patient_id", "full_name"} or layout.keys() >= {"first_name", "last_name"}:
        return None
    return (
        f"no column identifies the patient. Name it with {option_name} patient_id=COLUMN, or with "
        f"{option_name} full_name=COLUMN {option_name} birth_date=COLUMN."
    )


def _parse_row(
    location: str,
    cells: Sequence[str],
    column_count: int,
    layout: Mapping[str, int],
    date_aliases: Mapping[str, str],
    day_first: bool,
) -> PatientListRow:
    if any(map(str.strip, cells[column_count:])):
        return PatientListRow(
            position=location, problems=["too many cells; quote text with commas"]
        )
    parser_by_field: dict[str, Callable[[str], object]] = {
        "patient_id": parse_identifier,
        "birth_date": lambda text: parse_birth_date(text, day_first, date.today(), None),
        **dict.fromkeys(date_aliases, lambda text: parse_timestamp(text, day_first)),
    }
    fields: dict[str, Any] = {}
    problems = []
    for field, index in layout.items():
        clean_text = CLEANER_BY_FIELD.get(field, clean_cell)
        try:
            if index < len(cells) and (text := clean_text(cells[index])):
                fields[field] = parser_by_field.get(field, str)(text)
        except DateOrderError:
            # The roster page matches this text to replace the option with its checkbox.
            hint = "Leave out --day-first" if day_first else "Add --day-first"
            raise UserError(
                f"{location}: a date has its day and month swapped. "
                f"{hint} if all dates do, or correct it."
            ) from None
        except ValueError, OverflowError:
            problems.append(f"{field} could not be read")
    if name := fields.pop("full_name", None):
        fields = _parse_full_name(name) | fields
    dates = {field: fields.pop(field) for field in date_aliases if field in fields}
    return PatientListRow(position=location, dates=dates, problems=problems, **fields)


def _parse_full_name(name: str) -> dict[str, str]:
    if any(map(str.isdigit, name)):
        return {"patient_id": name}
    return dict(zip(("first_name", "last_name"), split_full_name(name), strict=True))
