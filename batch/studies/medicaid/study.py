"""The Medicaid study pipeline: two-stage training, ablation, associations and robustness."""

import warnings
from datetime import datetime

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from batch.datasets.subjects import StudyPopulation
from batch.studies.medicaid.ablation import (
    AblationResult,
    FeatureSet,
    fit_coverage_loss_stage,
    run_ablation,
    summarize_ablation,
)
from batch.studies.medicaid.associations import estimate_trajectory_effect, find_interactions
from batch.studies.medicaid.cohort import (
    COVERAGE_LOSS_OUTCOME,
    OUTCOME_BY_NAME,
    MedicaidCohort,
    build_medicaid_cohort,
)
from batch.studies.medicaid.costs import compare_cost_models, predict_linear_baseline
from batch.studies.medicaid.features import (
    COVERAGE_LOSS_FEATURE,
    SKIP_REASON_BY_FEATURE_SET,
    select_feature_sets,
)
from batch.studies.medicaid.metrics import evaluate_model
from batch.studies.medicaid.models import PredictionTask, standardize_features
from batch.studies.medicaid.results import AblationSummary, MedicaidStudyResult, RobustnessResult
from batch.studies.medicaid.robustness import ADULTS_ONLY_VARIANT, run_robustness_checks
from batch.training.outcome_model import MIN_ROWS_PER_FEATURE, fit_outcome_model
from emsrisk_core.domain.outcomes.formatting import format_outcome_label
from emsrisk_core.domain.referrals.funnel import is_small_count
from schemas.errors import UserError


def run_medicaid_study(population: StudyPopulation, seed: int) -> MedicaidStudyResult:
    return analyze_cohort(population, build_medicaid_cohort(population, seed), seed)


def analyze_cohort(
    population: StudyPopulation, cohort: MedicaidCohort, seed: int
) -> MedicaidStudyResult:
    features_by_set = select_feature_sets(cohort)
    if not features_by_set:
        raise UserError(
            f"No non-constant feature is present in {MIN_ROWS_PER_FEATURE} training rows. Provide "
            "files with demographic, diagnosis or utilization fields."
        )
    with (
        threadpool_limits(1),
        warnings.catch_warnings(category=ConvergenceWarning, action="ignore"),
    ):
        ablation_by_outcome = _fit_two_stage_models(cohort, features_by_set, seed)
        cost_baseline = (
            predict_linear_baseline(ablation_by_outcome["cost"])
            if "cost" in ablation_by_outcome
            else None
        )
        robustness_by_outcome = {
            name: run_robustness_checks(cohort, ablation, cost_baseline)
            for name, ablation in ablation_by_outcome.items()
            if name not in (COVERAGE_LOSS_OUTCOME, "cost")
        }
        summary_by_outcome = {
            name: _summarize_outcome(population, cohort, name, ablation)
            for name, ablation in ablation_by_outcome.items()
        }
    cost_comparison = None
    if cost_baseline is not None:
        cost_comparison = compare_cost_models(cohort, ablation_by_outcome["cost"], cost_baseline)
    first_as_of, last_as_of = (
        datetime.fromtimestamp(int(timestamp), population.context.timezone).date()
        for timestamp in (cohort.as_of.min(), cohort.as_of.max())
    )
    unsampled_count = cohort.eligible_count - cohort.table.row_count
    skip_reason_by_analysis = _collect_skip_reasons(features_by_set, robustness_by_outcome["acute"])
    return MedicaidStudyResult(
        simulated=population.is_simulated,
        has_hospital=population.has_hospital_data,
        has_members=cohort.has_members,
        first_as_of=first_as_of,
        last_as_of=last_as_of,
        eligible=None if is_small_count(unsampled_count) else cohort.eligible_count,
        patients=cohort.table.row_count,
        test_patients=int(cohort.split.test.sum()),
        features={set_name: len(names) for set_name, names in features_by_set.items()},
        outcomes=summary_by_outcome,
        interactions=find_interactions(cohort, list(features_by_set.values())[-1]),
        trajectory=estimate_trajectory_effect(cohort, population.has_hospital_data, seed),
        checks=robustness_by_outcome,
        costs=cost_comparison,
        not_run=cohort.skip_reasons | skip_reason_by_analysis,
    )


def _fit_two_stage_models(
    cohort: MedicaidCohort, features_by_set: dict[str, list[str]], seed: int
) -> dict[str, AblationResult]:
    """Return the ablation of each outcome, with predicted coverage loss as an added feature."""
    task_by_outcome = {
        name: PredictionTask(target, name == "cost", cohort.split, seed)
        for name, target in cohort.targets.items()
    }
    feature_set_by_name = {
        set_name: FeatureSet(names, standardize_features(cohort.table, names, cohort.split))
        for set_name, names in features_by_set.items()
    }
    ablation_by_outcome = {}
    if COVERAGE_LOSS_OUTCOME in task_by_outcome:
        ablation_by_outcome[COVERAGE_LOSS_OUTCOME], probabilities = fit_coverage_loss_stage(
            task_by_outcome.pop(COVERAGE_LOSS_OUTCOME), feature_set_by_name
        )
        training_mean = probabilities[cohort.split.train].mean()
        z_scores = (probabilities - training_mean) / max(probabilities.std(), 1e-9)
        feature_set_by_name = {
            set_name: FeatureSet(
                [*feature_set.feature_names, COVERAGE_LOSS_FEATURE],
                np.column_stack([feature_set.matrix, z_scores.astype(np.float32)]),
            )
            for set_name, feature_set in feature_set_by_name.items()
        }
    return ablation_by_outcome | {
        name: run_ablation(task, feature_set_by_name) for name, task in task_by_outcome.items()
    }


def _summarize_outcome(
    population: StudyPopulation, cohort: MedicaidCohort, outcome_name: str, ablation: AblationResult
) -> AblationSummary:
    if outcome_name == COVERAGE_LOSS_OUTCOME:
        return summarize_ablation("loss of coverage within six months", ablation)
    outcome = OUTCOME_BY_NAME[outcome_name]
    outcome_label = format_outcome_label(outcome, population.has_hospital_data)
    summary = summarize_ablation(outcome_label, ablation)
    live_model = fit_outcome_model(outcome, cohort.table, ablation.task.target, cohort.split.train)
    live_scores = live_model.predict_scores(cohort.table)
    summary.live_model = evaluate_model("", "the live model", ablation.task, live_scores)
    return summary


def _collect_skip_reasons(
    features_by_set: dict[str, list[str]], robustness: RobustnessResult
) -> dict[str, str]:
    skip_reason_by_analysis = {
        set_name: reason
        for set_name, reason in SKIP_REASON_BY_FEATURE_SET.items()
        if set_name not in features_by_set
    }
    if all(variant.features != ADULTS_ONLY_VARIANT for variant in robustness.variants):
        skip_reason_by_analysis["adults_only"] = (
            "No patient is known to be a child, or too few to be adults."
        )
    if not robustness.equity:
        skip_reason_by_analysis["equity"] = (
            "It needs race, recorded for two groups of 100 patients or more."
        )
    return skip_reason_by_analysis
