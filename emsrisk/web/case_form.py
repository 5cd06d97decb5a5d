"""Validates the case update form and applies it to a case."""

from datetime import UTC, date, datetime, time, timedelta

from pydantic import BaseModel

from emsrisk_core.domain.referrals.cases import transition_case
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.cases import (
    CLIENT_STATUSES,
    IN_PROGRESS_STATUSES,
    OPEN_STATUSES,
    TERMINAL_STATUSES,
    Case,
    CaseStatus,
)
from schemas.errors import UserError

MAX_NOTE_LENGTH = 5_000
MAX_FUTURE_YEARS = 5
UNASSIGNED = "-"  # not a valid username


class CaseUpdateForm(BaseModel):
    """Raw form values, kept for redisplay after an error. A blank field changes nothing."""

    revision: int = 0
    status: CaseStatus | None = None
    note: str = ""
    follow_up: str = ""
    followed_up: bool = False
    snooze: str = ""
    assignee: str = ""
    paramedic: str = ""
    why: str = ""

    @property
    def note_text(self) -> str:
        """The note to store. Raises UserError if it is incomplete or exceeds MAX_NOTE_LENGTH."""
        text = self.note.strip()
        if self.status is CaseStatus.CREW_REFERRAL:
            if not (self.paramedic.strip() and self.why.strip()):
                raise UserError("Say which paramedic made the referral, and why.")
            text = f"Referred by {self.paramedic.strip()}: {self.why.strip()}\n{text}".strip()
        # Browsers count a line break as one character for maxlength, but submit CRLF.
        if len(text := text.replace("\r\n", "\n")) > MAX_NOTE_LENGTH:
            raise UserError(f"A note holds up to {MAX_NOTE_LENGTH:,} characters. Split it in two.")
        return text


def get_allowed_statuses(case: Case) -> list[CaseStatus]:
    """Return the valid transitions from `case.status`. A terminal status can only be undone."""
    if case.status in TERMINAL_STATUSES:
        return []
    excluded_statuses = {CaseStatus.NEW, CaseStatus.OPTED_OUT}
    excluded_statuses |= (
        IN_PROGRESS_STATUSES | {CaseStatus.SNOOZED}
        if case.status in CLIENT_STATUSES
        else {CaseStatus.DISCHARGED}
    )
    return [status for status in CaseStatus if status not in excluded_statuses]


def apply_case_update(form: CaseUpdateForm, case: Case, state: SystemState, actor: str) -> Case:
    changes: dict[str, object] = {}
    if status := form.status:
        if status not in get_allowed_statuses(case):
            raise UserError("That cannot follow from where the case stands now. Choose again.")
        has_snooze_date = status is CaseStatus.SNOOZED and form.snooze
        hold_until = (
            _parse_future_date(form.snooze, time.min, state, "snooze") if has_snooze_date else None
        )
        case = transition_case(case, status, state.now, state.settings.team, hold_until)
        # A crew referral is not assigned to `actor`, who only entered it.
        if status in OPEN_STATUSES - {CaseStatus.CREW_REFERRAL} and not case.assignee:
            changes["assignee"] = actor
    if form.followed_up:
        changes["follow_up_at"] = None
    if form.follow_up:
        if case.status not in OPEN_STATUSES:
            raise UserError("Only an open case has a follow-up. Clear the date, or take it up.")
        changes["follow_up_at"] = _parse_future_date(form.follow_up, time.max, state, "follow-up")
    if form.assignee:
        changes["assignee"] = None if form.assignee == UNASSIGNED else form.assignee
    return case.model_copy(update=changes)


def _parse_future_date(text: str, time_of_day: time, state: SystemState, field_label: str) -> int:
    try:
        parsed_date = date.fromisoformat(text)
    except ValueError:
        raise UserError(f"Write the {field_label} date as YYYY-MM-DD.") from None
    now = datetime.fromtimestamp(state.now, state.timezone or UTC)
    parsed_datetime = datetime.combine(parsed_date, time_of_day, now.tzinfo)
    if not now <= parsed_datetime <= now + timedelta(366 * MAX_FUTURE_YEARS):
        raise UserError(
            f"The {field_label} date must be still to come, within {MAX_FUTURE_YEARS} years. "
            f"Today is {now:%b} {now.day}, {now.year}."
        )
    return int(parsed_datetime.timestamp())
