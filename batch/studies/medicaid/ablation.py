"""Two-stage training: coverage loss first, then each outcome by feature set and algorithm."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from batch.studies.medicaid.metrics import (
    compute_selection_metric,
    estimate_metric_gain,
    evaluate_model,
)
from batch.studies.medicaid.models import (
    ALGORITHMS,
    REGRESSION,
    XGBOOST,
    MedicaidFitResult,
    PredictionTask,
    fit_algorithm,
)
from batch.studies.medicaid.results import AblationSummary
from batch.training.outcome_model import FeatureMatrix
from emsrisk_core.domain.primitives import FloatArray

TOP_FEATURE_COUNT = 12
ALGORITHM_GAIN_LABEL = "XGBoost over regression"
TOTAL_GAIN_LABEL = "best over baseline regression"

type ModelKey = tuple[str, str]  # (feature set name, algorithm)


@dataclass(frozen=True)
class FeatureSet:
    feature_names: list[str]
    matrix: FeatureMatrix


@dataclass(frozen=True)
class AblationResult:
    """The fitted models of one outcome, for each feature set and algorithm."""

    task: PredictionTask
    feature_sets: dict[str, FeatureSet]
    fit_results: dict[ModelKey, MedicaidFitResult]
    best_feature_set: str
    best_algorithm: str

    @property
    def best_key(self) -> ModelKey:
        return self.best_feature_set, self.best_algorithm

    @property
    def best_scores(self) -> FloatArray:
        return self.fit_results[self.best_key].scores

    def refit_best_model(self, task: PredictionTask, algorithm: str | None = None) -> FloatArray:
        """Refit on `task` with `best_feature_set`, and return the scores of all rows.

        `algorithm` defaults to `best_algorithm`.
        """
        matrix = self.feature_sets[self.best_feature_set].matrix
        return fit_algorithm(algorithm or self.best_algorithm, matrix, task).scores


def run_ablation(
    task: PredictionTask, feature_set_by_name: dict[str, FeatureSet]
) -> AblationResult:
    def fit_model(key: ModelKey) -> MedicaidFitResult:
        set_name, algorithm = key
        return fit_algorithm(algorithm, feature_set_by_name[set_name].matrix, task)

    model_keys = list(product(feature_set_by_name, ALGORITHMS))
    with ThreadPoolExecutor(2) as executor:
        fit_result_by_model = dict(
            zip(model_keys, executor.map(fit_model, model_keys), strict=True)
        )
    best_key = max(
        model_keys, key=lambda key: compute_selection_metric(task, fit_result_by_model[key].scores)
    )
    return AblationResult(task, feature_set_by_name, fit_result_by_model, *best_key)


def fit_coverage_loss_stage(
    task: PredictionTask, feature_set_by_name: dict[str, FeatureSet]
) -> tuple[AblationResult, FloatArray]:
    """Return the ablation on the largest feature set, and coverage loss probabilities.

    The probabilities are cross-fitted on two folds: each row is scored by the model that was
    trained on the other fold.
    """
    is_in_first_fold = np.random.default_rng([task.seed, 1]).random(len(task.target)) < 0.5
    first_fold_task, second_fold_task = (
        replace(task, split=replace(task.split, train=task.split.train & fold_mask))
        for fold_mask in (is_in_first_fold, ~is_in_first_fold)
    )
    largest_set = list(feature_set_by_name)[-1]
    ablation = run_ablation(first_fold_task, {largest_set: feature_set_by_name[largest_set]})
    second_model_scores = ablation.refit_best_model(second_fold_task)
    return ablation, np.where(is_in_first_fold, second_model_scores, ablation.best_scores)


def summarize_ablation(outcome_label: str, ablation: AblationResult) -> AblationSummary:
    task = ablation.task
    fit_result_by_model = ablation.fit_results
    set_names = list(ablation.feature_sets)
    smallest_set, largest_set = set_names[0], set_names[-1]
    evaluation_by_model = {
        key: evaluate_model(*key, task, fit.scores) for key, fit in fit_result_by_model.items()
    }
    model_keys_by_comparison = {
        superset: ((subset, XGBOOST), (superset, XGBOOST))
        for subset, superset in pairwise(set_names)
    }
    model_keys_by_comparison[ALGORITHM_GAIN_LABEL] = (
        (largest_set, REGRESSION),
        (largest_set, XGBOOST),
    )
    model_keys_by_comparison[TOTAL_GAIN_LABEL] = (smallest_set, REGRESSION), ablation.best_key
    gains_by_comparison = {
        label: estimate_metric_gain(
            task, fit_result_by_model[baseline].scores, fit_result_by_model[key].scores
        )
        for label, (baseline, key) in model_keys_by_comparison.items()
    }
    feature_names = ablation.feature_sets[largest_set].feature_names
    importances = fit_result_by_model[largest_set, XGBOOST].feature_importances
    assert importances is not None
    top_indexes = np.argsort(-importances, kind="stable")[:TOP_FEATURE_COUNT]
    return AblationSummary(
        outcome=outcome_label,
        mean=task.target.mean(),
        entries=list(evaluation_by_model.values()),
        best=evaluation_by_model[ablation.best_key],
        gains=gains_by_comparison,
        importance={feature_names[i]: importances[i] for i in top_indexes if importances[i] > 0},
    )
