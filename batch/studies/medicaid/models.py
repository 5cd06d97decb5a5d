"""The study's four algorithms, each tuned on the validation set."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression
from xgboost import XGBClassifier, XGBRegressor

from batch.studies.medicaid.cohort import MedicaidSplit
from batch.training.outcome_model import FeatureMatrix, compute_input_ranges
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable
from emsrisk_core.domain.outcomes.model import preprocess_features
from emsrisk_core.domain.primitives import FloatArray

REGRESSION = "regression"
ELASTIC_NET = "elastic net"
RANDOM_FOREST = "random forest"
XGBOOST = "XGBoost"
ALGORITHMS = REGRESSION, ELASTIC_NET, RANDOM_FOREST, XGBOOST


@dataclass(frozen=True)
class PredictionTask:
    target: FloatArray
    is_cost: bool
    split: MedicaidSplit
    seed: int


@dataclass(frozen=True)
class MedicaidFitResult:
    scores: FloatArray  # one per cohort row
    feature_importances: FloatArray | None  # one per column; XGBoost only


def standardize_features(
    feature_table: SparseFeatureTable, feature_names: list[str], split: MedicaidSplit
) -> FeatureMatrix:
    """Apply the live model's preprocessing, then standardize with training set statistics."""
    matrix = feature_table.to_dense(feature_names)
    values = preprocess_features(matrix, compute_input_ranges(matrix[split.train], feature_names))
    mean, std = values[split.train].mean(axis=0), values[split.train].std(axis=0)
    return np.asarray((values - mean) / np.where(std > 1e-9, std, np.inf), np.float32)


def fit_algorithm(algorithm: str, matrix: FeatureMatrix, task: PredictionTask) -> MedicaidFitResult:
    """Fit each candidate of `algorithm`; return the fit with the lowest validation MSE."""
    training_mask, validation_mask = task.split.train, task.split.validation
    target_scale = task.target[training_mask].std() if task.is_cost else 1.0
    target = task.target / target_scale
    fit_options = {}
    if algorithm == XGBOOST:
        early_stopping_set = matrix[validation_mask], target[validation_mask]
        fit_options = {"eval_set": [early_stopping_set], "verbose": False}
    fit_results = []
    for model in _build_candidate_estimators(algorithm, task):
        model.fit(matrix[training_mask], target[training_mask], **fit_options)
        scores = model.predict(matrix) if task.is_cost else model.predict_proba(matrix)[:, 1]
        importances = model.feature_importances_ if algorithm == XGBOOST else None
        fit_results.append(MedicaidFitResult(scores.astype(np.float64) * target_scale, importances))
    return min(
        fit_results, key=lambda fit: np.square(fit.scores - task.target)[validation_mask].sum()
    )


def _build_candidate_estimators(algorithm: str, task: PredictionTask) -> Iterator[Any]:
    seed = task.seed
    row_count = int(task.split.train.sum())
    if algorithm == REGRESSION:
        yield LinearRegression(tol=1e-4) if task.is_cost else LogisticRegression(alpha=0)
    elif algorithm == ELASTIC_NET:
        for penalty in (0.01, 0.001):
            if task.is_cost:
                yield ElasticNet(alpha=5 * penalty, precompute=True)
            else:
                alpha = penalty * row_count
                yield LogisticRegression(
                    alpha=alpha, l1_ratio=0.5, solver="saga", tol=0.02, random_state=seed
                )
    elif algorithm == RANDOM_FOREST:
        forest_class = RandomForestRegressor if task.is_cost else RandomForestClassifier
        yield forest_class(
            80, min_samples_leaf=10, max_features="sqrt", max_depth=14, random_state=seed
        )
    else:
        for max_depth in (2, 5):
            yield (XGBRegressor if task.is_cost else XGBClassifier)(
                n_estimators=300,
                early_stopping_rounds=15,
                learning_rate=0.1,
                max_depth=max_depth,
                min_child_weight=30 if task.is_cost else 3,
                colsample_bytree=0.7,
                max_bin=64,
                importance_type="total_gain",
                n_jobs=1,
                random_state=seed,
            )
