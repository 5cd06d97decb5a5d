"""Score thresholds at which each lane raises its budgeted number of referrals.

Next month's referrals are estimated from the recent rate of first threshold crossings, plus the
backlog of patients who crossed earlier and have no open referral. The accumulated shortfall or
excess of referrals is fed back into the target.
"""

from dataclasses import dataclass

import numpy as np

from emsrisk_core.domain.models.scoring import MIN_REFERRAL_CALLS, RiskScorer
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.referrals.policy import CLOSED_LANE_THRESHOLD, compute_default_thresholds
from schemas.alerts import Lane

PLANNING_HORIZON_DAYS = 30
FIRST_CROSSING_WINDOW_DAYS = 180
LOOKBACK_DAYS = 540
# Past errors decay, so that an old excess of referrals does not suppress current ones.
FEEDBACK_HALF_LIFE_DAYS = 90
FEEDBACK_GAIN = 0.5
BUDGET_MULTIPLIER_BOUNDS = (0.1, 2.0)  # limits on the target, as multiples of the budget


@dataclass(frozen=True)
class _ScoredCalls:
    """Recent calls, sorted by patient and then by timestamp."""

    patients: IntArray
    timestamps: IntArray
    episode_ids: IntArray  # an episode is a run of calls during which a referral would stay open
    is_established: BoolArray
    scores: FloatArray  # 0 if not eligible


def compute_thresholds(
    scorer: RiskScorer,
    histories: Histories,
    as_of: int,
    referral_timestamps_by_lane: dict[Lane, IntArray],
    has_open_referral: BoolArray,
    live_since: int | None,
) -> dict[Lane, float]:
    team = scorer.context.team
    calls = _score_recent_calls(scorer, histories, as_of)
    observed_days = scorer.context.coverage.count_observed_days_in_period(
        as_of - FIRST_CROSSING_WINDOW_DAYS * SECONDS_PER_DAY, as_of
    )
    if observed_days < PLANNING_HORIZON_DAYS and not scorer.model:
        return compute_default_thresholds(scorer.context)

    thresholds_by_lane: dict[Lane, float] = {}
    rate_days = max(observed_days, PLANNING_HORIZON_DAYS)
    scores = np.where(calls.is_established, 0, calls.scores)
    prior_max_scores = _compute_prior_max_scores(scores, calls.episode_ids)
    is_unreferred = ~has_open_referral[calls.patients]
    is_now_established = np.isin(calls.patients, calls.patients[calls.is_established])
    for lane in (Lane.RISING, Lane.ESTABLISHED):
        if lane is Lane.ESTABLISHED:
            # A referral from the rising lane stays open when the patient changes lane.
            is_referred = prior_max_scores >= thresholds_by_lane[Lane.RISING]
            scores = np.where(calls.is_established, calls.scores, 0)
            prior_max_scores = _compute_prior_max_scores(scores, calls.episode_ids)
            prior_max_scores = np.where(is_referred, np.inf, prior_max_scores)
        is_in_lane = is_now_established == (lane is Lane.ESTABLISHED)
        min_threshold = scorer.get_min_threshold(lane)
        candidate_thresholds = np.unique(np.append(scores[scores > min_threshold], min_threshold))
        crossing_counts = _count_first_crossings(
            calls, scores, prior_max_scores, candidate_thresholds, as_of
        )
        expected_counts = crossing_counts * PLANNING_HORIZON_DAYS / rate_days
        expected_counts += _count_backlog_crossings(
            calls, scores, prior_max_scores, is_unreferred & is_in_lane, candidate_thresholds, as_of
        )
        target_count = _compute_referral_target(
            scorer, lane, as_of, referral_timestamps_by_lane[lane], live_since
        )
        threshold = _select_threshold(candidate_thresholds, expected_counts, target_count)
        thresholds_by_lane[lane] = team.thresholds.get(lane, threshold)
    return thresholds_by_lane


def _score_recent_calls(scorer: RiskScorer, histories: Histories, as_of: int) -> _ScoredCalls:
    patients, timestamps = histories.patient_indexes, histories.timestamps
    call_numbers = np.arange(len(patients)) - histories.row_offsets[patients] + 1
    is_recent = (timestamps > as_of - LOOKBACK_DAYS * SECONDS_PER_DAY) & (timestamps <= as_of)
    is_candidate = is_recent & (call_numbers >= MIN_REFERRAL_CALLS)
    patients, timestamps = patients[is_candidate], timestamps[is_candidate]
    assessment = scorer.assess_patients(histories, patients, timestamps)
    gap_days = scorer.context.coverage.count_observed_days(np.roll(timestamps, 1), timestamps)
    is_first_call = patients != np.roll(patients, 1)
    episode_ids = np.cumsum(is_first_call | (gap_days > scorer.context.team.quiet_days))
    scores = np.where(assessment.is_eligible, assessment.score, 0)
    return _ScoredCalls(patients, timestamps, episode_ids, assessment.is_established, scores)


def _compute_prior_max_scores(scores: FloatArray, episode_ids: IntArray) -> FloatArray:
    """Return the maximum earlier score in each call's episode, or 0 for its first call."""
    values, ranks = np.unique(scores, return_inverse=True)
    offset = episode_ids * len(values)
    running_max = values[np.maximum.accumulate(ranks + offset) - offset]
    return np.where(np.diff(episode_ids, prepend=-1) == 0, np.roll(running_max, 1), 0)


def _count_first_crossings(
    calls: _ScoredCalls,
    scores: FloatArray,
    prior_max_scores: FloatArray,
    candidate_thresholds: FloatArray,
    as_of: int,
) -> IntArray:
    """Count the episodes that first reached each threshold within FIRST_CROSSING_WINDOW_DAYS."""
    is_recent = calls.timestamps > as_of - FIRST_CROSSING_WINDOW_DAYS * SECONDS_PER_DAY
    is_new_maximum = (scores > prior_max_scores) & is_recent
    counts_after = _count_values_at_or_above(scores[is_new_maximum], candidate_thresholds)
    counts_before = _count_values_at_or_above(
        prior_max_scores[is_new_maximum], candidate_thresholds
    )
    return counts_after - counts_before


def _count_backlog_crossings(
    calls: _ScoredCalls,
    scores: FloatArray,
    prior_max_scores: FloatArray,
    is_unreferred: BoolArray,
    candidate_thresholds: FloatArray,
    as_of: int,
) -> IntArray:
    """Count unreferred patients who reached each threshold in two periods.

    The periods are the PLANNING_HORIZON_DAYS before `as_of`, and the earlier part of the episode.
    """
    is_recent = calls.timestamps > as_of - PLANNING_HORIZON_DAYS * SECONDS_PER_DAY
    rows = np.flatnonzero(is_unreferred & is_recent)
    _, first_indexes = np.unique(calls.patients[rows], return_index=True)
    recent_max_scores = np.maximum.reduceat(scores[rows], first_indexes)
    repeated_scores = np.minimum(recent_max_scores, prior_max_scores[rows[first_indexes]])
    return _count_values_at_or_above(repeated_scores, candidate_thresholds)


def _count_values_at_or_above(values: FloatArray, candidate_thresholds: FloatArray) -> IntArray:
    return len(values) - np.searchsorted(np.sort(values), candidate_thresholds)


def _compute_referral_target(
    scorer: RiskScorer,
    lane: Lane,
    as_of: int,
    referral_timestamps: IntArray,
    live_since: int | None,
) -> float:
    """Return the PLANNING_HORIZON_DAYS budget plus FEEDBACK_GAIN times the signed shortfall."""
    daily_budget = scorer.context.team.get_annual_referral_budget(lane) / 365
    budget = daily_budget * PLANNING_HORIZON_DAYS
    if live_since is None:
        return budget
    day_edges = np.append(np.arange(live_since, as_of, SECONDS_PER_DAY), as_of)
    budgets_by_day = daily_budget * scorer.context.coverage.count_observed_days(
        day_edges[:-1], day_edges[1:]
    )
    referral_timestamps = referral_timestamps[
        (referral_timestamps >= live_since) & (referral_timestamps <= as_of)
    ]
    shortfall = (
        budgets_by_day @ _compute_decay_weights(as_of - day_edges[1:])
        - _compute_decay_weights(as_of - referral_timestamps).sum()
    )
    min_target, max_target = (multiplier * budget for multiplier in BUDGET_MULTIPLIER_BOUNDS)
    return float(np.clip(budget + FEEDBACK_GAIN * shortfall, min_target, max_target))


def _compute_decay_weights(age_seconds: IntArray) -> FloatArray:
    return np.exp2(-age_seconds / (FEEDBACK_HALF_LIFE_DAYS * SECONDS_PER_DAY))


def _select_threshold(
    candidate_thresholds: FloatArray, expected_counts: FloatArray, target_count: float
) -> float:
    """Return the highest threshold that meets `target_count`, or the lowest if none meets it."""
    if target_count == 0:
        return CLOSED_LANE_THRESHOLD
    return float(
        candidate_thresholds[expected_counts >= target_count].max(initial=candidate_thresholds[0])
    )
