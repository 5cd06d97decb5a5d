"""The linear outcome model, used for live scoring and as the studies' baseline."""

import warnings
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from threadpoolctl import threadpool_limits

from emsrisk_core.domain.models.prediction import LinearPredictor
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable
from emsrisk_core.domain.outcomes.model import FeatureRange, OutcomeModel, preprocess_features
from emsrisk_core.domain.primitives import BoolArray, FloatArray
from schemas.settings.outcomes import OutcomeDefinition

FeatureMatrix = NDArray[np.floating[Any]]

MIN_ROWS_PER_FEATURE = 50  # a rarer feature would overfit, and could identify patients
MAX_FEATURES = 100
LOGISTIC_L2_PENALTY = 500.0  # equivalent to this many prior observations of a zero weight
COST_L2_PENALTY = 10 * LOGISTIC_L2_PENALTY  # costs have more variance than Poisson counts
_FEATURE_BATCH_SIZE = 100  # a dense matrix of all features could take gigabytes


def fit_outcome_model(
    outcome: OutcomeDefinition,
    feature_table: SparseFeatureTable,
    target: FloatArray,
    rows: BoolArray,
) -> OutcomeModel:
    """Fit a model to the `rows` of `feature_table`. `target` holds binary labels or costs."""
    feature_names = select_correlated_features(feature_table, target, rows, MAX_FEATURES)
    matrix, target = feature_table.to_dense(feature_names)[rows], target[rows]
    input_ranges = compute_input_ranges(matrix, feature_names)
    values = preprocess_features(matrix, input_ranges)
    mean, scale = values.mean(axis=0), values.std(axis=0).clip(1e-9)
    is_cost = outcome.event == "cost"
    if is_cost:
        regression = PoissonRegressor(alpha=COST_L2_PENALTY * target.mean() / len(target))
    else:
        regression = LogisticRegression(alpha=LOGISTIC_L2_PENALTY * target.var())
    with (
        threadpool_limits(1),
        warnings.catch_warnings(category=ConvergenceWarning, action="ignore"),
    ):
        regression.set_params(solver="newton-cholesky").fit((values - mean) / scale, target)
    weights = regression.coef_.ravel() / scale
    intercept = np.ravel(regression.intercept_)[0] - weights @ mean
    predictor = LinearPredictor(intercept=intercept, weights=weights.tolist())
    max_prediction = _compute_max_predicted_cost(predictor(values), target) if is_cost else 1
    return OutcomeModel(
        outcome=outcome, inputs=input_ranges, line=predictor, ceiling=max_prediction
    )


def _compute_max_predicted_cost(scores: FloatArray, costs: FloatArray) -> float:
    """Return a cap on predictions: multiplied effects can far exceed the top 1% of costs."""
    top_rows = np.argsort(scores)[-max(len(scores) // 100, MIN_ROWS_PER_FEATURE) :]
    return float(2 * max(costs[top_rows].mean(), costs.mean()))


def select_correlated_features(
    feature_table: SparseFeatureTable,
    target: FloatArray,
    rows: BoolArray,
    limit: int,
    prefixes: tuple[str, ...] = ("",),
) -> list[str]:
    """Return up to `limit` frequent features with the strongest correlation to `target`.

    Only features whose names start with one of `prefixes` are considered.
    """
    feature_names = [
        name
        for name in feature_table.select_column_names(MIN_ROWS_PER_FEATURE, rows)
        if name.startswith(prefixes)
    ]
    correlations: list[float] = []
    centred_target = np.arcsinh(target[rows]) - np.arcsinh(target[rows]).mean()
    for batch in batched(feature_names, _FEATURE_BATCH_SIZE, strict=False):
        matrix = feature_table.to_dense(batch)[rows]
        values = preprocess_features(matrix, compute_input_ranges(matrix, batch))
        correlations += (abs(centred_target @ values) / values.std(axis=0).clip(1e-9)).tolist()
    return sorted(
        feature_names[index] for index in np.argsort(correlations, kind="stable")[::-1][:limit]
    )


def compute_input_ranges(
    matrix: FeatureMatrix, feature_names: Sequence[str]
) -> dict[str, FeatureRange]:
    """Return each column's winsorized minimum, mean and maximum. No column may be all NaN."""
    input_ranges = {}
    for name, column in zip(feature_names, matrix.T, strict=True):
        values = np.sort(column[~np.isnan(column)]).astype(np.float64)
        outlier_count = min(10, len(values) // 1_000)
        values = values.clip(values[outlier_count], values[-1 - outlier_count])
        input_ranges[name] = FeatureRange(values[0].item(), values.mean().item(), values[-1].item())
    return input_ranges
