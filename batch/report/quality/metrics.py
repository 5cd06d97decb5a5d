"""Disclosable metrics of the holdout scores against the super user outcome."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from batch.backtest.follow_up import (
    MIN_FOLLOW_UP_FRACTION,
    compute_follow_up_fraction,
    compute_referral_outcomes,
)
from batch.backtest.policies import BacktestPolicy
from batch.backtest.replay import BacktestReplay
from batch.backtest.slot_assignment import EMPTY_SLOT
from batch.evaluation.suppression import select_disclosable_indexes
from emsrisk_core.domain.features.definitions import FeatureGroup
from emsrisk_core.domain.features.extraction import compute_aggregates
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE

_CURVE_POINT_COUNT = 60
_RISK_BIN_EDGES = (0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0)
_MAX_EXPLAINED_REFERRALS = 100


@dataclass(frozen=True)
class LabeledCalls:
    """Model-scored calls with known outcomes by patients not yet super users, oldest first."""

    patients: IntArray
    score: FloatArray
    risk: FloatArray
    past_year_call_counts: IntArray  # in the 365 days up to the call
    became_super_user: BoolArray
    later_call_counts: IntArray

    @classmethod
    def from_replay(cls, replay: BacktestReplay) -> Self:
        holdout = replay.holdout_scores
        histories = replay.population.histories
        context = replay.context
        follow_up_fractions = compute_follow_up_fraction(histories, holdout.timestamps, context)
        has_follow_up = follow_up_fractions >= MIN_FOLLOW_UP_FRACTION
        rows = np.flatnonzero(has_follow_up & ~np.isnan(holdout.risk))
        rows = rows[np.argsort(holdout.timestamps[rows], kind="stable")]
        patients, timestamps = holdout.patients[rows], holdout.timestamps[rows]
        outcomes = compute_referral_outcomes(histories, patients, timestamps, context)
        start_indexes = histories.find_end_indexes(patients, timestamps - 365 * SECONDS_PER_DAY)
        past_year_counts = histories.find_end_indexes(patients, timestamps) - start_indexes
        scores = holdout.score[rows], holdout.risk[rows]
        return cls(
            patients,
            *scores,
            past_year_counts,
            outcomes.became_super_user,
            outcomes.later_call_counts,
        )

    def find_first_crossings(self, threshold: float = -np.inf) -> IntArray:
        """Return the row of each patient's first call with a score of at least `threshold`."""
        rows = np.flatnonzero(self.score >= threshold)
        return rows[np.unique(self.patients[rows], return_index=True)[1]]


class ThresholdMetrics(NamedTuple):
    threshold: float
    people: int
    precision: float
    capture: float
    later_calls: float


class CurvePoint(NamedTuple):
    precision: float
    recall: float
    false_positive_rate: float


class CalibrationBin(NamedTuple):
    people: int
    predicted: float
    observed: float


def compute_threshold_metrics(calls: LabeledCalls, capacities: list[int]) -> list[ThresholdMetrics]:
    """Return the disclosable metrics at the threshold that each of `capacities` implies.

    Each patient is referred at their first call that reaches the threshold.
    """
    max_scores = np.full(calls.patients.max() + 1, -np.inf)
    np.maximum.at(max_scores, calls.patients, calls.score)
    max_scores = np.sort(max_scores[np.isfinite(max_scores)])[::-1]
    cutoffs = {float(max_scores[size - 1]) for size in capacities if size < len(max_scores)}
    thresholds = sorted(cutoffs, reverse=True)
    crossing_rows = [calls.find_first_crossings(threshold) for threshold in thresholds]
    # A patient whose first crossing precedes the outcome by more than the horizon is a false
    # positive, but is in `captured_counts` if a later call with a positive label also crosses.
    captured_counts = [
        len(np.unique(calls.patients[calls.became_super_user & (calls.score >= threshold)]))
        for threshold in (*thresholds, -np.inf)
    ]
    true_positives = [
        *(int(calls.became_super_user[rows].sum()) for rows in crossing_rows),
        captured_counts[-1],
    ]
    referred_counts = [*map(len, crossing_rows), len(max_scores)]
    false_positives = np.subtract(referred_counts, true_positives).tolist()
    return [
        ThresholdMetrics(
            round(thresholds[index], 2),
            referred_counts[index],
            true_positives[index] / referred_counts[index],
            round(captured_counts[index] / captured_counts[-1], 2),
            float(calls.later_call_counts[crossing_rows[index]].mean()),
        )
        for index in select_disclosable_indexes(true_positives, captured_counts, false_positives)
        if index < len(crossing_rows)
    ]


def compute_curve_points(outcome: BoolArray, scores: FloatArray | IntArray) -> list[CurvePoint]:
    """Return the disclosable points of the precision-recall and ROC curves."""
    ranks = np.geomspace(1, len(scores), _CURVE_POINT_COUNT).round().astype(int)
    thresholds = np.unique(np.sort(scores)[-ranks])[::-1]
    threshold_masks = [scores >= threshold for threshold in thresholds]
    true_positives, false_positives = _count_cumulative_positives(outcome, threshold_masks)
    return [
        CurvePoint(
            precision=true_positives[index] / (true_positives[index] + false_positives[index]),
            recall=true_positives[index] / true_positives[-1],
            false_positive_rate=false_positives[index] / false_positives[-1],
        )
        for index in select_disclosable_indexes(true_positives, false_positives)
    ]


def compute_calibration_bins(outcome: BoolArray, risk: FloatArray) -> list[CalibrationBin]:
    """Return bins by descending risk. A bin with a small outcome count merges into the next."""
    threshold_masks = [risk >= edge for edge in _RISK_BIN_EDGES]
    bins = []
    previous_mask = np.zeros(len(risk), bool)
    for index in select_disclosable_indexes(*_count_cumulative_positives(outcome, threshold_masks)):
        if (bin_mask := threshold_masks[index] & ~previous_mask).any():
            predicted, observed = float(risk[bin_mask].mean()), float(outcome[bin_mask].mean())
            bins.append(CalibrationBin(int(bin_mask.sum()), predicted, observed))
        previous_mask = threshold_masks[index]
    return bins


def compute_feature_group_effects(replay: BacktestReplay) -> dict[FeatureGroup, float]:
    """Return each feature group's mean absolute effect on referred scores, as a factor."""
    assigned_patients = replay.assignments_by_policy[BacktestPolicy.EMSRISK].patients[0]
    scorer = replay.simulated_scorer.scorer
    filled_slots = np.flatnonzero(assigned_patients != EMPTY_SLOT)[-_MAX_EXPLAINED_REFERRALS:]
    if not scorer.model or len(filled_slots) < MIN_CELL_SIZE:
        return {}
    histories = replay.population.get_known_histories(
        assigned_patients[filled_slots], replay.plan.until
    )
    rows = np.arange(len(filled_slots))
    slot_times = np.array(replay.plan.slot_times)[filled_slots]
    aggregates = compute_aggregates(histories, rows, slot_times, replay.context)
    factors = [
        list(scorer.compute_group_effects(scorer.model, aggregates.select_rows(row)).values())
        for row in rows[:, None]
    ]
    mean_factors = np.exp(np.abs(np.log(factors)).mean(axis=0))
    return dict(zip(FeatureGroup, mean_factors.tolist(), strict=True))


def _count_cumulative_positives(
    outcome: BoolArray, threshold_masks: list[BoolArray]
) -> tuple[list[int], list[int]]:
    true_positives = [int(outcome[mask].sum()) for mask in threshold_masks]
    false_positives = [int((~outcome)[mask].sum()) for mask in threshold_masks]
    return true_positives, false_positives
