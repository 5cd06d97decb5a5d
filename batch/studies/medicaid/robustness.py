"""Robustness checks of the best model: adults only, downsampling, and equity by race."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.equity.audit import compute_equalized_odds_gap
from batch.evaluation.equity.rates import Proportion, round_estimate
from batch.studies.medicaid.ablation import AblationResult
from batch.studies.medicaid.cohort import MedicaidCohort
from batch.studies.medicaid.metrics import evaluate_model, select_threshold
from batch.studies.medicaid.models import RANDOM_FOREST, PredictionTask
from batch.studies.medicaid.results import (
    MedicaidEquityResult,
    MedicaidModelResult,
    RobustnessResult,
)
from emsrisk_core.domain.features.demographic_groups import POOLED_GROUP, UNKNOWN_GROUP, GroupLabels
from emsrisk_core.domain.primitives import BoolArray, FloatArray

MIN_ADULT_AGE = 18
ADULTS_ONLY_VARIANT = "adults only"
BEST_MODEL_VARIANT = "best model"
COST_BASELINE_VARIANT = "linear cost baseline"
RACE_BALANCED_VARIANT = "largest race downsampled"


def run_robustness_checks(
    cohort: MedicaidCohort, ablation: AblationResult, cost_baseline_scores: FloatArray | None
) -> RobustnessResult:
    task = ablation.task
    variants = [*_evaluate_adults_only(cohort, ablation), *_evaluate_downsampled_forest(ablation)]
    mask_by_race = build_race_masks(cohort.race_labels)
    if len(mask_by_race) < 2:
        return RobustnessResult(variants=variants, equity=[])
    threshold = select_threshold(task, ablation.best_scores)
    flags_by_variant = {BEST_MODEL_VARIANT: ablation.best_scores >= threshold}
    if cost_baseline_scores is not None:
        flag_rate = flags_by_variant[BEST_MODEL_VARIANT][task.split.validation].mean()
        cost_threshold = np.quantile(cost_baseline_scores[task.split.validation], 1 - flag_rate)
        flags_by_variant[COST_BASELINE_VARIANT] = cost_baseline_scores > cost_threshold
    largest_group, second_group, *_ = (mask & task.split.train for mask in mask_by_race.values())
    balanced_task = _downsample_group(task, largest_group, int(second_group.sum()))
    if np.ptp(task.target[balanced_task.split.train]):
        scores = ablation.refit_best_model(balanced_task)
        variants.append(
            evaluate_model(RACE_BALANCED_VARIANT, ablation.best_algorithm, task, scores)
        )
        flags_by_variant[RACE_BALANCED_VARIANT] = scores >= select_threshold(task, scores)
    audits = [
        _evaluate_equity(variant_name, is_flagged, task, mask_by_race)
        for variant_name, is_flagged in flags_by_variant.items()
    ]
    return RobustnessResult(variants=variants, equity=audits)


def build_race_masks(race_labels: GroupLabels) -> dict[str, BoolArray]:
    """Return a row mask per recorded race, by descending size, with POOLED_GROUP last."""
    mask_by_race = {
        race: race_labels == race for race in sorted(set(race_labels) - {UNKNOWN_GROUP})
    }
    ordered_races = sorted(
        mask_by_race, key=lambda race: (race == POOLED_GROUP, -mask_by_race[race].sum())
    )
    return {race: mask_by_race[race] for race in ordered_races}


def _evaluate_adults_only(
    cohort: MedicaidCohort, ablation: AblationResult
) -> Iterator[MedicaidModelResult]:
    ages = cohort.get_column("demographic:age")
    task = replace(ablation.task, split=ablation.task.split.filter_rows(ages >= MIN_ADULT_AGE))
    if (ages < MIN_ADULT_AGE).any() and task.split.has_enough_samples(task.target):
        scores = ablation.refit_best_model(task)
        yield evaluate_model(ADULTS_ONLY_VARIANT, ablation.best_algorithm, task, scores)


def _evaluate_downsampled_forest(ablation: AblationResult) -> Iterator[MedicaidModelResult]:
    """Evaluate forests with and without class balancing, at a tuned threshold and at 0.5.

    The apparent effect of downsampling is largest at 0.5.
    """
    task = ablation.task
    positive_count = int(task.target[task.split.train].sum())
    balanced_task = _downsample_group(task, task.target == 0, positive_count)
    scores_by_variant = {
        "all patients": ablation.fit_results[ablation.best_feature_set, RANDOM_FOREST].scores,
        "outcomes downsampled": ablation.refit_best_model(balanced_task, RANDOM_FOREST),
    }
    for variant_name, scores in scores_by_variant.items():
        yield evaluate_model(f"{variant_name}, cut at 0.5", RANDOM_FOREST, task, scores, 0.5)
        yield evaluate_model(f"{variant_name}, tuned cut", RANDOM_FOREST, task, scores)


def _downsample_group(
    task: PredictionTask, group_mask: BoolArray, max_row_count: int
) -> PredictionTask:
    """Return a copy of `task` with at most `max_row_count` training rows in `group_mask`."""
    training_mask = task.split.train.copy()
    rng = np.random.default_rng(task.seed)
    shuffled_rows = rng.permutation(np.flatnonzero(training_mask & group_mask))
    training_mask[shuffled_rows[max_row_count:]] = False
    return replace(task, split=replace(task.split, train=training_mask))


def _evaluate_equity(
    variant_name: str,
    is_flagged: BoolArray,
    task: PredictionTask,
    mask_by_race: dict[str, BoolArray],
) -> MedicaidEquityResult:
    labels = task.target > 0
    estimates_by_race = {}
    disclosable_rates_by_race = {}
    for race, race_mask in mask_by_race.items():
        test_mask = race_mask & task.split.test
        recall = Proportion.from_mask(is_flagged[test_mask & labels])
        false_positive_rate = Proportion.from_mask(is_flagged[test_mask & ~labels])
        specificity = Proportion.from_mask(~is_flagged[test_mask & ~labels])
        estimates_by_race[race] = {
            metric: _estimate_proportion(proportion)
            for metric, proportion in (("sensitivity", recall), ("specificity", specificity))
            if proportion.is_disclosable
        }
        if recall.is_disclosable and false_positive_rate.is_disclosable:
            disclosable_rates_by_race[race] = {
                "recall": recall,
                "false_positive_rate": false_positive_rate,
            }
    gap = compute_equalized_odds_gap(disclosable_rates_by_race)
    return MedicaidEquityResult(
        model=variant_name, groups=estimates_by_race, equalized_odds_gap=gap
    )


def _estimate_proportion(proportion: Proportion) -> IntervalEstimate:
    return round_estimate(
        proportion.numerator / proportion.denominator, *proportion.compute_confidence_interval()
    )
