"""Classifiers tuned by validation AUC, with and without DICE cluster features."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from batch.evaluation.metrics import compute_roc_auc
from batch.studies.return72.cohort import Return72Cohort
from batch.studies.return72.dice import DiceModel, LabeledMatrix
from batch.studies.return72.feature_selection import run_forward_selection
from batch.studies.return72.features import Return72Preprocessor
from emsrisk_core.domain.primitives import BoolArray, FloatArray

LASSO_ALPHA_GRID = (100, 100 / 3, 10, 1)
TREE_DEPTH_GRID = (2, 4)
TREE_COUNT = 60
LEARNING_RATE = 0.1
# Approximates the variance of the standardized columns, so that regularization is comparable.
_CLUSTER_PROBABILITY_SCALE = 4

type Classifier = Any  # implements the scikit-learn classifier interface


@dataclass(frozen=True)
class Return72FeaturePipeline:
    """The preprocessor's columns, followed by cluster probabilities if `dice_model` is set.

    The lowest-risk cluster is the reference category and has no column.
    """

    preprocessor: Return72Preprocessor
    dice_model: DiceModel | None = None

    @property
    def feature_names(self) -> list[str]:
        cluster_count = len(self.dice_model.cluster_order) if self.dice_model else 0
        cluster_names = (f"cluster:{number}" for number in range(2, cluster_count + 1))
        return [*self.preprocessor.feature_names, *cluster_names]

    def build_matrix(self, cohort: Return72Cohort, row_mask: BoolArray) -> FloatArray:
        features = self.preprocessor.build_matrix(cohort, row_mask)
        if self.dice_model is None:
            return features
        probabilities = self.dice_model.predict_cluster_probabilities(features)[:, 1:]
        return np.column_stack((features, probabilities * _CLUSTER_PROBABILITY_SCALE))

    def build_labeled_matrix(self, cohort: Return72Cohort, row_mask: BoolArray) -> LabeledMatrix:
        return LabeledMatrix(self.build_matrix(cohort, row_mask), cohort.has_return[row_mask])


@dataclass(frozen=True)
class Return72Model:
    pipeline: Return72FeaturePipeline
    column_indexes: list[int]
    classifier: Classifier

    @property
    def feature_names(self) -> list[str]:
        return [self.pipeline.feature_names[column] for column in self.column_indexes]

    def build_matrix(self, cohort: Return72Cohort, row_mask: BoolArray) -> FloatArray:
        return self.pipeline.build_matrix(cohort, row_mask)[:, self.column_indexes]

    def predict_scores(self, cohort: Return72Cohort, row_mask: BoolArray) -> FloatArray:
        return _predict_probabilities(self.classifier, self.build_matrix(cohort, row_mask))

    def compute_shap_values(self, features: FloatArray) -> FloatArray:
        """Return SHAP values in log odds.

        For a linear model they are exact, assuming independent features and using the mean of
        `features` as the background.
        """
        if isinstance(self.classifier, LogisticRegression):
            return np.asarray((features - features.mean(axis=0)) * self.classifier.coef_)
        booster = self.classifier.get_booster()
        return np.asarray(booster.predict(xgboost.DMatrix(features), pred_contribs=True)[:, :-1])


def fit_model(
    algorithm: str,
    pipeline: Return72FeaturePipeline,
    training: LabeledMatrix,
    validation: LabeledMatrix,
    seed: int,
) -> Return72Model:
    """Fit each candidate of `algorithm`; return the model with the highest validation AUC."""
    columns = list(range(len(pipeline.feature_names)))
    if algorithm == "forward":
        cluster_columns = columns[len(pipeline.preprocessor.feature_names) :]
        columns = run_forward_selection(training, validation, initial_columns=cluster_columns)
    training_features = training.features[:, columns]
    validation_features = validation.features[:, columns]

    def compute_validation_auc(classifier: Classifier) -> float:
        scores = _predict_probabilities(classifier, validation_features)
        return compute_roc_auc(validation.labels, scores)

    candidates = CANDIDATE_FACTORY_BY_ALGORITHM[algorithm](seed)
    classifiers = (candidate.fit(training_features, training.labels) for candidate in candidates)
    return Return72Model(pipeline, columns, max(classifiers, key=compute_validation_auc))


def _predict_probabilities(classifier: Classifier, features: FloatArray) -> FloatArray:
    return np.asarray(classifier.predict_proba(features)[:, 1], np.float64)


def _build_lasso_candidates(seed: int) -> Iterable[Classifier]:
    return (
        LogisticRegression(alpha=alpha, l1_ratio=1, solver="newton-cd-gram", random_state=seed)
        for alpha in LASSO_ALPHA_GRID
    )


def _build_boosting_candidates(seed: int) -> Iterable[Classifier]:
    options = {"learning_rate": LEARNING_RATE, "l2_regularization": 1, "early_stopping": False}
    return (
        HistGradientBoostingClassifier(
            max_depth=depth, max_iter=TREE_COUNT, random_state=seed, **options
        )
        for depth in TREE_DEPTH_GRID
    )


def _build_xgboost_candidates(seed: int) -> Iterable[Classifier]:
    options = {"learning_rate": LEARNING_RATE, "subsample": 0.8, "n_jobs": 1}
    return (
        xgboost.XGBClassifier(
            max_depth=depth, n_estimators=TREE_COUNT, random_state=seed, **options
        )
        for depth in TREE_DEPTH_GRID
    )


CANDIDATE_FACTORY_BY_ALGORITHM: dict[str, Callable[[int], Iterable[Classifier]]] = {
    "forward": _build_lasso_candidates,
    "lasso": _build_lasso_candidates,
    "boosting": _build_boosting_candidates,
    "xgboost": _build_xgboost_candidates,
    "clinical": lambda _: [LogisticRegression()],
}
