"""Comparison of the best cost model with a linear baseline on demographic and clinical features."""

from collections.abc import Callable

import numpy as np

from batch.evaluation.bootstrap import bootstrap_metrics
from batch.studies.medicaid.ablation import AblationResult
from batch.studies.medicaid.cohort import MedicaidCohort
from batch.studies.medicaid.features import CLINICAL_PREFIXES
from batch.studies.medicaid.metrics import compute_r_squared
from batch.studies.medicaid.models import REGRESSION, fit_algorithm
from batch.studies.medicaid.results import CostModelComparison, EstimateByMetric
from batch.studies.medicaid.robustness import MIN_ADULT_AGE, build_race_masks
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE

_BASELINE_PREFIXES = ("demographic:", *CLINICAL_PREFIXES)


def predict_linear_baseline(ablation: AblationResult) -> FloatArray | None:
    """Fit the baseline and return its scores, or None if no feature has _BASELINE_PREFIXES."""
    feature_set = next(iter(ablation.feature_sets.values()))
    column_mask = [name.startswith(_BASELINE_PREFIXES) for name in feature_set.feature_names]
    if not any(column_mask):
        return None
    return fit_algorithm(REGRESSION, feature_set.matrix[:, column_mask], ablation.task).scores


def compare_cost_models(
    cohort: MedicaidCohort, ablation: AblationResult, baseline_scores: FloatArray
) -> CostModelComparison:
    task = ablation.task
    costs = task.target
    best_scores = ablation.best_scores

    def compare_r_squared(rows: IntArray) -> dict[str, float]:
        baseline_r2 = compute_r_squared(costs[rows], baseline_scores[rows])
        best_r2 = compute_r_squared(costs[rows], best_scores[rows])
        return {"baseline": baseline_r2, "best": best_r2, "difference": best_r2 - baseline_r2}

    def compute_mean_errors(rows: IntArray) -> dict[str, float]:
        observed_mean = costs[rows].mean()
        return {
            "observed": observed_mean,
            "baseline": baseline_scores[rows].mean() - observed_mean,
            "best": best_scores[rows].mean() - observed_mean,
        }

    def bootstrap_group(
        compute_metrics: Callable[[IntArray], dict[str, float]], group_mask: BoolArray
    ) -> EstimateByMetric:
        rows = np.flatnonzero(group_mask & task.split.test)
        if np.count_nonzero(costs[rows]) < MIN_CELL_SIZE:
            return {}
        return bootstrap_metrics(lambda sample: compute_metrics(rows[sample]), len(rows), task.seed)

    ages = cohort.get_column("demographic:age")
    mask_by_subgroup = {
        "Everyone": np.ones(len(ages), bool),
        "Children": ages < MIN_ADULT_AGE,
        "Adults under 65": (ages >= MIN_ADULT_AGE) & (ages < 65),
        "65 and over": ages >= 65,
        "With a chronic condition": cohort.get_column("chronic:count") > 0,
    }
    return CostModelComparison(
        by_subgroup={
            subgroup: bootstrap_group(compare_r_squared, mask)
            for subgroup, mask in mask_by_subgroup.items()
            if mask.any()
        },
        by_race={
            race: bootstrap_group(compute_mean_errors, mask)
            for race, mask in build_race_masks(cohort.race_labels).items()
        },
    )
