"""Trains the online model, which corrects the nightly model's expected calls.

A one-year label is available only after a year, so the model learns a multiplier from the calls
within LABEL_HORIZON_DAYS. Its feature names do not depend on the nightly model's version.
"""

import math
from collections.abc import Iterable

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.extraction import compute_aggregates
from emsrisk_core.domain.features.labels import censor_follow_up, count_follow_up_calls
from emsrisk_core.domain.models.prediction import (
    SHORT_TERM_DAYS,
    CallRates,
    OnlineModelState,
    RiskModel,
    get_online_feature_names,
)
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, IntArray
from emsrisk_core.domain.records.history import Histories

LABEL_HORIZON_DAYS = SHORT_TERM_DAYS
# Patient care reports can identify the patient hours or days after the dispatch.
LATE_RECORD_GRACE_DAYS = 3
LEARNING_RATE = 0.002
L2_PENALTY = 0.02
MAX_GRADIENT = 5.0  # in calls; limits the effect of one patient's burst on a group
DRIFT_WINDOW_DAYS = 120


def get_label_cutoff(now: int) -> int:
    """Return the timestamp of the latest call whose label may be learned at `now`."""
    return now - (LABEL_HORIZON_DAYS + LATE_RECORD_GRACE_DAYS) * SECONDS_PER_DAY


def update_online_model(
    state: OnlineModelState,
    model: RiskModel,
    histories: Histories,
    patients: IntArray,
    as_of: IntArray,
    context: ScoringContext,
    censored_at: IntArray | None = None,
) -> OnlineModelState:
    """Learn from the calls of `patients` at `as_of`, given in any order.

    Each call must be at least LABEL_HORIZON_DAYS old. Calls at or before `state.cursor` are ignored
    and the cursor advances to the latest call, so calls with equal timestamps must be passed
    together. `censored_at` has a timestamp, or MAX_TIMESTAMP, per patient of `histories`.
    """
    from river import linear_model, optim

    is_new = as_of > state.cursor
    if not is_new.any():
        return state
    learner = linear_model.LinearRegression(
        optimizer=optim.SGD(LEARNING_RATE),
        loss=optim.losses.Poisson(),
        l2=L2_PENALTY,
        intercept_lr=0,
        clip_gradient=MAX_GRADIENT,
    )
    for name, weight in state.weights.items():
        learner._weights[name] = weight  # River has no public API to restore weights
    errors_by_day = dict(state.errors)
    examples = sorted(
        _build_training_examples(
            model, histories, patients[is_new], as_of[is_new], context, censored_at
        )
    )
    for timestamp, names, expected_calls, actual_calls in examples:
        # A ratio target weighted by its denominator equals Poisson regression with an offset.
        # `discount` prevents the most frequent callers from dominating the fit.
        discount = 1 / (1 + expected_calls)
        learner.learn_one(
            dict.fromkeys(names, 1.0), actual_calls / expected_calls, w=expected_calls * discount
        )
        error = (actual_calls - expected_calls) * discount
        day = timestamp // SECONDS_PER_DAY
        error_sum, squared_error_sum = errors_by_day.get(day, (0.0, 0.0))
        errors_by_day[day] = (error_sum + error, squared_error_sum + error**2)
    errors_by_day = dict(sorted(errors_by_day.items())[-DRIFT_WINDOW_DAYS:])
    return OnlineModelState(
        weights={str(name): weight for name, weight in learner.weights.items()},
        learned=state.learned + len(examples),
        cursor=int(as_of.max()),
        errors=errors_by_day,
        drifting=_detect_drift(errors_by_day.values()),
    )


def _build_training_examples(
    model: RiskModel,
    histories: Histories,
    patients: IntArray,
    as_of: IntArray,
    context: ScoringContext,
    censored_at: IntArray | None,
) -> list[tuple[int, tuple[str, ...], float, int]]:
    """Return (timestamp, feature names, expected calls, actual calls) per call with follow-up."""
    aggregates = compute_aggregates(histories, patients, as_of, context)
    horizon_end = as_of + LABEL_HORIZON_DAYS * SECONDS_PER_DAY
    end = censor_follow_up(as_of, horizon_end, patients, censored_at)
    actual_calls, observed_days = count_follow_up_calls(histories, patients, as_of, end, context)
    matrix = model.create_feature_extractor(context).build_matrix(aggregates, model.features)
    expected_calls = (
        CallRates.from_predictors(model.soon, model.later, matrix).short_term_rate * observed_days
    )
    rows = zip(
        as_of.tolist(),
        get_online_feature_names(aggregates),
        expected_calls.tolist(),
        actual_calls.tolist(),
        strict=True,
    )
    return [
        row for row, has_follow_up in zip(rows, observed_days >= 1, strict=True) if has_follow_up
    ]


def _detect_drift(daily_errors: Iterable[tuple[float, float]]) -> bool:
    from river import drift

    detector = drift.PageHinkley(min_instances=14, delta=0.5, threshold=20)
    for error_sum, squared_error_sum in daily_errors:
        detector.update(error_sum / math.sqrt(squared_error_sum + 1))
        if detector.drift_detected:
            return True
    return False
