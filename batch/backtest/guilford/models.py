"""The two classifiers of the Guilford County report, trained on balanced classes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from batch.backtest.guilford.features import PredictorEncoder, PredictorTable
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray

TREE_COUNT = 200


@dataclass(frozen=True)
class GuilfordLogisticConfig:
    """Elastic-net parameters as in glmnet: `penalty` is lambda and `mixture` is alpha."""

    # The field names are keys in the `--json` output of the Guilford study. Do not rename them.
    penalty: float
    mixture: float
    uses_interactions: ClassVar = True

    def build_estimator(self, row_count: int, seed: int) -> Any:
        inverse_regularization = 1 / (self.penalty * row_count)
        return LogisticRegression(
            alpha=1 / inverse_regularization,
            l1_ratio=self.mixture,
            solver="saga",
            max_iter=300,
            random_state=seed,
        )


@dataclass(frozen=True)
class GuilfordForestConfig:
    # The field names are keys in the `--json` output of the Guilford study. Do not rename them.
    share_of_columns: float  # scikit-learn's `max_features`
    fewest_to_split: int  # scikit-learn's `min_samples_split`
    uses_interactions: ClassVar = False

    def build_estimator(self, row_count: int, seed: int) -> Any:
        return RandomForestClassifier(
            TREE_COUNT,
            max_features=self.share_of_columns,
            min_samples_split=self.fewest_to_split,
            random_state=seed,
        )


GuilfordModelConfig = GuilfordLogisticConfig | GuilfordForestConfig


def fit_and_score_candidates(
    candidates: Sequence[GuilfordModelConfig],
    training_table: PredictorTable,
    labels: BoolArray,
    scoring_table: PredictorTable,
    seed: int,
) -> list[FloatArray]:
    """Fit each candidate and return its scores for `scoring_table`.

    All `candidates` must have the same type. Downsampling inflates the scores.
    """
    encoder = PredictorEncoder(training_table, candidates[0].uses_interactions)
    scaler = StandardScaler()
    rows = _downsample_majority_class(labels, seed)
    training_matrix = scaler.fit_transform(encoder.build_matrix(training_table))[rows]
    scoring_matrix = scaler.transform(encoder.build_matrix(scoring_table))
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        estimators = [
            candidate.build_estimator(len(rows), seed).fit(training_matrix, labels[rows])
            for candidate in candidates
        ]
    return [estimator.predict_proba(scoring_matrix)[:, 1] for estimator in estimators]


def count_minority_class(labels: BoolArray) -> int:
    return int(min(labels.sum(), (~labels).sum()))


def _downsample_majority_class(labels: BoolArray, seed: int) -> IntArray:
    rng = np.random.default_rng(seed)
    minority_count = count_minority_class(labels)
    rows_by_class = np.flatnonzero(labels), np.flatnonzero(~labels)
    return np.concatenate(
        [rng.choice(rows, minority_count, replace=False) for rows in rows_by_class]
    )
