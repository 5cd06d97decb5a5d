"""Case state and status groups. Timestamps are Unix seconds."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field


class CaseStatus(StrEnum):
    NEW = "new"
    CREW_REFERRAL = "crew_referral"
    IN_REVIEW = "in_review"
    OUTREACH_ATTEMPTED = "outreach_attempted"
    ENROLLED = "enrolled"
    CONNECTED = "connected"
    DISCHARGED = "discharged"
    SNOOZED = "snoozed"
    DECLINED = "declined"
    UNREACHABLE = "unreachable"
    MOVED = "moved"
    IN_FACILITY = "in_facility"
    WRONG_PERSON = "wrong_person"
    DIED = "died"
    OPTED_OUT = "opted_out"


IN_PROGRESS_STATUSES = {
    CaseStatus.CREW_REFERRAL,
    CaseStatus.IN_REVIEW,
    CaseStatus.OUTREACH_ATTEMPTED,
}
CLIENT_STATUSES = {CaseStatus.ENROLLED, CaseStatus.CONNECTED}
OPEN_STATUSES = IN_PROGRESS_STATUSES | CLIENT_STATUSES
DISMISSED_STATUSES = {
    CaseStatus.SNOOZED,
    CaseStatus.DECLINED,
    CaseStatus.UNREACHABLE,
    CaseStatus.MOVED,
    CaseStatus.IN_FACILITY,
    CaseStatus.WRONG_PERSON,
}
TERMINAL_STATUSES = {CaseStatus.DIED, CaseStatus.OPTED_OUT}


class Case(BaseModel):
    model_config = ConfigDict(frozen=True)

    status: CaseStatus = CaseStatus.NEW
    since: int = Field(0, description="Timestamp of the transition to `status`.")
    hold_until: int = Field(0, description="No referral is raised before this timestamp.")
    enrolled_at: int | None = Field(None, description="Timestamp of the first enrolment.")
    client_since: int | None = Field(None, description="Start timestamp of the current enrolment.")
    discharged_at: int | None = Field(None, description="Timestamp of the latest discharge.")
    assignee: str | None = Field(None, description="Name of the assigned user.")
    follow_up_at: int | None = None
    revision: int = Field(0, description="Incremented on every change.")
