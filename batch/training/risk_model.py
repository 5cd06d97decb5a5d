"""The elastic-net logistic risk model, tuned on a temporal split and then calibrated."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from batch.training.examples import TrainingExamples
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.models.prediction import (
    CallRates,
    LinearPredictor,
    compute_threshold_log_odds,
)
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray

SHAPE_GRID = (0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 8.0)
# Values of scikit-learn's C for the full training set, strongest regularization first.
INVERSE_REGULARIZATION_GRID = (0.003, 0.01, 0.03)
MAX_TUNING_ROWS = 8_000
TUNING_TRAIN_FRACTION = 0.6


@dataclass(frozen=True)
class FittedRiskModel:
    linear_model: LinearPredictor
    threshold_log_odds_weight: float
    shape: float
    metrics: dict[str, float]


def fit_risk_model(
    examples: TrainingExamples,
    short_term_model: LinearPredictor,
    long_term_model: LinearPredictor,
    context: ScoringContext,
    seed: int,
) -> FittedRiskModel:
    def compute_log_odds(rows: IntArray, end_timestamps: IntArray, shape: float) -> FloatArray:
        days = context.coverage.count_observed_days(examples.timestamps[rows], end_timestamps[rows])
        matrix = examples.feature_matrix[rows]
        rates = CallRates.from_predictors(short_term_model, long_term_model, matrix)
        return compute_threshold_log_odds(
            examples.aggregates.select_rows(rows), rates, days, shape, context.super_user
        )

    def build_labeled_inputs(
        rows: IntArray, end_timestamps: IntArray
    ) -> tuple[FloatArray, BoolArray]:
        log_odds = compute_log_odds(rows, end_timestamps, shape)
        inputs = np.column_stack((examples.feature_matrix[rows], log_odds))
        return inputs, (examples.super_user_at <= end_timestamps)[rows]

    rows = np.flatnonzero(examples.is_at_risk)
    stride = -(-len(rows) // MAX_TUNING_ROWS)
    tuning_rows = rows[::stride]
    shape = min(
        SHAPE_GRID,
        key=lambda shape: _compute_log_loss(
            examples.became_super_user[tuning_rows],
            compute_log_odds(tuning_rows, examples.censored_at, shape),
        ),
    )
    # Training rows are censored at the split, so that no outcome is in both sets.
    split_index = int(len(tuning_rows) * TUNING_TRAIN_FRACTION)
    training_rows, validation_rows = np.split(tuning_rows, [split_index])
    training_ends = np.minimum(examples.censored_at, examples.timestamps[validation_rows[0]])
    training_set = build_labeled_inputs(training_rows, training_ends)
    validation_set = build_labeled_inputs(validation_rows, examples.censored_at)
    inverse_regularization = _tune_regularization(
        training_set, validation_set, len(rows) / len(training_rows), seed
    )

    inputs, labels = build_labeled_inputs(rows, examples.censored_at)
    follow_up_seconds = (examples.censored_at - examples.timestamps)[rows]
    uncalibrated_predictor = _fit_elastic_net(inputs, labels, inverse_regularization, seed)
    predictor = _apply_platt_scaling(uncalibrated_predictor, inputs, labels, follow_up_seconds)
    return FittedRiskModel(
        linear_model=LinearPredictor(intercept=predictor.intercept, weights=predictor.weights[:-1]),
        threshold_log_odds_weight=predictor.weights[-1],
        shape=shape,
        metrics={
            "elastic_net_c": inverse_regularization,
            "training_log_loss": _compute_log_loss(labels, predictor(inputs)),
        },
    )


def _tune_regularization(
    training_set: tuple[FloatArray, BoolArray],
    validation_set: tuple[FloatArray, BoolArray],
    subsampling_factor: float,
    seed: int,
) -> float:
    """Return the C with the lowest log loss on `validation_set`.

    `subsampling_factor` is the ratio of the full set's size to the size of `training_set`.
    """
    if len(set(training_set[1])) < 2:
        return INVERSE_REGULARIZATION_GRID[0]
    inputs, labels = validation_set
    return min(
        INVERSE_REGULARIZATION_GRID,
        key=lambda inverse_penalty: _compute_log_loss(
            labels,
            _fit_elastic_net(*training_set, inverse_penalty * subsampling_factor, seed)(inputs),
        ),
    )


def _fit_elastic_net(
    inputs: FloatArray, labels: BoolArray, inverse_regularization: float, seed: int
) -> LinearPredictor:
    mean = inputs.mean(axis=0)
    regression = LogisticRegression(
        alpha=1 / inverse_regularization,
        l1_ratio=0.5,
        solver="saga",
        tol=3e-3,
        max_iter=40,
        random_state=seed,
    )
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        regression.fit(inputs - mean, labels)
    weights = regression.coef_[0]
    return LinearPredictor(
        intercept=regression.intercept_[0] - weights @ mean, weights=weights.tolist()
    )


def _apply_platt_scaling(
    predictor: LinearPredictor, inputs: FloatArray, labels: BoolArray, follow_up_seconds: IntArray
) -> LinearPredictor:
    """Calibrate `predictor`. Long follow-up has more weight, as risk is for the full horizon."""
    calibrator = LogisticRegression(solver="newton-cholesky")
    sample_weights = (follow_up_seconds / follow_up_seconds.max()) ** 2
    calibrator.fit(predictor(inputs)[:, None], labels, sample_weight=sample_weights)
    slope = calibrator.coef_.item()
    return LinearPredictor(
        intercept=slope * predictor.intercept + calibrator.intercept_.item(),
        weights=[slope * weight for weight in predictor.weights],
    )


def _compute_log_loss(labels: BoolArray, log_odds: FloatArray) -> float:
    return float(log_loss(labels, expit(log_odds), labels=[False, True]))
