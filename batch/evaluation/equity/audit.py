"""Computes referral rates by group and tests for disparities. It reports no group's counts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.equity.rates import (
    SIGNIFICANCE_LEVEL,
    CalibrationRatio,
    Proportion,
    compute_max_difference_bounds,
    round_estimate,
    select_significant_tests,
)
from batch.evaluation.suppression import suppress_count
from emsrisk_core.domain.features.demographic_groups import UNKNOWN_GROUP, GroupLabels
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE

# The selection rate is reported but not tested, because it should vary with need.
TESTED_METRICS = ("recall", "false_positive_rate", "precision")
EQUALIZED_ODDS_METRICS = ("recall", "false_positive_rate")


@dataclass(frozen=True)
class EquityCohort:
    """One element per patient, regardless of call count, so that elements are independent."""

    patients: IntArray
    is_referred: BoolArray
    is_in_need: BoolArray
    risk_sums: FloatArray  # sum of the risks predicted at the patient's calls
    outcome_counts: FloatArray  # number of those calls followed by becoming a super user


class Disparity(BaseModel):
    attribute: str
    group: str
    measure: str
    higher: bool = Field(description="Whether the rate exceeds the other groups' pooled rate.")


class AttributeAudit(BaseModel):
    groups: dict[str, dict[str, IntervalEstimate | None]] = Field(description="Null if suppressed.")
    too_few: list[str] = Field(description="Groups with too few expected referrals to compare.")
    equalized_odds_gap: IntervalEstimate | None = Field(
        description="Among the disclosable groups that are not in `too_few`."
    )
    verdict: Literal["disparity", "none found", "too few"] = "none found"


class EquityAudit(BaseModel):
    patients: int | None
    referrals: int | None
    comparisons: int
    attributes: dict[str, AttributeAudit]
    disparities: list[Disparity]


def audit_equity(
    cohort: EquityCohort, group_labels_by_attribute: Mapping[str, GroupLabels]
) -> EquityAudit:
    """Audit each attribute. `cohort.patients` indexes the `group_labels_by_attribute` arrays."""
    labels_by_attribute = {
        name: labels
        for name, all_labels in group_labels_by_attribute.items()
        if len(_build_group_masks(labels := all_labels[cohort.patients])) > 1
    }
    audits_by_attribute = {
        name: _audit_attribute(cohort, labels) for name, labels in labels_by_attribute.items()
    }
    tests = [
        test
        for name, labels in labels_by_attribute.items()
        for test in _run_disparity_tests(cohort, name, labels)
    ]
    p_values = [p_value for p_value, _ in tests]
    disparities = [tests[index][1] for index in select_significant_tests(p_values)]
    for disparity in disparities:
        audits_by_attribute[disparity.attribute].verdict = "disparity"
    return EquityAudit(
        patients=suppress_count(len(cohort.patients)),
        referrals=suppress_count(int(cohort.is_referred.sum())),
        comparisons=len(tests),
        attributes=audits_by_attribute,
        disparities=disparities,
    )


def _build_group_masks(labels: GroupLabels) -> dict[str, BoolArray]:
    """Return a mask for each known group of at least MIN_CELL_SIZE patients, largest first."""
    mask_by_group = {name: labels == name for name in sorted(set(labels) - {UNKNOWN_GROUP})}
    group_names = [name for name, mask in mask_by_group.items() if mask.sum() >= MIN_CELL_SIZE]
    return {
        name: mask_by_group[name]
        for name in sorted(group_names, key=lambda name: -mask_by_group[name].sum())
    }


def _compute_group_rates(cohort: EquityCohort, mask: BoolArray) -> dict[str, Proportion]:
    is_referred = cohort.is_referred[mask]
    is_in_need = cohort.is_in_need[mask]
    return {
        "selection_rate": Proportion.from_mask(is_referred),
        "recall": Proportion.from_mask(is_referred[is_in_need]),
        "false_positive_rate": Proportion.from_mask(is_referred[~is_in_need]),
        "precision": Proportion.from_mask(is_in_need[is_referred]),
    }


def _compute_group_calibration(cohort: EquityCohort, mask: BoolArray) -> CalibrationRatio | None:
    return CalibrationRatio.from_totals(cohort.outcome_counts[mask], cohort.risk_sums[mask])


def _audit_attribute(cohort: EquityCohort, labels: GroupLabels) -> AttributeAudit:
    mask_by_group = _build_group_masks(labels)
    rates_by_group = {
        name: _compute_group_rates(cohort, mask) for name, mask in mask_by_group.items()
    }
    estimates_by_group: dict[str, dict[str, IntervalEstimate | None]] = {}
    for name, rates in rates_by_group.items():
        calibration = _compute_group_calibration(cohort, mask_by_group[name])
        estimates_by_group[name] = {
            measure: _estimate_rate(rate) for measure, rate in rates.items()
        }
        estimates_by_group[name]["calibration"] = calibration.to_estimate() if calibration else None
    true_positive_count = (cohort.is_referred & cohort.is_in_need).sum()
    overall_recall = true_positive_count / max(int(cohort.is_in_need.sum()), 1)
    small_groups = [
        name
        for name, group_rates in rates_by_group.items()
        if group_rates["recall"].denominator * overall_recall < MIN_CELL_SIZE
    ]
    comparable_rates_by_group = {
        name: group_rates
        for name, group_rates in rates_by_group.items()
        if name not in small_groups and group_rates["recall"].is_disclosable
    }
    return AttributeAudit(
        groups=estimates_by_group,
        too_few=small_groups,
        equalized_odds_gap=compute_equalized_odds_gap(comparable_rates_by_group),
        verdict="too few" if len(mask_by_group) - len(small_groups) < 2 else "none found",
    )


def _estimate_rate(rate: Proportion) -> IntervalEstimate | None:
    if not rate.is_disclosable:
        return None
    return round_estimate(rate.value, *rate.compute_confidence_interval())


def compute_equalized_odds_gap(
    rates_by_group: Mapping[str, Mapping[str, Proportion]],
) -> IntervalEstimate | None:
    """Return the maximum difference between groups in any of EQUALIZED_ODDS_METRICS.

    Groups without negative cases are excluded. Return None if fewer than two groups remain.
    """
    group_rates = [
        rates for rates in rates_by_group.values() if rates["false_positive_rate"].denominator
    ]
    if len(group_rates) < 2:
        return None
    alpha = SIGNIFICANCE_LEVEL / len(EQUALIZED_ODDS_METRICS)
    estimates = []
    for measure in EQUALIZED_ODDS_METRICS:
        proportions = [rates[measure] for rates in group_rates]
        difference = np.ptp([proportion.value for proportion in proportions])
        estimates.append((difference, *compute_max_difference_bounds(proportions, alpha)))
    gap, low, high = np.max(estimates, axis=0)
    # Python and NumPy floats round ties differently; `gap` is rounded as fairlearn's result is.
    return IntervalEstimate(value=round(float(gap), 2), low=round(low, 2), high=round(high, 2))


def _run_disparity_tests(
    cohort: EquityCohort, attribute: str, labels: GroupLabels
) -> Iterator[tuple[float, Disparity]]:
    """Yield (p-value, candidate disparity) for each group against the other groups pooled.

    With two groups the comparisons are equivalent, so only the smaller group is tested.
    """
    mask_by_group = _build_group_masks(labels)
    is_in_any_group = np.any(list(mask_by_group.values()), axis=0)
    for group, mask in list(mask_by_group.items())[1 if len(mask_by_group) == 2 else 0 :]:
        other_mask = is_in_any_group & ~mask
        rates = _compute_group_rates(cohort, mask)
        other_rates = _compute_group_rates(cohort, other_mask)
        results_by_measure = {
            measure: rates[measure].compare_proportions(other_rates[measure])
            for measure in TESTED_METRICS
        }
        calibration = _compute_group_calibration(cohort, mask)
        other_calibration = _compute_group_calibration(cohort, other_mask)
        if calibration and other_calibration:
            results_by_measure["calibration"] = calibration.compare_ratios(other_calibration)
        for measure, result in results_by_measure.items():
            if result:
                p_value, is_higher = result
                disparity = Disparity(
                    attribute=attribute, group=group, measure=measure, higher=is_higher
                )
                yield p_value, disparity
