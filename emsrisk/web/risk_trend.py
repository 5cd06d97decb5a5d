"""A patient's weekly risk history, in normalized coordinates for the SVG plot."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emsrisk.web.patient_cards import PatientCard
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, FloatArray, IntArray

_MAX_WEEKS = 104
_MIN_WEEKS = 12
_SECONDS_PER_WEEK = 7 * SECONDS_PER_DAY
_CALL_POSITION_STEPS = 500


class TrendPoint(NamedTuple):
    """Coordinates in the range [0, 1]."""

    x: float
    y: float


@dataclass(frozen=True)
class RiskTrend:
    title: str
    unit: str
    y_max: int
    current_value: float
    start_at: int
    end_at: int
    points: list[TrendPoint]
    call_x_positions: list[float]  # in [0, 1], rounded to 1 / _CALL_POSITION_STEPS


def compute_risk_trend(card: PatientCard) -> RiskTrend:
    """Score each of up to _MAX_WEEKS weeks with the current model and the prior calls."""
    call_timestamps = card.call_timestamps
    history_weeks = (card.as_of - int(call_timestamps[0])) // _SECONDS_PER_WEEK + 1
    week_count = min(max(history_weeks, _MIN_WEEKS), _MAX_WEEKS)
    timestamps = card.as_of - np.arange(week_count, -1, -1) * _SECONDS_PER_WEEK
    start_at = int(timestamps[0])
    duration_seconds = week_count * _SECONDS_PER_WEEK
    timestamps = timestamps[timestamps >= call_timestamps[0]]
    title, unit, values = _compute_trend_series(card, timestamps)
    y_max = max(math.ceil(values.max() / 10), 1) * 10
    x_values = (timestamps - start_at) / duration_seconds
    points = list(map(TrendPoint, x_values.tolist(), (values / y_max).tolist(), strict=True))
    call_x = (call_timestamps[call_timestamps >= start_at] - start_at) / duration_seconds
    call_x = np.unique((call_x * _CALL_POSITION_STEPS).round()) / _CALL_POSITION_STEPS
    return RiskTrend(title, unit, y_max, values[-1], start_at, card.as_of, points, call_x.tolist())


def _compute_trend_series(card: PatientCard, timestamps: IntArray) -> tuple[str, str, FloatArray]:
    patient_indexes = np.zeros(len(timestamps), np.int64)
    assessment = card.scorer.assess_patients(card.history, patient_indexes, timestamps)
    if not card.scorer.model:
        return "Calls in the 365 days before", "", assessment.aggregates.calls_365d.astype(float)
    if card.risk is None:
        horizon_days = card.scorer.context.super_user.horizon_days
        return f"Calls expected over {horizon_days} days", "", assessment.expected_calls
    return "Chance of becoming a super user", "%", assessment.risk * 100
