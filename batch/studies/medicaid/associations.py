"""Significance tests of clinical-social interactions and of utilization trajectories."""

from itertools import product

import numpy as np
from scipy.stats import norm

from batch.evaluation.bootstrap import IntervalEstimate, bootstrap_metrics
from batch.evaluation.equity.rates import select_significant_tests
from batch.evaluation.suppression import suppress_share
from batch.studies.medicaid.cohort import MedicaidCohort
from batch.studies.medicaid.features import CLINICAL_PREFIXES
from batch.studies.medicaid.results import FeatureInteraction, TrajectoryEffect
from emsrisk_core.domain.primitives import BoolArray, IntArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE

MAX_INTERACTION_COUNT = 5
_SOCIAL_PREFIXES = ("area:", "social:")
_VISIT_COUNT_STRATA = ("1", "2", "3", "4 or more")


def find_interactions(cohort: MedicaidCohort, feature_names: list[str]) -> list[FeatureInteraction]:
    """Return the clinical-social feature pairs with a significant ratio of odds ratios.

    P-values are Holm-corrected. Pairs with a cell count below MIN_CELL_SIZE are not tested.
    """
    labels = cohort.targets["acute"] > 0
    mask_by_clinical_feature = {
        name: cohort.get_column(name) > 0
        for name in feature_names
        if name.startswith(CLINICAL_PREFIXES)
    }
    column_by_social_feature = {
        name: cohort.get_column(name) for name in feature_names if name.startswith(_SOCIAL_PREFIXES)
    }
    interactions = []
    p_values = []
    for clinical_name, social_name in product(mask_by_clinical_feature, column_by_social_feature):
        social_values = column_by_social_feature[social_name]
        has_value = ~np.isnan(social_values)
        is_exposed = social_values > social_values[has_value].mean()
        cell_indexes = 4 * mask_by_clinical_feature[clinical_name] + 2 * is_exposed + labels
        cell_counts = np.bincount(cell_indexes[has_value], minlength=8).reshape(4, 2)
        if cell_counts.min() < MIN_CELL_SIZE:
            continue
        log_ratio = np.log(cell_counts[:, 1] / cell_counts[:, 0]) @ [1, -1, -1, 1]
        standard_error = np.sqrt((1 / cell_counts).sum())
        value, low, high = np.exp(log_ratio + np.array([0, -1.96, 1.96]) * standard_error)
        rates = (cell_counts[:, 1] / cell_counts.sum(axis=1)).tolist()
        ratio = IntervalEstimate(value=value, low=low, high=high)
        interactions.append(
            FeatureInteraction(clinical=clinical_name, social=social_name, ratio=ratio, rates=rates)
        )
        p_values.append(2 * norm.sf(abs(log_ratio) / standard_error))
    significant_indexes = select_significant_tests(p_values)[:MAX_INTERACTION_COUNT]
    return [interactions[index] for index in significant_indexes]


def estimate_trajectory_effect(
    cohort: MedicaidCohort, has_hospital_data: bool, seed: int
) -> TrajectoryEffect | None:
    """Compare the outcome rates of rising and falling utilization, stratified by visit count.

    Return None if a trend-by-outcome cell count is below MIN_CELL_SIZE.
    """
    feature_names = (
        ("trend:acute", "use:acute") if has_hospital_data else ("trend:calls", "ems:calls_180d")
    )
    slopes, visit_counts = (cohort.get_column(name).round(6) for name in feature_names)
    has_trend = (slopes != 0) & (visit_counts > 0)
    labels = cohort.targets["acute"][has_trend] > 0
    is_rising = slopes[has_trend] > 0
    strata = visit_counts[has_trend].clip(max=len(_VISIT_COUNT_STRATA)).astype(np.int64) - 1
    if np.bincount(2 * is_rising + labels, minlength=4).min() < MIN_CELL_SIZE:
        return None

    def compute_risk_difference(rows: IntArray) -> dict[str, float]:
        """Return the Mantel-Haenszel risk difference, rising minus falling."""
        cell_indexes = 4 * strata[rows] + 2 * is_rising[rows] + labels[rows]
        cell_counts = np.bincount(cell_indexes, minlength=4 * len(_VISIT_COUNT_STRATA))
        contingency_tables = cell_counts.reshape(-1, 2, 2)
        group_sizes = contingency_tables.sum(axis=2)
        weights = group_sizes.prod(axis=1) / group_sizes.sum(axis=1).clip(1)
        differences = contingency_tables[:, :, 1] / group_sizes.clip(1) @ [-1, 1]
        return {"difference": weights @ differences / weights.sum()}

    def compute_rate(row_mask: BoolArray) -> float | None:
        return suppress_share(int(labels[row_mask].sum()), int(row_mask.sum()))

    rates_by_stratum = {}
    for index, name in enumerate(_VISIT_COUNT_STRATA):
        is_in_stratum = strata == index
        rates_by_stratum[name] = (
            compute_rate(is_in_stratum & ~is_rising),
            compute_rate(is_in_stratum & is_rising),
        )
    estimates = bootstrap_metrics(compute_risk_difference, len(labels), seed)
    return TrajectoryEffect(rates=rates_by_stratum, difference=estimates["difference"])
