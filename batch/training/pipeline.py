"""Risk model training: Poisson call rates with exposure, then an elastic-net logistic model."""

import hashlib
from datetime import datetime

import numpy as np
from sklearn.linear_model import PoissonRegressor
from threadpoolctl import threadpool_limits

from batch.training.config import TrainingConfig
from batch.training.examples import TrainingExamples, build_training_examples
from batch.training.risk_model import fit_risk_model
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.models.online_learning import (
    get_label_cutoff,
    update_online_model,
)
from emsrisk_core.domain.models.prediction import LinearPredictor, OnlineModelState, RiskModel
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories

MIN_HISTORY_DAYS = 90
MIN_PATIENTS_PER_CLASS = 10
RATE_L2_PENALTY = 300.0
CATEGORICAL_FEATURE_SCALE = 0.25  # regularizes categorical features more than numeric ones
FULL_WEIGHT_HISTORY_DAYS = 730
WARM_START_DAYS = 90


def train_model(
    histories: Histories,
    as_of: int,
    context: ScoringContext,
    config: TrainingConfig,
    censored_at: IntArray | None = None,
) -> RiskModel | None:
    """Train on the visits up to `as_of`.

    Return None if fewer than MIN_HISTORY_DAYS are observed, or a class has fewer than
    MIN_PATIENTS_PER_CLASS patients.

    `censored_at` holds each patient's censoring timestamp (the first enrolment, a move or a
    terminal case status), or MAX_TIMESTAMP. Outcomes are censored at that time.
    """
    histories = histories.truncate_to_timestamp(as_of)
    first_timestamp = int(histories.timestamps.min(initial=as_of))
    if context.coverage.count_observed_days_in_period(first_timestamp, as_of) < MIN_HISTORY_DAYS:
        return None
    examples = build_training_examples(histories, as_of, context, config, censored_at)

    positive_count, negative_count, repeat_caller_count = (
        len(np.unique(examples.patients[mask]))
        for mask in (
            examples.is_at_risk & examples.became_super_user,
            examples.is_at_risk & ~examples.became_super_user,
            examples.long_term_targets[0] > 0,
        )
    )
    if min(positive_count, negative_count, repeat_caller_count) < MIN_PATIENTS_PER_CLASS:
        return None

    # More threads give no speedup at this size, busy-wait under load, and change the rounding.
    with threadpool_limits(1):
        short_term_model = _fit_rate_model(examples, *examples.short_term_targets)
        long_term_model = _fit_rate_model(examples, *examples.long_term_targets)
        risk_fit = fit_risk_model(examples, short_term_model, long_term_model, context, config.seed)
    feature_means = np.average(examples.feature_matrix, axis=0, weights=examples.sampling_weights)
    model = RiskModel(
        version="",
        trained_from=first_timestamp,
        trained_as_of=as_of,
        super_user=context.super_user,
        metrics={"examples": len(examples.patients), "new_super_users": positive_count}
        | risk_fit.metrics,
        levels=examples.levels,
        areas=examples.areas,
        features=dict(zip(examples.feature_names, feature_means.tolist(), strict=True)),
        soon=short_term_model,
        later=long_term_model,
        shape=risk_fit.shape,
        risk=risk_fit.linear_model,
        reach_weight=risk_fit.threshold_log_odds_weight,
    )
    digest = hashlib.sha256(model.model_dump_json().encode()).hexdigest()[:8]
    training_date = datetime.fromtimestamp(as_of, context.timezone)
    return model.model_copy(update={"version": f"{training_date:%Y%m%d}-{digest}"})


def warm_start_online_model(
    model: RiskModel,
    histories: Histories,
    as_of: int,
    context: ScoringContext,
    censored_at: IntArray | None = None,
) -> OnlineModelState:
    """Train an online model on the last WARM_START_DAYS of calls labeled by `as_of`."""
    label_cutoff = get_label_cutoff(as_of)
    start = label_cutoff - WARM_START_DAYS * SECONDS_PER_DAY
    is_in_window = (histories.timestamps > start) & (histories.timestamps <= label_cutoff)
    patients, timestamps = (
        histories.patient_indexes[is_in_window],
        histories.timestamps[is_in_window],
    )
    state = update_online_model(
        OnlineModelState(), model, histories, patients, timestamps, context, censored_at
    )
    return state.model_copy(update={"cursor": label_cutoff})


def _fit_rate_model(
    examples: TrainingExamples, call_counts: IntArray, exposure_days: FloatArray
) -> LinearPredictor:
    rows = exposure_days >= 1
    call_counts, exposure_days, matrix = (
        call_counts[rows],
        exposure_days[rows],
        examples.feature_matrix[rows],
    )
    scale = np.array(
        [CATEGORICAL_FEATURE_SCALE if "=" in name else 1 for name in examples.feature_names]
    )
    # Counts are overdispersed, especially for frequent callers, so those get lower weights.
    baseline_rate = (examples.aggregates.calls_365d[rows] + 1) / 365
    weights = exposure_days / (1 + baseline_rate * exposure_days / 6)
    # Downweight short observation windows, which are unrepresentative of live scoring.
    observed_days = examples.aggregates.window_observed_days[rows, -1]
    history_weights = np.minimum(observed_days + 10, FULL_WEIGHT_HISTORY_DAYS)
    weights *= history_weights / np.average(history_weights, weights=weights)
    regression = PoissonRegressor(
        alpha=RATE_L2_PENALTY / weights.sum(), solver="newton-cholesky", tol=1e-5
    )
    regression.fit(matrix * scale, call_counts / exposure_days, sample_weight=weights)
    return LinearPredictor(
        intercept=regression.intercept_, weights=(regression.coef_ * scale).tolist()
    )
