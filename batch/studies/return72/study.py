"""The 72-hour return study pipeline. The test set is used only for evaluation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from batch.datasets.subjects import StudyPopulation
from batch.evaluation.metrics import find_youden_threshold
from batch.studies.return72.chart_review import write_chart_review
from batch.studies.return72.cohort import (
    RETURN_OUTCOME,
    TEST_SPLIT,
    TRAINING_SPLIT,
    VALIDATION_SPLIT,
    Return72Cohort,
    build_return72_cohort,
)
from batch.studies.return72.dice import (
    SEARCH_GRID,
    DiceModel,
    LabeledMatrix,
    search_hyperparameters,
)
from batch.studies.return72.features import (
    LABEL_BY_CLINICAL_SCORE_FEATURE,
    Return72Preprocessor,
    is_discharge_feature,
    select_paper_features,
)
from batch.studies.return72.metrics import (
    MIN_TEST_VISITS_PER_CLASS,
    count_returns,
    estimate_auc_gain,
    evaluate_scores,
    explain_model,
    summarize_clusters,
    summarize_exclusions,
)
from batch.studies.return72.models import Return72FeaturePipeline, Return72Model, fit_model
from batch.studies.return72.results import DiceTrialResult, Return72Performance, Return72StudyResult
from batch.training.outcome_model import MIN_ROWS_PER_FEATURE, fit_outcome_model
from emsrisk_core.domain.primitives import BoolArray, FloatArray
from schemas.errors import UserError

ALGORITHMS = "forward", "lasso", "boosting", "xgboost"
MIN_VISITS_PER_CLASS = 10 * MIN_TEST_VISITS_PER_CLASS  # the test set is 10% of the cohort
MAX_TRAINING_NEGATIVES = 20_000  # limits training time


def run_return72_study(
    population: StudyPopulation,
    seed: int,
    second_site: StudyPopulation | None = None,
    review_path: Path | None = None,
) -> Return72StudyResult:
    if second_site and second_site.has_hospital_data != population.has_hospital_data:
        raise UserError(
            "Only one of the primary dataset and --second-site has hospital encounters, so their "
            "outcome definitions differ. Provide the same file types for both sites."
        )
    with threadpool_limits(1):
        second_cohort = build_return72_cohort(second_site) if second_site else None
        return analyze_cohort(build_return72_cohort(population), seed, second_cohort, review_path)


def analyze_cohort(
    cohort: Return72Cohort,
    seed: int,
    second_cohort: Return72Cohort | None = None,
    review_path: Path | None = None,
) -> Return72StudyResult:
    experiment = _Return72Experiment.from_cohort(cohort, seed)
    mask_by_split = experiment.mask_by_split
    training_mask, test_mask = mask_by_split[TRAINING_SPLIT], mask_by_split[TEST_SPLIT]
    labels = cohort.has_return

    feature_names = select_paper_features(cohort, training_mask)
    preprocessor = experiment.fit_preprocessor(feature_names)
    dice_model, trials = experiment.fit_clusters(preprocessor, SEARCH_GRID)
    model_by_name = experiment.fit_models(Return72FeaturePipeline(preprocessor), *ALGORITHMS)
    if dice_model:
        dice_pipeline = Return72FeaturePipeline(preprocessor, dice_model)
        dice_model_by_algorithm = experiment.fit_models(dice_pipeline, *ALGORITHMS)
        model_by_name |= {f"dice_{name}": model for name, model in dice_model_by_algorithm.items()}
    frequent_features = cohort.table.select_column_names(MIN_ROWS_PER_FEATURE, training_mask)
    clinical_features = [
        name for name in LABEL_BY_CLINICAL_SCORE_FEATURE if name in frequent_features
    ]
    if clinical_features:
        clinical_pipeline = Return72FeaturePipeline(experiment.fit_preprocessor(clinical_features))
        model_by_name |= experiment.fit_models(clinical_pipeline, "clinical")
    prefix = "dice_" if dice_model else ""
    main_name = f"{prefix}forward"
    main_model = model_by_name[main_name]

    scores_by_model = {
        name: experiment.predict_holdout_scores(model) for name, model in model_by_name.items()
    }
    live_model = fit_outcome_model(
        RETURN_OUTCOME, cohort.table, labels.astype(float), training_mask
    )
    scores_by_model["live"] = np.where(
        training_mask, np.nan, live_model.predict_scores(cohort.table)
    )
    threshold = experiment.select_threshold(scores_by_model[main_name])
    if review_path:
        return_scores = main_model.predict_scores(cohort, labels)
        write_chart_review(review_path, cohort, mask_by_split, return_scores, threshold)

    cluster_summaries = []
    auc_gain_by_algorithm = {}
    if dice_model:
        cluster_summaries = summarize_clusters(dice_model, preprocessor, cohort, mask_by_split)
        auc_gain_by_algorithm = {
            name: estimate_auc_gain(
                labels[test_mask],
                scores_by_model[prefix + name][test_mask],
                scores_by_model[name][test_mask],
                seed,
            )
            for name in ALGORITHMS
        }
    return Return72StudyResult(
        has_hospital=cohort.population.has_hospital_data,
        simulated=any(site.population.is_simulated for site in (cohort, second_cohort) if site),
        cohort=summarize_exclusions(cohort),
        sets={split: count_returns(labels[mask]) for split, mask in mask_by_split.items()},
        features=preprocessor.feature_names,
        clinical_score=clinical_features,
        models={
            name: experiment.evaluate_test_scores(scores_by_model[name]) for name in scores_by_model
        },
        main=main_name,
        selected=main_model.feature_names,
        attempts=trials,
        clusters=cluster_summaries,
        dice_adds=auc_gain_by_algorithm,
        explanations={
            name: explain_model(model_by_name[name], cohort, test_mask)
            for name in (main_name, f"{prefix}xgboost")
        },
        subgroups={
            subgroup: experiment.evaluate_test_scores(scores_by_model[main_name], mask)
            for subgroup, mask in cohort.mask_by_subgroup.items()
        },
        without_discharge=_evaluate_without_discharge_features(experiment, feature_names, trials),
        second_cohort=second_cohort and summarize_exclusions(second_cohort),
        second_site=second_cohort and _evaluate_site(main_model, second_cohort, threshold, seed),
        not_done=_collect_limitations(cohort, clinical_features, second_cohort),
    )


@dataclass(frozen=True)
class _Return72Experiment:
    cohort: Return72Cohort
    mask_by_split: dict[str, BoolArray]
    # All training positives, and up to MAX_TRAINING_NEGATIVES training negatives.
    training_sample_mask: BoolArray
    seed: int

    @classmethod
    def from_cohort(cls, cohort: Return72Cohort, seed: int) -> _Return72Experiment:
        visit_count = len(cohort.has_return)
        return_count = cohort.has_return.sum()
        if min(return_count, visit_count - return_count) < MIN_VISITS_PER_CLASS:
            raise UserError(
                f"The study needs {MIN_VISITS_PER_CLASS} visits with a return within 72 hours, "
                f"and {MIN_VISITS_PER_CLASS} without. After exclusions, {visit_count:,} of "
                f"{cohort.considered_count:,} visits remain, {return_count:,} with a return. "
                "Provide a longer dataset. Hospital files must include the discharge time and "
                "disposition of every emergency visit."
            )
        rng = np.random.default_rng(seed)
        mask_by_split = cohort.split_by_month(rng)
        sample_mask = mask_by_split[TRAINING_SPLIT].copy()
        negative_rows = rng.permutation(np.flatnonzero(sample_mask & ~cohort.has_return))
        sample_mask[negative_rows[MAX_TRAINING_NEGATIVES:]] = False
        return cls(cohort, mask_by_split, sample_mask, seed)

    def fit_preprocessor(self, feature_names: list[str]) -> Return72Preprocessor:
        if not feature_names:
            raise UserError(
                "Feature selection returned no features for the training set. "
                "Provide a longer dataset."
            )
        training_mask = self.mask_by_split[TRAINING_SPLIT]
        return Return72Preprocessor.fit(self.cohort, feature_names, training_mask)

    def fit_clusters(
        self, preprocessor: Return72Preprocessor, grid: tuple[tuple[int, int], ...]
    ) -> tuple[DiceModel | None, list[DiceTrialResult]]:
        training, validation = self._build_labeled_matrices(Return72FeaturePipeline(preprocessor))
        return search_hyperparameters(training, validation, grid, self.seed)

    def fit_models(
        self, pipeline: Return72FeaturePipeline, *algorithms: str
    ) -> dict[str, Return72Model]:
        training, validation = self._build_labeled_matrices(pipeline)
        return {
            algorithm: fit_model(algorithm, pipeline, training, validation, self.seed)
            for algorithm in algorithms
        }

    def predict_holdout_scores(self, model: Return72Model) -> FloatArray:
        """Return one score per cohort row, with NaN for training rows."""
        holdout_mask = ~self.mask_by_split[TRAINING_SPLIT]
        scores = np.full(len(holdout_mask), np.nan)
        scores[holdout_mask] = model.predict_scores(self.cohort, holdout_mask)
        return scores

    def select_threshold(self, scores: FloatArray) -> float:
        mask = self.mask_by_split[VALIDATION_SPLIT]
        return find_youden_threshold(self.cohort.has_return[mask], scores[mask])

    def evaluate_test_scores(
        self, scores: FloatArray, subgroup_mask: BoolArray | bool = True
    ) -> Return72Performance:
        mask = self.mask_by_split[TEST_SPLIT] & subgroup_mask
        threshold = self.select_threshold(scores)
        return evaluate_scores(self.cohort.has_return[mask], scores[mask], threshold, self.seed)

    def _build_labeled_matrices(
        self, pipeline: Return72FeaturePipeline
    ) -> tuple[LabeledMatrix, LabeledMatrix]:
        """Return the training sample and the validation set."""
        return (
            pipeline.build_labeled_matrix(self.cohort, self.training_sample_mask),
            pipeline.build_labeled_matrix(self.cohort, self.mask_by_split[VALIDATION_SPLIT]),
        )


def _evaluate_without_discharge_features(
    experiment: _Return72Experiment, feature_names: list[str], trials: list[DiceTrialResult]
) -> Return72Performance | None:
    """Refit and evaluate the main model without discharge features.

    DICE is also refitted, because its clusters would leak the removed features. Return None if
    all or none of `feature_names` are discharge features.
    """
    retained_features = [name for name in feature_names if not is_discharge_feature(name)]
    if len(retained_features) in (0, len(feature_names)):
        return None
    preprocessor = experiment.fit_preprocessor(retained_features)
    grid = tuple((trial.clusters, trial.width) for trial in trials if trial.chosen)
    dice_model, _ = experiment.fit_clusters(preprocessor, grid)
    pipeline = Return72FeaturePipeline(preprocessor, dice_model)
    model = experiment.fit_models(pipeline, "forward")["forward"]
    return experiment.evaluate_test_scores(experiment.predict_holdout_scores(model))


def _evaluate_site(
    model: Return72Model, cohort: Return72Cohort, threshold: float, seed: int
) -> Return72Performance:
    """Evaluate `model` on every row of another site's `cohort`."""
    row_count = len(cohort.timestamps)
    scores = model.predict_scores(cohort, np.ones(row_count, bool)) if row_count else np.zeros(0)
    return evaluate_scores(cohort.has_return, scores, threshold, seed)


def _collect_limitations(
    cohort: Return72Cohort, clinical_features: list[str], second_cohort: Return72Cohort | None
) -> list[str]:
    notes = []
    if not cohort.population.has_hospital_data:
        notes.append(
            "With no hospital encounters, each call stands for a discharge, another call for a "
            "return, and the history of calls for the chart. There are no vital signs, orders, "
            "disease groups or discharge variables, and no exclusions by diagnosis. Leaving out "
            "frequent callers removes much of what a history of calls could show."
        )
    if not clinical_features:
        notes.append("There is no clinical score, since the data has none of its five factors.")
    elif len(clinical_features) < len(LABEL_BY_CLINICAL_SCORE_FEATURE):
        notes.append(f"The clinical score has only {len(clinical_features)} of its five factors.")
    if not second_cohort:
        notes.append("No second site was tested. Give its files with --second-site.")
    return notes
