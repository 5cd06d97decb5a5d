"""Bootstrap confidence intervals."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from pydantic import BaseModel

from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray

PAIRED_RESAMPLE_COUNT = 1000
_INTERVAL_QUANTILES = (0.025, 0.975)


class IntervalEstimate(BaseModel):
    """A point estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def bootstrap_metrics(
    compute_metrics: Callable[[IntArray], Mapping[str, float | None]],
    row_count: int,
    seed: int,
    resample_count: int = 200,
) -> dict[str, IntervalEstimate]:
    """Estimate each metric of `compute_metrics`, which receives resampled row indexes.

    A metric that is None or NaN on the full sample is omitted.
    """
    rng = np.random.default_rng(seed)
    resampled_metrics = [
        compute_metrics(rng.integers(row_count, size=row_count)) for _ in range(resample_count)
    ]
    estimates_by_metric = {}
    for name, value in compute_metrics(np.arange(row_count)).items():
        if value is not None and not math.isnan(value):
            resampled_values = np.array([metrics[name] for metrics in resampled_metrics], float)
            low, high = _compute_interval_bounds(resampled_values)
            estimates_by_metric[name] = IntervalEstimate(value=value, low=low, high=high)
    return estimates_by_metric


class PairedBootstrap:
    """A Bayesian bootstrap with one weight per unit and resample.

    All calls use the same weights, so a unit that two samples share cancels out of their
    difference.
    """

    def __init__(self, units: IntArray, seed: int) -> None:
        self._unit_ids = np.unique(units)
        shape = (PAIRED_RESAMPLE_COUNT + 1, len(self._unit_ids))
        self._weights = np.random.default_rng(seed).standard_exponential(shape)
        self._weights[0] = 1

    def resample_means(
        self, units: IntArray, values: FloatArray | IntArray | BoolArray
    ) -> FloatArray:
        """Return the mean of `values` at index 0, followed by the mean of each resample."""
        unit_count = len(self._unit_ids)
        unit_indexes = np.searchsorted(self._unit_ids, units)
        totals = np.bincount(unit_indexes, values, unit_count)
        sizes = np.bincount(unit_indexes, minlength=unit_count)
        means: FloatArray = (self._weights @ totals) / (self._weights @ sizes)
        return means

    def estimate_mean(
        self, units: IntArray, values: FloatArray | IntArray | BoolArray
    ) -> IntervalEstimate | None:
        if not len(units):
            return None
        return compute_percentile_interval(self.resample_means(units, values))


def compute_percentile_interval(means: FloatArray) -> IntervalEstimate:
    """Summarize a result of `PairedBootstrap.resample_means`, rounded to four decimals."""
    low, high = _compute_interval_bounds(means[1:])
    return IntervalEstimate(value=round(means[0], 4), low=round(low, 4), high=round(high, 4))


def _compute_interval_bounds(resampled_values: FloatArray) -> FloatArray:
    """Return the bounds of the 95% percentile interval, ignoring NaN values."""
    bounds: FloatArray = np.nanquantile(resampled_values, _INTERVAL_QUANTILES)
    return bounds
