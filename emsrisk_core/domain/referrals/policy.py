"""The referral state machine: eligibility, thresholds, withdrawals and their alerts."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from itertools import compress

import numpy as np

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.models.scoring import MIN_REFERRAL_CALLS, RiskAssessment, RiskScorer
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, IntArray
from emsrisk_core.domain.records.history import Histories
from schemas.alerts import Alert, AlertKind, Lane, Referral
from schemas.cases import CLIENT_STATUSES, IN_PROGRESS_STATUSES, TERMINAL_STATUSES, Case, CaseStatus

# The threshold of a lane with no slots. It is finite because JSON has no infinity.
CLOSED_LANE_THRESHOLD = 1e9
RELAPSE_WINDOW_DAYS = 90
_REFERRAL_BLOCKING_STATUSES = IN_PROGRESS_STATUSES | CLIENT_STATUSES | TERMINAL_STATUSES
_DEFAULT_CASE = Case()


def compute_default_thresholds(context: ScoringContext) -> dict[Lane, float]:
    """Return call-count thresholds: half the annual super-user count, and the full count."""
    annual_call_count = context.super_user.calls_in_calendar_year
    call_counts_by_lane = {
        Lane.RISING: math.ceil(annual_call_count / 2),
        Lane.ESTABLISHED: annual_call_count,
    }
    thresholds_by_lane = {
        lane: float(max(count, MIN_REFERRAL_CALLS))
        if context.team.get_lane_share(lane)
        else CLOSED_LANE_THRESHOLD
        for lane, count in call_counts_by_lane.items()
    }
    return thresholds_by_lane | context.team.thresholds


@dataclass(frozen=True)
class ReferralPolicy:
    """Decides referrals for assessment rows in time order. A patient may have several rows."""

    scorer: RiskScorer
    thresholds: Mapping[Lane, float]
    patients: Sequence[str]
    as_of: IntArray
    assessment: RiskAssessment
    cases_by_row: Mapping[int, Case]

    def get_candidate_rows(self, corrected_patients: Collection[str]) -> list[int]:
        """Return rows that may change a referral, including all rows of `corrected_patients`."""
        is_candidate = (
            self._meets_threshold | self.assessment.aggregates.is_dead | self._is_inactive
        )
        is_candidate[list(self.cases_by_row)] = True
        if corrected_patients:
            is_candidate |= np.array([patient in corrected_patients for patient in self.patients])
        rows: list[int] = np.flatnonzero(is_candidate).tolist()
        return rows

    def decide_referrals(
        self, rows: Sequence[int], referrals: Mapping[str, Referral], may_refer: bool
    ) -> Iterator[tuple[str, Referral, Alert | None]]:
        """Yield (patient, new referral state, alert or None) for each state change."""
        referrals = dict(referrals)
        # A batch can contain both a call and the patient's later death.
        dead_patients = set(compress(self.patients, self.assessment.aggregates.is_dead.tolist()))
        for row in rows:
            patient, alert = self.patients[row], None
            referral = referrals.get(patient)
            if referral and referral.open:
                # Enrolment closes a referral without a withdrawal alert.
                if self.cases_by_row.get(row, _DEFAULT_CASE).status not in CLIENT_STATUSES:
                    if not (reason := self._get_withdrawal_reason(row, referral)):
                        continue
                    alert = self._build_alert(row, "withdrawn", referral.number, [reason])
                    alert.lane = referral.alert.lane
                changes = {"open": False, "closed_at": int(self.as_of[row])}
                referrals[patient] = referral.model_copy(update=changes)
            elif (
                may_refer
                and self._meets_threshold[row]
                and patient not in dead_patients
                and self._has_call_since_closure(row, referral)
            ):
                referral_number = referral.number + 1 if referral else 1
                alert = self._build_alert(
                    row, "referral", referral_number, self._build_reasons(row)
                )
                call_count = self.assessment.aggregates.calls_total[row]
                referrals[patient] = Referral(
                    number=referral_number, open=True, calls=call_count, alert=alert
                )
            else:
                continue
            yield patient, referrals[patient], alert

    def build_client_call_alerts(self, new_calls: Sequence[tuple[str, int]]) -> Iterator[Alert]:
        rows_by_client = {
            self.patients[row]: row
            for row, case in self.cases_by_row.items()
            if case.status in CLIENT_STATUSES
        }
        max_age_seconds = self.scorer.context.team.recent_call_days * SECONDS_PER_DAY
        for patient, timestamp in new_calls if rows_by_client else ():
            if (row := rows_by_client.get(patient)) is not None:
                client_since = self.cases_by_row[row].client_since or 0
                if timestamp >= max(client_since, self.as_of[row] - max_age_seconds):
                    call_summary = self.scorer.explain_score(self.assessment, row)[0]
                    reasons = ["A client has called", call_summary]
                    yield self._build_alert(row, "client_called", timestamp, reasons)

    @cached_property
    def _meets_threshold(self) -> BoolArray:
        assessment = self.assessment
        thresholds = np.where(
            assessment.is_established,
            self.thresholds[Lane.ESTABLISHED],
            self.thresholds[Lane.RISING],
        )
        meets_threshold: BoolArray = assessment.is_eligible & (assessment.score >= thresholds)
        return meets_threshold

    @cached_property
    def _is_inactive(self) -> BoolArray:
        return self.assessment.aggregates.inactive_days > self.scorer.context.team.quiet_days

    def _has_call_since_closure(self, row: int, closed_referral: Referral | None) -> bool:
        days_since_last = self.assessment.aggregates.days_since_last[row]
        last_call_at = self.as_of[row] - days_since_last * SECONDS_PER_DAY
        return not closed_referral or round(last_call_at) >= closed_referral.closed_at

    def _build_reasons(self, row: int) -> list[str]:
        is_former_client = bool(self.cases_by_row.get(row, _DEFAULT_CASE).discharged_at)
        return build_referral_reasons(self.scorer, self.assessment, row, is_former_client)

    def _get_withdrawal_reason(self, row: int, referral: Referral) -> str | None:
        aggregates = self.assessment.aggregates
        case = self.cases_by_row.get(row, _DEFAULT_CASE)
        if aggregates.is_dead[row] or case.status is CaseStatus.DIED:
            return "The patient has died"
        if case.status in IN_PROGRESS_STATUSES:
            return None
        was_discharged = (case.discharged_at or 0) > referral.alert.raised_at.timestamp()
        if was_discharged or is_referral_blocked(case, self.as_of[row]):
            return "The team has closed it"
        if self._is_inactive[row]:
            return f"No call in {self.scorer.context.team.quiet_days} days"
        if aggregates.calls_total[row] < referral.calls and not self._meets_threshold[row]:
            return "Calls that led to the referral were voided or moved to another patient"
        return None

    def _build_alert(self, row: int, kind: AlertKind, number: int, reasons: list[str]) -> Alert:
        patient = self.patients[row]
        assessment = self.assessment
        lane = assessment.get_lane(row)
        return Alert(
            alert_id=derive_alert_id(patient, kind, number),
            kind=kind,
            patient=patient,
            lane=lane,
            raised_at=datetime.fromtimestamp(self.as_of[row], self.scorer.context.timezone),
            score=assessment.score[row],
            threshold=self.thresholds[lane],
            risk=convert_nan_to_none(assessment.risk[row]),
            batch_risk=convert_nan_to_none(assessment.batch_risk[row]),
            online_risk=convert_nan_to_none(assessment.online_risk[row]),
            reasons=reasons,
            model=self.scorer.model_version,
        )


def convert_nan_to_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def assess_with_cases(
    scorer: RiskScorer,
    histories: Histories,
    patients: IntArray,
    as_of: IntArray,
    cases_by_row: Mapping[int, Case],
) -> RiskAssessment:
    """Assess the rows, and adjust eligibility, lane and score for those in `cases_by_row`."""
    assessment = scorer.assess_patients(histories, patients, as_of)
    is_eligible = assessment.is_eligible.copy()
    is_established = assessment.is_established.copy()
    score = assessment.score.copy()
    for row, case in cases_by_row.items():
        is_eligible[row] &= not is_referral_blocked(case, as_of[row])
        if case.discharged_at:
            patient, now = patients[row : row + 1], as_of[row : row + 1]
            window_start = (now - RELAPSE_WINDOW_DAYS * SECONDS_PER_DAY).clip(case.discharged_at)
            start = histories.find_end_indexes(patient, window_start)
            call_counts = histories.find_end_indexes(patient, now) - start
            is_eligible[row] &= call_counts[0] >= scorer.context.team.relapse_calls
            is_established[row] = True
            score[row] = assessment.expected_calls[row] if scorer.model else score[row]
    return replace(assessment, is_eligible=is_eligible, is_established=is_established, score=score)


def build_referral_reasons(
    scorer: RiskScorer, assessment: RiskAssessment, row: int, is_former_client: bool
) -> list[str]:
    reasons = scorer.explain_score(assessment, row)
    if is_former_client:
        return ["A former client whose calls have climbed again", *reasons[:3]]
    return reasons


def is_referral_blocked(case: Case, as_of: int) -> bool:
    return case.status in _REFERRAL_BLOCKING_STATUSES or as_of < case.hold_until


def derive_alert_id(patient: str, kind: str, *discriminators: object) -> str:
    """The id is deterministic, so that consumers can deduplicate replayed alerts."""
    return sha256("|".join(map(str, (patient, kind, *discriminators))).encode()).hexdigest()[:24]


def build_erasure_withdrawal(patient: str, referral: Referral, now: int) -> Alert:
    """The alert has no score or risk, because the log and the topic retain it after the erasure."""
    changes = {
        "alert_id": derive_alert_id(patient, "withdrawn", referral.number),
        "kind": "withdrawn",
        "patient": patient,
        "raised_at": datetime.fromtimestamp(now, referral.alert.raised_at.tzinfo),
        "score": 0.0,
        "reasons": ["The patient's records were erased"],
    }
    cleared_risks = dict.fromkeys(("risk", "batch_risk", "online_risk"))
    return referral.alert.model_copy(update=changes | cleared_risks)
