"""Serializable parameters and prediction functions of the nightly and online models."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy.special import betainc, logit

from emsrisk_core.domain.features.definitions import AreaStatistics, CategoryLevel, ScoringContext
from emsrisk_core.domain.features.extraction import (
    FeatureExtractor,
    PatientAggregates,
    compute_category_codes,
)
from emsrisk_core.domain.primitives import FloatArray, IntArray
from schemas.settings.county import SuperUserSettings

SHORT_TERM_DAYS = 30
MAX_LOG_RATE = 4.0  # about 50 calls per day

MAX_LOG_MULTIPLIER = 2.0
# About twice the standard deviation of a weight on stationary data, at LEARNING_RATE.
WEIGHT_NOISE_SCALE = 0.12
CALL_BAND_LOWER_BOUNDS = (2, 4, 8, 16)
ONLINE_CATEGORIES = ("age_band", "homeless", "zip_code", "dispatch_reason")
_CALL_BAND_CATEGORY = "call_band"


class LinearPredictor(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: float
    weights: list[float]

    def __call__(self, matrix: FloatArray) -> FloatArray:
        # Unlike a BLAS product, einsum rounds each row identically at any batch size.
        products: FloatArray = np.einsum("nf,f->n", matrix, np.array(self.weights))
        return products + self.intercept


class RiskModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: str
    trained_from: int = Field(description="Unix timestamp of the first training visit.")
    trained_as_of: int
    super_user: SuperUserSettings = Field(description="The super-user definition used in training.")
    metrics: dict[str, float]

    levels: list[CategoryLevel] = Field(
        description="The category levels frequent enough to have a weight."
    )
    areas: AreaStatistics = Field(
        description="Census statistics, standardized over the county's ZIP codes."
    )
    features: dict[str, float] = Field(
        description="The training mean of each feature, in weight order."
    )
    soon: LinearPredictor = Field(description="Log calls per day over the next 30 days.")
    later: LinearPredictor = Field(description="Log calls per day from day 30 to the horizon.")
    shape: float = Field(description="Negative binomial shape; smaller is more dispersed.")
    risk: LinearPredictor = Field(description="Log odds of becoming a super user.")
    reach_weight: float = Field(
        description="Coefficient of `compute_threshold_log_odds` in the risk's log odds."
    )

    def create_feature_extractor(self, context: ScoringContext) -> FeatureExtractor:
        return FeatureExtractor(self.levels, self.areas, context.phrases)

    @property
    def configured_features(self) -> set[str]:
        """The features determined by the code and the settings, excluding category levels."""
        return {name for name in self.features if "=" not in name}


@dataclass(frozen=True)
class CallRates:
    """Expected calls per day."""

    short_term_rate: FloatArray
    long_term_rate: FloatArray

    @classmethod
    def from_predictors(
        cls, short_term: LinearPredictor, long_term: LinearPredictor, matrix: FloatArray
    ) -> Self:
        log_rates = (predictor(matrix) for predictor in (short_term, long_term))
        return cls(*(np.exp(np.minimum(log_rate, MAX_LOG_RATE)) for log_rate in log_rates))

    def scale_rates(self, factor: FloatArray) -> Self:
        return type(self)(self.short_term_rate * factor, self.long_term_rate * factor)

    def compute_expected_calls(self, days: FloatArray | float) -> FloatArray:
        short_term_days = np.minimum(days, SHORT_TERM_DAYS)
        expected_calls: FloatArray = (
            self.short_term_rate * short_term_days + self.long_term_rate * (days - short_term_days)
        )
        return expected_calls


def compute_threshold_log_odds(
    aggregates: PatientAggregates,
    rates: CallRates,
    days: FloatArray | float,
    shape: float,
    rule: SuperUserSettings,
) -> FloatArray:
    """Return the log odds of meeting the likeliest super-user criterion within `days`.

    `days` may differ per row, so that rows with partial follow-up can be used in training.
    """
    calls_this_year = rates.compute_expected_calls(np.minimum(days, aggregates.days_left_in_year))
    days_through_next_year = np.minimum(days, aggregates.days_left_in_year + 365)
    calls_next_year = rates.compute_expected_calls(days_through_next_year) - calls_this_year
    # The oldest calls leave the three-year window during the period.
    expiring_calls = (aggregates.calls_3y - aggregates.get_call_counts(730)) * np.minimum(
        days / 730, 1
    )
    expected_calls = np.array(
        [calls_this_year, calls_next_year, rates.compute_expected_calls(days)]
    )
    required_calls = np.array(
        [
            rule.calls_in_calendar_year - aggregates.calls_this_year,
            np.full(len(expiring_calls), rule.calls_in_calendar_year),
            rule.calls_in_three_years - aggregates.calls_3y + expiring_calls,
        ]
    )
    probabilities = betainc(
        np.maximum(required_calls, 1), shape, expected_calls / (expected_calls + shape)
    )
    log_odds: FloatArray = logit(np.clip(probabilities.max(axis=0), 1e-6, 1 - 1e-4))
    return log_odds


class OnlineModelState(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    weights: dict[str, float] = Field({}, description="Log multiplier by feature name.")
    learned: int = Field(0, description="Number of training examples learned.")
    cursor: int = Field(0, description="Calls at or before this timestamp are already processed.")
    errors: dict[int, tuple[float, float]] = Field(
        {}, description="The nightly model's sum of errors and sum of squared errors, by day."
    )
    drifting: bool = Field(False, description="Whether drift is detected in `errors`.")

    def compute_multipliers(self, aggregates: PatientAggregates) -> FloatArray:
        shrunk_weights = shrink_weights(tuple(self.weights.items()))
        log_multipliers = np.zeros(len(aggregates.calls_total))
        for name, column in _compute_online_category_codes(aggregates).items():
            codes = column.tolist()
            weights_by_code = {
                code: shrunk_weights.get(f"{name}={code}", 0.0) for code in set(codes)
            }
            log_multipliers += np.fromiter(
                map(weights_by_code.__getitem__, codes), float, len(codes)
            )
        multipliers: FloatArray = np.exp(
            np.clip(log_multipliers, -MAX_LOG_MULTIPLIER, MAX_LOG_MULTIPLIER)
        )
        return multipliers


@lru_cache(maxsize=1)
def shrink_weights(weights: tuple[tuple[str, float], ...]) -> dict[str, float]:
    """Shrink each weight towards 0 as its magnitude approaches WEIGHT_NOISE_SCALE.

    Call band weights are learned but dropped here. They absorb the constant difference between
    monthly and annual call rates, which would otherwise bias the weights of all groups.
    """
    return {
        name: weight**3 / (weight**2 + WEIGHT_NOISE_SCALE**2)
        for name, weight in weights
        if not name.startswith(_CALL_BAND_CATEGORY)
    }


def get_online_feature_names(aggregates: PatientAggregates) -> list[tuple[str, ...]]:
    """Return the names of the active indicator features of each query."""
    columns = _compute_online_category_codes(aggregates).items()
    name_columns = ([f"{name}={code}" for code in column.tolist()] for name, column in columns)
    return list(zip(*name_columns, strict=True))


def _compute_online_category_codes(aggregates: PatientAggregates) -> dict[str, IntArray]:
    codes_by_category = compute_category_codes(aggregates)
    return {name: codes_by_category[name] for name in ONLINE_CATEGORIES} | {
        "fallen": np.sign(aggregates.fall_count + aggregates.lift_assist_count),
        "lifted": np.sign(aggregates.lift_assist_count),
        "sickle_cell": np.sign(aggregates.sickle_cell_call_count),
        _CALL_BAND_CATEGORY: np.searchsorted(
            CALL_BAND_LOWER_BOUNDS, aggregates.calls_365d, "right"
        ),
    }
