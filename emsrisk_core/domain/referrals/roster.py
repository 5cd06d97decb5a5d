"""Applies a patient's roster rows to their case."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.referrals.policy import RELAPSE_WINDOW_DAYS
from schemas.cases import CLIENT_STATUSES, TERMINAL_STATUSES, Case, CaseStatus
from schemas.events import convert_to_epoch_seconds
from schemas.patients import DISCHARGED_ON_FIELD, ENROLLED_ON_FIELD, PatientListRow


@dataclass(frozen=True)
class EnrolmentSummary:
    """The combination of a patient's roster rows. A timestamp that they omit is None."""

    status: CaseStatus  # enrolled, discharged or died
    first_enrolled_at: int | None
    last_enrolled_at: int | None
    discharged_at: int | None


def summarize_enrolments(
    rows: Sequence[PatientListRow], timezone: tzinfo, now: int
) -> EnrolmentSummary:
    """Each row is one enrolment period. An ambiguous row means enrolled, which blocks referrals."""
    periods = [_parse_enrolment_period(row, timezone, now) for row in rows]
    start_timestamps = [period.last_enrolled_at for period in periods if period.last_enrolled_at]
    last_enrolled_at = max(start_timestamps, default=None)
    discharged_at = max(filter(None, (period.discharged_at for period in periods)), default=None)
    if any(period.status is CaseStatus.DIED for period in periods):
        status = CaseStatus.DIED
    elif open_periods := [period for period in periods if period.status is CaseStatus.ENROLLED]:
        status = CaseStatus.ENROLLED
        last_enrolled_at = max(period.last_enrolled_at or 0 for period in open_periods) or None
    else:
        status = CaseStatus.DISCHARGED
    first_enrolled_at = min(start_timestamps, default=None)
    return EnrolmentSummary(status, first_enrolled_at, last_enrolled_at, discharged_at)


def is_superseded_by_case(summary: EnrolmentSummary, case: Case, is_set_by_team: bool) -> bool:
    """Return whether `case` takes precedence. `is_set_by_team` is true if a user set its status."""
    if case.status in TERMINAL_STATUSES:
        return summary.status is not case.status
    if summary.status is CaseStatus.DIED:
        return is_set_by_team and case.since > (summary.discharged_at or 0)
    if summary.status is CaseStatus.ENROLLED:
        if case.status in CLIENT_STATUSES or not case.discharged_at:
            return False
        if summary.last_enrolled_at:
            return case.discharged_at > summary.last_enrolled_at
        return is_set_by_team
    if case.status not in CLIENT_STATUSES:
        return False
    if summary.discharged_at:
        return case.since > summary.discharged_at
    return is_set_by_team or case.since > (summary.last_enrolled_at or case.since)


def apply_enrolment_summary(
    summary: EnrolmentSummary, case: Case, now: int, is_set_by_team: bool = False
) -> Case:
    """Return `case` updated by `summary`. The operation is idempotent."""
    if (
        not is_superseded_by_case(summary, case, is_set_by_team)
        and case.status not in TERMINAL_STATUSES
    ):
        case = case.model_copy(update=_compute_case_changes(summary, case, now))
    enrolment_timestamps = list(filter(None, (case.enrolled_at, summary.first_enrolled_at)))
    # Without an enrolment date, calls are censored from the earliest known date as a client.
    fallback_timestamps = filter(None, (case.client_since, case.discharged_at))
    enrolled_at = min(enrolment_timestamps or fallback_timestamps, default=None)
    return case.model_copy(update={"enrolled_at": enrolled_at})


def _compute_case_changes(summary: EnrolmentSummary, case: Case, now: int) -> dict[str, object]:
    cleared_fields = {"client_since": None, "follow_up_at": None, "hold_until": 0}
    discharged_at = max(case.discharged_at or 0, summary.discharged_at or 0) or None
    if summary.status is CaseStatus.DIED:
        return cleared_fields | {"status": CaseStatus.DIED, "since": summary.discharged_at or now}
    if summary.status is CaseStatus.ENROLLED:
        if case.status in CLIENT_STATUSES:
            return {}
        started_at = summary.last_enrolled_at or now
        client_fields = {
            "status": CaseStatus.ENROLLED,
            "since": started_at,
            "client_since": started_at,
        }
        return client_fields | {"hold_until": 0, "discharged_at": discharged_at}
    if case.status in CLIENT_STATUSES:
        discharged_at = summary.discharged_at or now
    # An undated discharge is backdated, so that all calls in the relapse window count.
    discharged_at = discharged_at or max(
        now - RELAPSE_WINDOW_DAYS * SECONDS_PER_DAY, summary.last_enrolled_at or 0
    )
    if case.status in {CaseStatus.NEW, *CLIENT_STATUSES} or case.since < (
        summary.discharged_at or 0
    ):
        return cleared_fields | {
            "status": summary.status,
            "since": discharged_at,
            "discharged_at": discharged_at,
        }
    return {"discharged_at": discharged_at}


def _parse_enrolment_period(row: PatientListRow, timezone: tzinfo, now: int) -> EnrolmentSummary:
    timestamps_by_field = {
        name: int(convert_to_epoch_seconds(value, timezone)) for name, value in row.dates.items()
    }
    started_at, ended_at = (
        timestamps_by_field.get(ENROLLED_ON_FIELD),
        timestamps_by_field.get(DISCHARGED_ON_FIELD),
    )
    # A future discharge is only planned; one before the enrolment ended an earlier period.
    has_ended = ended_at is not None and (started_at or 0) <= ended_at <= now
    status = CaseStatus(row.status or (CaseStatus.DISCHARGED if has_ended else CaseStatus.ENROLLED))
    started_at = started_at and min(started_at, now)
    discharged_at = ended_at if has_ended and status is not CaseStatus.ENROLLED else None
    return EnrolmentSummary(status, started_at, started_at, discharged_at)
