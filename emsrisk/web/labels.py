"""Display text for case statuses and lanes."""

from schemas.alerts import Lane
from schemas.cases import CaseStatus

LABEL_BY_STATUS = {
    CaseStatus.NEW: "No case",
    CaseStatus.CREW_REFERRAL: "Referred by a paramedic",
    CaseStatus.IN_REVIEW: "In review",
    CaseStatus.OUTREACH_ATTEMPTED: "Outreach attempted",
    CaseStatus.ENROLLED: "Enrolled",
    CaseStatus.CONNECTED: "Connected to services",
    CaseStatus.DISCHARGED: "Discharged",
    CaseStatus.SNOOZED: "Snoozed",
    CaseStatus.DECLINED: "Declined",
    CaseStatus.UNREACHABLE: "Unreachable",
    CaseStatus.MOVED: "Moved",
    CaseStatus.IN_FACILITY: "In a facility",
    CaseStatus.WRONG_PERSON: "Wrong person",
    CaseStatus.DIED: "Died",
    CaseStatus.OPTED_OUT: "Opted out",
}
DESCRIPTION_BY_LANE = {
    Lane.RISING: "On the way to calling often. Early help may change that.",
    Lane.ESTABLISHED: "Calling often already, or former clients calling again.",
}
