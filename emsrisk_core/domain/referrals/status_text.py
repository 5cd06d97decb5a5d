"""Explains to the team why a patient was or was not referred."""

from datetime import datetime

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.models.scoring import RiskAssessment
from emsrisk_core.domain.records.visit import UNKNOWN_AGE
from emsrisk_core.domain.referrals.policy import CLOSED_LANE_THRESHOLD, RELAPSE_WINDOW_DAYS
from schemas.cases import CLIENT_STATUSES, IN_PROGRESS_STATUSES, Case, CaseStatus

_HOLD_REASON_BY_STATUS = {
    CaseStatus.SNOOZED: "the team snoozed them",
    CaseStatus.DECLINED: "they declined help",
    CaseStatus.UNREACHABLE: "they could not be reached",
    CaseStatus.MOVED: "they have moved away",
    CaseStatus.IN_FACILITY: "they are in a facility",
    CaseStatus.WRONG_PERSON: "the team found this to be the wrong person",
}


def explain_referral_status(
    context: ScoringContext,
    assessment: RiskAssessment,
    row: int,
    *,
    case: Case,
    is_referred: bool,
    threshold: float,
    as_of: int,
) -> str:
    """Return one sentence. If several conditions block a referral, report the most persistent."""
    if case.status is CaseStatus.OPTED_OUT:
        return "Never referred, because they have opted out."
    if assessment.aggregates.is_dead[row] or case.status is CaseStatus.DIED:
        return "Not referred, because they have died."
    if case.status in CLIENT_STATUSES:
        return "Already a client, so a call is flagged instead of referred."
    if case.status in IN_PROGRESS_STATUSES:
        return "The team has taken this up, so no new referral is needed."
    if as_of < case.hold_until and case.status in _HOLD_REASON_BY_STATUS:
        hold_end = datetime.fromtimestamp(case.hold_until, context.timezone)
        reason = _HOLD_REASON_BY_STATUS[case.status]
        return (
            f"Not referred before {hold_end:%b} {hold_end.day}, {hold_end.year}, because {reason}."
        )
    if is_referred:
        return "Referred, and waiting for the team to take it up."
    if not assessment.is_eligible[row]:
        return f"Not referred, because {_explain_ineligibility(context, assessment, row)}."
    if threshold >= CLOSED_LANE_THRESHOLD:
        return "Not referred, because the team gives no places to this lane."
    if assessment.score[row] < threshold:
        return "Not referred, because the team's few places go to people who rank higher."
    return "Not referred yet: they qualify, and a referral is raised when a live call comes in."


def _explain_ineligibility(context: ScoringContext, assessment: RiskAssessment, row: int) -> str:
    aggregates = assessment.aggregates
    team = context.team
    if aggregates.age[row] != UNKNOWN_AGE and aggregates.age[row] < team.minimum_age:
        return f"they are under the team's minimum age of {team.minimum_age}"
    if not aggregates.days_since_last[row] <= team.recent_call_days:
        return f"they have not called in the last {team.recent_call_days} days"
    return (
        f"a former client returns only after {team.relapse_calls} calls "
        f"in {RELAPSE_WINDOW_DAYS} days since being discharged"
    )
