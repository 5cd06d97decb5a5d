"""Proportions and calibration ratios, with confidence intervals and significance tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from math import exp, hypot, log, sqrt
from typing import Self

import numpy as np
from scipy import stats

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.suppression import suppress_share
from emsrisk_core.domain.primitives import BoolArray, FloatArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Proportion:
    """A ratio of two patient counts."""

    numerator: int
    denominator: int

    @classmethod
    def from_mask(cls, mask: BoolArray) -> Self:
        return cls(int(mask.sum()), len(mask))

    @property
    def value(self) -> float:
        return self.numerator / self.denominator

    @property
    def is_disclosable(self) -> bool:
        return suppress_share(self.numerator, self.denominator) is not None

    def compute_confidence_interval(self, alpha: float = SIGNIFICANCE_LEVEL) -> tuple[float, float]:
        binomial_test = stats.binomtest(self.numerator, self.denominator)
        bounds = binomial_test.proportion_ci(1 - alpha, "wilson")
        return bounds.low, bounds.high

    def compare_proportions(self, other: Self) -> tuple[float, bool] | None:
        """Return the p-value of Fisher's exact test, and whether `self` exceeds `other`.

        Return None if either denominator is below MIN_CELL_SIZE.
        """
        if min(self.denominator, other.denominator) < MIN_CELL_SIZE:
            return None
        contingency_table = [
            [rate.numerator, rate.denominator - rate.numerator] for rate in (self, other)
        ]
        is_higher = self.numerator * other.denominator > other.numerator * self.denominator
        return float(stats.fisher_exact(np.array(contingency_table)).pvalue), is_higher


@dataclass(frozen=True)
class CalibrationRatio:
    """The ratio of observed outcomes to summed risks, with errors clustered by patient."""

    log_ratio: float
    standard_error: float
    degrees_of_freedom: int

    @classmethod
    def from_totals(cls, observed: FloatArray, predicted: FloatArray) -> Self | None:
        """Build from per-patient totals. Return None below MIN_CELL_SIZE positive patients."""
        positive_count = int((observed > 0).sum())
        if positive_count < MIN_CELL_SIZE or not predicted.any():
            return None
        influence = observed / observed.sum() - predicted / predicted.sum()
        standard_error = sqrt(influence @ influence * positive_count / (positive_count - 1))
        return cls(log(observed.sum() / predicted.sum()), standard_error, positive_count - 1)

    def to_estimate(self) -> IntervalEstimate:
        margin = stats.t.isf(SIGNIFICANCE_LEVEL / 2, self.degrees_of_freedom) * self.standard_error
        value, low, high = (exp(self.log_ratio + offset) for offset in (0, -margin, margin))
        return IntervalEstimate(value=round(value, 2), low=round(low, 2), high=round(high, 2))

    def compare_ratios(self, other: Self) -> tuple[float, bool]:
        """Return the p-value of a two-sided t-test, and whether `self` exceeds `other`."""
        difference = self.log_ratio - other.log_ratio
        standard_error = hypot(self.standard_error, other.standard_error)
        degrees_of_freedom = min(self.degrees_of_freedom, other.degrees_of_freedom)
        statistic = abs(difference) / max(standard_error, 1e-9)
        return float(2 * stats.t.sf(statistic, degrees_of_freedom)), difference > 0


def compute_max_difference_bounds(
    proportions: Sequence[Proportion], alpha: float
) -> tuple[float, float]:
    """Return bounds on the maximum pairwise difference, from simultaneous Newcombe intervals.

    A bootstrap interval would be biased, because the maximum of noisy differences is positive.
    """
    pair_count = len(proportions) * (len(proportions) - 1) / 2
    rates = [
        (proportion.value, *proportion.compute_confidence_interval(alpha / pair_count))
        for proportion in proportions
    ]
    bounds = [
        (a - b - hypot(a - a_low, b_high - b), a - b + hypot(a_high - a, b - b_low))
        for (a, a_low, a_high), (b, b_low, b_high) in permutations(rates, 2)
    ]
    return max(0, *(low for low, _ in bounds)), max(high for _, high in bounds)


def select_significant_tests(p_values: Sequence[float]) -> list[int]:
    """Return the indexes that Holm's procedure rejects at family-wise SIGNIFICANCE_LEVEL."""
    significant_indexes: list[int] = []
    for index in sorted(range(len(p_values)), key=p_values.__getitem__):
        if p_values[index] > SIGNIFICANCE_LEVEL / (len(p_values) - len(significant_indexes)):
            break
        significant_indexes.append(index)
    return significant_indexes


def round_estimate(value: float, low: float, high: float) -> IntervalEstimate:
    """Round to two significant digits, to obscure the counts behind a rate."""
    value, low, high = (float(f"{number:.2g}") for number in (value, low, high))
    return IntervalEstimate(value=value, low=low, high=high)
