"""The reader base class, and the partial records that readers yield before linking."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from schemas.errors import format_validation_error
from schemas.events import Cause, Encounter, Member, Rejection
from schemas.ingestion import FileReadSummary

type HospitalParseResult = Encounter | Member | Rejection | None

DEFAULT_DIAGNOSIS_RANK = 1e9
BILLED_COST_PREFIX = "billed:"  # marks a cost component that counts only if there is no payment


class PartialRecord(NamedTuple):
    line_number: int
    result: HospitalParseResult
    is_skipped: bool = False
    """True for an outpatient encounter. Its id is indexed so that its details are skipped too."""
    is_detail: bool = False
    """True if the record belongs to an encounter that another row defines."""
    diagnosis_rank: float | None = None
    """Rank of the record's first diagnosis in the encounter. The lowest rank is the principal."""
    cost_component_id: str | None = None
    """Identifies the record's component of the encounter cost, such as a claim segment."""
    member_alias: str | None = None
    """The id by which other records reference this member, if it is not the mrn."""
    condition_id: str | None = None
    """The id of a diagnosis or, for an encounter, the id of its principal diagnosis."""
    claim_line_id: str | None = None
    """Identifies a claim line across files. A skipped line is kept if its claim is indexed."""


class HospitalFileReader:
    """Reader of one file. Each iteration rereads it, and raises UserError if it is invalid."""

    has_members = False
    has_multirow_encounters = False
    """True if an encounter can span rows: details, ranked diagnoses or cost components."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.invalid_value_counts: Counter[str] = Counter()
        self.column_names_by_field: dict[str, str] = {}
        self.ignored_columns: list[str] = []

    def __iter__(self) -> Iterator[PartialRecord]:
        raise NotImplementedError

    def iter_members(self) -> Iterator[PartialRecord]:
        """Return an iterator over all member records. It can include other records."""
        return iter(self if self.has_members else ())

    def get_read_summary(self) -> FileReadSummary:
        return FileReadSummary(
            name=self.path.name,
            columns=self.column_names_by_field,
            ignored=self.ignored_columns,
            blanked=self.invalid_value_counts,
        )


def validate_event_fields(fields: Mapping[str, Any]) -> Encounter | Member | Rejection:
    model = Member if fields.get("kind") == "coverage" else Encounter
    try:
        return model.model_validate(
            {name: value for name, value in fields.items() if value not in (None, "")}
        )
    except ValidationError as error:
        return build_rejection(format_validation_error(error))


def build_rejection(reason: str) -> Rejection:
    return Rejection(cause=Cause.INVALID, reason=reason)


def resolve_death_date(died_on: date | None, reported_on: date | None, source_field: str) -> date:
    """Return `died_on`, or else `reported_on` as an upper bound of the date of death."""
    for candidate in (died_on, reported_on and min(reported_on, date.today())):
        if candidate and 1970 < candidate.year < 2090:  # other years are placeholders
            return candidate
    raise ValueError(
        f"{source_field}: the patient has died, but has no valid death date or report timestamp"
    )


def derive_encounter_id(fields: Mapping[str, Any], timestamp: datetime) -> str | None:
    """Hash the patient's identity and `timestamp`. Return None if there is no identity."""
    identity = fields.get("mrn") or fields.get("patient_id")
    if not identity and fields.get("last_name"):
        identity = [
            str(fields.get(field) or "") for field in ("first_name", "last_name", "birth_date")
        ]
    key = f"{identity}|{timestamp.isoformat()}".casefold()
    if not identity:
        return None
    return "derived-" + hashlib.blake2b(key.encode(), digest_size=10).hexdigest()
