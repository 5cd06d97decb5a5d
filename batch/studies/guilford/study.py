"""The Guilford study pipeline: train/test split, tuning, fitting and evaluation."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from sklearn.model_selection import StratifiedKFold, train_test_split

from batch.backtest.guilford.cohort import (
    MIN_STUDY_PERIOD_DAYS,
    GuilfordCohort,
    GuilfordWindows,
    build_labeled_cohort,
)
from batch.backtest.guilford.features import (
    PredictorTable,
    build_predictors,
    select_rows,
    sort_rows_by_value,
)
from batch.backtest.guilford.models import (
    GuilfordForestConfig,
    GuilfordLogisticConfig,
    GuilfordModelConfig,
    count_minority_class,
    fit_and_score_candidates,
)
from batch.datasets.dataset import Dataset
from batch.datasets.date_range import find_effective_end_time
from batch.evaluation.metrics import (
    compute_confusion_metrics,
    compute_score_metrics,
    compute_top_k_metrics,
    correct_for_downsampling,
)
from batch.studies.guilford.results import (
    GuilfordCohortCounts,
    GuilfordModelResult,
    GuilfordStudyResult,
    GuilfordThresholdMetrics,
)
from batch.training.config import TrainingConfig
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.extraction import compute_super_user_visit_mask
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray
from emsrisk_core.domain.records.history import Histories
from schemas.errors import UserError

TEST_FRACTION = 0.25
FOLD_COUNT = 5
MIN_PATIENTS_PER_CLASS = 20  # 5 in the test set and 3 in each fold
TOP_K_SIZES = (22, 44, 88, 100, 150, 200)
DECISION_THRESHOLD = 0.3
THRESHOLD_GRID = tuple(percent / 100 for percent in range(5, 85, 5))
HYPERPARAMETER_GRID_BY_MODEL: dict[str, Sequence[GuilfordModelConfig]] = {
    "logistic": [
        GuilfordLogisticConfig(penalty, l1_ratio)
        for penalty in (1e-4, 1e-3, 1e-2)
        for l1_ratio in (0, 0.5)
    ],
    "forest": [
        GuilfordForestConfig(feature_fraction, min_samples_split)
        for feature_fraction in (0.15, 0.5)
        for min_samples_split in (10, 50)
    ],
}

type LabeledSample = tuple[PredictorTable, BoolArray]


def run_guilford_study(dataset: Dataset, config: TrainingConfig) -> GuilfordStudyResult:
    histories, context = dataset.histories, dataset.context
    windows = _compute_windows(histories, context)
    cohort, cohort_labels = build_labeled_cohort(histories, windows, context)
    if count_minority_class(cohort_labels) < MIN_PATIENTS_PER_CLASS:
        raise UserError(
            f"The study needs {MIN_PATIENTS_PER_CLASS} first-year patients who became super users "
            f"and {MIN_PATIENTS_PER_CLASS} who did not. The cohort has {cohort_labels.sum():,} "
            f"positive labels out of {len(cohort_labels):,}. Provide a longer or larger dataset, "
            "or decrease super_user.calls_in_calendar_year or super_user.calls_in_three_years."
        )
    predictors = build_predictors(cohort.aggregates, config.areas)
    sorted_predictors, labels = sort_rows_by_value(predictors, cohort_labels)
    training_rows, test_rows = train_test_split(
        np.arange(len(labels)), test_size=TEST_FRACTION, stratify=labels, random_state=config.seed
    )
    training_set = select_rows(sorted_predictors, training_rows), labels[training_rows]
    test_set = select_rows(sorted_predictors, test_rows), labels[test_rows]
    result_by_model = {
        name: _evaluate_model(grid, training_set, test_set, config.seed)
        for name, grid in HYPERPARAMETER_GRID_BY_MODEL.items()
    }
    return GuilfordStudyResult(
        timezone=str(context.timezone),
        windows=windows,
        cohort=_compute_cohort_counts(histories, cohort, cohort_labels, context),
        training_patients=len(training_rows),
        test_patients=len(test_rows),
        test_positives=labels[test_rows].sum(),
        census_figures=[
            name for name in config.areas if not np.isnan(sorted_predictors[name]).all()
        ],
        selected=max(
            result_by_model, key=lambda name: result_by_model[name].cross_validated.pr_auc
        ),
        models=result_by_model,
    )


def _compute_windows(histories: Histories, context: ScoringContext) -> GuilfordWindows:
    start = int(histories.timestamps.min())
    end = find_effective_end_time(histories.timestamps)
    if windows := GuilfordWindows.from_time_range(start, end, context.timezone):
        return windows
    raise UserError(
        f"The dataset spans {(end - start) // SECONDS_PER_DAY} days, and the study needs "
        f"{MIN_STUDY_PERIOD_DAYS}: one year of history, a buffer and an outcome window. Provide a "
        "longer dataset (the report used three years), or use `emsrisk rank`, which needs less "
        "history."
    )


def _compute_cohort_counts(
    histories: Histories, cohort: GuilfordCohort, labels: BoolArray, context: ScoringContext
) -> GuilfordCohortCounts:
    super_user_visit_mask = compute_super_user_visit_mask(histories, context)
    return GuilfordCohortCounts(
        visits=len(histories.visits),
        patients=len(histories),
        super_users=len(np.unique(histories.patient_indexes[super_user_visit_mask])),
        first_year_patients=len(cohort.patients) + cohort.existing_super_user_count,
        already_super=cohort.existing_super_user_count,
        became_super=labels.sum(),
    )


def _evaluate_model(
    grid: Sequence[GuilfordModelConfig],
    training_set: LabeledSample,
    test_set: LabeledSample,
    seed: int,
) -> GuilfordModelResult:
    _, training_labels = training_set
    test_predictors, test_labels = test_set
    base_rate = float(training_labels.mean())
    best_config, out_of_fold_scores = _tune_hyperparameters(grid, *training_set, seed)
    (test_scores,) = fit_and_score_candidates([best_config], *training_set, test_predictors, seed)
    corrected_scores = correct_for_downsampling(test_scores, base_rate)
    return GuilfordModelResult(
        **compute_score_metrics(test_labels, test_scores).model_dump(),
        brier_corrected=compute_score_metrics(test_labels, corrected_scores).brier,
        hyperparameters=asdict(best_config),
        cross_validated=compute_score_metrics(training_labels, out_of_fold_scores),
        top=[
            compute_top_k_metrics(test_labels, test_scores, size)
            for size in TOP_K_SIZES
            if size <= len(test_labels)
        ],
        confusion=_evaluate_threshold(DECISION_THRESHOLD, test_labels, test_scores, base_rate),
        thresholds=[
            _evaluate_threshold(threshold, training_labels, out_of_fold_scores, base_rate)
            for threshold in THRESHOLD_GRID
        ],
    )


def _tune_hyperparameters(
    grid: Sequence[GuilfordModelConfig], predictors: PredictorTable, labels: BoolArray, seed: int
) -> tuple[GuilfordModelConfig, FloatArray]:
    """Return the config in `grid` with the highest mean PR-AUC, and its out-of-fold scores."""
    scores = np.empty((len(grid), len(labels)))
    pr_auc_sums = np.zeros(len(grid))
    fold_splitter = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=seed)
    for training_rows, holdout_rows in fold_splitter.split(labels, labels):
        training_predictors = select_rows(predictors, training_rows)
        holdout_predictors = select_rows(predictors, holdout_rows)
        scores[:, holdout_rows] = fit_and_score_candidates(
            grid, training_predictors, labels[training_rows], holdout_predictors, seed
        )
        pr_auc_sums += [
            compute_score_metrics(labels[holdout_rows], candidate_scores).pr_auc
            for candidate_scores in scores[:, holdout_rows]
        ]
    best_index = int(pr_auc_sums.argmax())
    return grid[best_index], scores[best_index]


def _evaluate_threshold(
    threshold: float, labels: BoolArray, scores: FloatArray, base_rate: float
) -> GuilfordThresholdMetrics:
    (risk,) = correct_for_downsampling(np.array([threshold]), base_rate)
    return GuilfordThresholdMetrics(
        **compute_confusion_metrics(labels, scores, threshold).model_dump(), risk=risk
    )
