"""Builds the equity cohort: referrals simulated at the team's budget, and observed need."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from batch.backtest.follow_up import compute_referral_outcomes
from batch.evaluation.equity.audit import EquityCohort
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from schemas.alerts import Lane
from schemas.settings.county import SuperUserSettings


@dataclass(frozen=True)
class ScoredCalls:
    """Eligible patients' calls in a period, with out-of-sample scores at the time of each call."""

    start: int
    until: int
    patients: IntArray
    timestamps: IntArray
    is_established: BoolArray
    score: FloatArray
    risk: FloatArray

    def rescore_calls(self, scorer: RiskScorer, histories: Histories) -> Self:
        assessment = scorer.assess_patients(histories, self.patients, self.timestamps)
        return replace(self, score=assessment.score, risk=assessment.risk)


def compute_need_call_threshold(rule: SuperUserSettings) -> int:
    """Return the annual super user threshold of `rule`, scaled to `rule.horizon_days`."""
    return max(1, round(rule.calls_in_calendar_year * rule.horizon_days / 365))


def build_equity_cohort(
    calls: ScoredCalls, histories: Histories, scorer: RiskScorer
) -> EquityCohort:
    patients, cohort_indexes = np.unique(calls.patients, return_inverse=True)
    outcomes = compute_referral_outcomes(
        histories, calls.patients, calls.timestamps, scorer.context
    )
    call_threshold = compute_need_call_threshold(scorer.context.super_user)
    is_frequent_caller = outcomes.later_call_counts >= call_threshold
    is_in_need = np.where(calls.is_established, is_frequent_caller, outcomes.became_super_user)
    has_risk = ~np.isnan(calls.risk)

    def sum_by_patient(values: FloatArray | BoolArray) -> FloatArray:
        return np.bincount(cohort_indexes, values, len(patients)).astype(np.float64)

    return EquityCohort(
        patients,
        _simulate_referrals(calls, cohort_indexes, len(patients), scorer),
        sum_by_patient(is_in_need) > 0,
        sum_by_patient(np.nan_to_num(calls.risk)),
        sum_by_patient(has_risk & outcomes.became_super_user),
    )


def _simulate_referrals(
    calls: ScoredCalls, cohort_indexes: IntArray, patient_count: int, scorer: RiskScorer
) -> BoolArray:
    """Return a mask of the patients referred, each in at most one lane.

    A lane in `team.thresholds` uses that threshold. Any other lane refers the highest-scored
    patients, up to its referral budget.
    """
    team = scorer.context.team
    years = (calls.until - calls.start) / (365 * SECONDS_PER_DAY)
    is_referred = np.zeros(patient_count, bool)
    for lane in (Lane.RISING, Lane.ESTABLISHED):
        rows = (calls.is_established == (lane is Lane.ESTABLISHED)) & ~is_referred[cohort_indexes]
        max_scores = np.full(patient_count, -np.inf)
        np.maximum.at(max_scores, cohort_indexes[rows], calls.score[rows])
        if lane in team.thresholds:
            is_referred |= max_scores >= team.thresholds[lane]
        else:
            budget = round(team.get_annual_referral_budget(lane) * years)
            top_patients = np.argsort(-max_scores, kind="stable")[:budget]
            is_referred[
                top_patients[max_scores[top_patients] >= scorer.get_min_threshold(lane)]
            ] = True
    return is_referred
