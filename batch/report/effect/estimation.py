"""Estimates the change in clients' call rates, against matched controls and their baseline."""

import numpy as np
from pydantic import BaseModel, Field
from scipy import stats

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.documents.blocks import InsufficientDataError
from batch.evaluation.suppression import suppress_count
from batch.report.effect.matching import (
    FOLLOW_UP_DAYS,
    LOOKBACK_WINDOW_DAYS,
    MatchedSample,
    match_controls,
    select_clients_with_follow_up,
)
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.labels import count_follow_up_calls
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.referrals.funnel import is_small_count

MIN_CLIENT_COUNT = 20
ARCSINH_SCALE = 0.1  # intervals use arcsinh(ratio / scale), a log-like scale defined at 0
DAYS_PER_MONTH = 30


class MonthlyCallRates(BaseModel):
    """Calls per living patient in one month. Null if suppressed."""

    start_day: int = Field(description="Days since enrolment.")
    clients: float | None
    matches: float | None


class EnrollmentEffect(BaseModel):
    """Relative changes in calls per day alive: -0.4 is a 40% reduction."""

    clients: int
    unmatched: int | None = Field(description="Clients excluded for lack of a matched control.")
    matched: IntervalEstimate
    before_and_after: IntervalEstimate
    matches_before_and_after: IntervalEstimate
    months: list[MonthlyCallRates]


def estimate_enrollment_effect(
    histories: Histories, enrolled_at: IntArray, as_of: int, context: ScoringContext
) -> EnrollmentEffect:
    clients = select_clients_with_follow_up(enrolled_at, as_of, context)
    sample = match_controls(histories, clients, enrolled_at, context)
    patients, is_client = sample.patients, sample.is_client
    start = sample.index_times
    end = start + FOLLOW_UP_DAYS * SECONDS_PER_DAY
    call_counts, days_alive = count_follow_up_calls(histories, patients, start, end, context)
    treatment_start = enrolled_at[patients].clip(start, end)
    untreated_call_counts, _ = count_follow_up_calls(
        histories, patients, start, treatment_start, context
    )
    baseline_calls = sample.prior_call_counts[:, LOOKBACK_WINDOW_DAYS.index(FOLLOW_UP_DAYS)]
    caller_masks = is_client & (baseline_calls > 0), untreated_call_counts > 0
    if min(len(np.unique(patients[mask])) for mask in caller_masks) < MIN_CLIENT_COUNT:
        raise InsufficientDataError(
            f"Measuring the change in calls needs {MIN_CLIENT_COUNT} clients with "
            f"{FOLLOW_UP_DAYS} days "
            "of records before and after enrolment, and as many callers like them who were not "
            "enrolled. Enrolments come from the worklist's cases or, with a file, from --roster."
        )
    baseline_start = start - FOLLOW_UP_DAYS * SECONDS_PER_DAY
    baseline_days = context.coverage.count_observed_days(baseline_start, start)
    totals = np.column_stack((call_counts, days_alive, baseline_calls, baseline_days)).astype(float)
    weighted_totals: FloatArray = totals * sample.weights[:, None]
    matched_ratios = _compute_matched_ratios(
        sample, call_counts - untreated_call_counts, untreated_call_counts, days_alive
    )
    client_ratios = _compute_before_after_ratios(patients[is_client], weighted_totals[is_client])
    control_ratios = _compute_before_after_ratios(patients[~is_client], weighted_totals[~is_client])
    return EnrollmentEffect(
        clients=is_client.sum(),
        unmatched=suppress_count(sample.unmatched_count),
        matched=_estimate_relative_change(matched_ratios),
        before_and_after=_estimate_relative_change(client_ratios),
        matches_before_and_after=_estimate_relative_change(control_ratios),
        months=[
            _compute_monthly_rates(histories, sample, day, context)
            for day in range(-FOLLOW_UP_DAYS, FOLLOW_UP_DAYS, DAYS_PER_MONTH)
        ],
    )


def _compute_jackknife_sums(patients: IntArray, values: FloatArray) -> FloatArray:
    """Return the sum of `values`, followed by the sum without each patient's rows."""
    unique_patients, inverse_indexes = np.unique(patients, return_inverse=True)
    excluded_sums = np.zeros((len(unique_patients) + 1, *values.shape[1:]))
    np.add.at(excluded_sums, inverse_indexes + 1, values)
    sums: FloatArray = values.sum(axis=0) - excluded_sums
    return sums


def _compute_before_after_ratios(patients: IntArray, weighted_totals: FloatArray) -> FloatArray:
    call_counts, days_alive, baseline_calls, baseline_days = _compute_jackknife_sums(
        patients, weighted_totals
    ).T
    ratios: FloatArray = (call_counts / days_alive) / (baseline_calls / baseline_days)
    return ratios


def _compute_matched_ratios(
    sample: MatchedSample,
    treated_call_counts: IntArray,
    untreated_call_counts: IntArray,
    days_alive: FloatArray,
) -> FloatArray:
    """Return the call rate ratio due to enrolment, followed by its jackknife replicates.

    The ratio equalizes `untreated_call_counts + treated_call_counts / ratio` between clients and
    controls, after a regression on prior calls removes residual imbalance. Controls who enrol
    later stay in the sample, because excluding them would select against persistent callers.
    """
    columns = sample.is_client, np.ones(len(days_alive)), sample.prior_call_counts
    inputs = np.column_stack(columns).astype(float)
    # Down-weight the matched sets of frequent callers, whose variance would dominate the estimate.
    client_rows = np.maximum.accumulate(np.arange(len(days_alive)) * sample.is_client)
    past_year_calls = sample.prior_call_counts[client_rows, LOOKBACK_WINDOW_DAYS.index(365)]
    weights = sample.weights / (past_year_calls + 5)
    # Normal equations for the regression of calls per day on `inputs`, weighted by days alive.
    equation_terms = np.column_stack(
        (treated_call_counts, untreated_call_counts, inputs * days_alive[:, None])
    )
    products = np.einsum("r,ri,rj->rij", weights, inputs, equation_terms)
    sums = _compute_jackknife_sums(sample.patients, products)
    slopes = np.linalg.pinv(sums[..., 2:], 1e-12) @ sums[..., :2]
    treated_difference, untreated_difference = slopes[:, 0].T
    ratios: FloatArray = treated_difference / np.maximum(-untreated_difference, 1e-9)
    return ratios


def _estimate_relative_change(ratios: FloatArray) -> IntervalEstimate:
    """Return `ratios[0] - 1`, with a 95% t-interval from the jackknife replicates `ratios[1:]`."""
    scaled_ratios = np.arcsinh(ratios / ARCSINH_SCALE)
    squared_deviations = (scaled_ratios[1:] - scaled_ratios[0]) ** 2 + 1e-18
    # Satterthwaite approximation.
    degrees_of_freedom = (
        2 * squared_deviations.sum() ** 2 / (squared_deviations @ squared_deviations)
    )
    margin = stats.t.isf(0.025, degrees_of_freedom) * np.sqrt(squared_deviations.sum())
    estimates = np.sinh(scaled_ratios[0] + np.array([0, -margin, margin])) * ARCSINH_SCALE
    value, low, high = (estimates.clip(0) - 1).round(3)
    return IntervalEstimate(value=value, low=low, high=high)


def _compute_monthly_rates(
    histories: Histories, sample: MatchedSample, start_day: int, context: ScoringContext
) -> MonthlyCallRates:
    start = sample.index_times + start_day * SECONDS_PER_DAY
    end = start + DAYS_PER_MONTH * SECONDS_PER_DAY
    call_counts, days_alive = count_follow_up_calls(histories, sample.patients, start, end, context)

    def compute_rate(arm_mask: BoolArray) -> float | None:
        weights = sample.weights * arm_mask
        caller_count = len(np.unique(sample.patients[arm_mask & (call_counts > 0)]))
        if is_small_count(caller_count) or not weights @ days_alive:
            return None
        return round(float(DAYS_PER_MONTH * (weights @ call_counts) / (weights @ days_alive)), 2)

    return MonthlyCallRates(
        start_day=start_day,
        clients=compute_rate(sample.is_client),
        matches=compute_rate(~sample.is_client),
    )
