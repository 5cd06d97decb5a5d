"""Detection of a dataset's end time in the presence of mistyped dates."""

import numpy as np

from batch.datasets.dataset import Dataset
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, IntArray

_MIN_OUTLIER_GAP_SECONDS = 7 * SECONDS_PER_DAY
_OUTLIER_GAP_MEDIAN_MULTIPLIER = 15  # raises `max_normal_gap` for sparse datasets
_MIN_OUTLIER_COUNT_LIMIT = 3


def exclude_late_outliers(dataset: Dataset) -> Dataset:
    """Return `dataset` without the visits after its effective end time, if there are any.

    That time becomes `as_of`. Patients without a remaining visit are removed, so indexes change.
    """
    timestamps = dataset.histories.timestamps
    if not len(timestamps) or (end := find_effective_end_time(timestamps)) == timestamps.max():
        return dataset
    callers = np.unique(dataset.histories.patient_indexes[timestamps <= end])
    return dataset.select_callers(callers).truncate_callers(end)


def format_outlier_note(outlier_count: int) -> str:
    return f"Visits dated long after the rest were left out: {outlier_count}. Check their dates."


def find_effective_end_time(timestamps: IntArray) -> int:
    """Return the latest of `timestamps`, excluding trailing outliers.

    Outliers follow a gap longer than both _MIN_OUTLIER_GAP_SECONDS and the median gap times
    _OUTLIER_GAP_MEDIAN_MULTIPLIER. Their count is at most the median daily visit count or
    _MIN_OUTLIER_COUNT_LIMIT, whichever is greater, and at most a quarter of the unique timestamps.
    """
    timestamps = np.unique(timestamps)
    gaps = np.diff(timestamps)
    if not len(gaps):
        return int(timestamps[0])
    median_gap = float(np.sort(gaps)[(len(gaps) - 1) // 2])
    max_normal_gap = max(_MIN_OUTLIER_GAP_SECONDS, _OUTLIER_GAP_MEDIAN_MULTIPLIER * median_gap)
    median_daily_count = np.median(np.unique(timestamps // SECONDS_PER_DAY, return_counts=True)[1])
    max_outlier_count = min(max(_MIN_OUTLIER_COUNT_LIMIT, median_daily_count), len(timestamps) / 4)
    trailing_counts = np.arange(len(gaps), 0, -1)
    end_indexes = np.flatnonzero((gaps > max_normal_gap) & (trailing_counts <= max_outlier_count))
    return int(timestamps[end_indexes[0] if len(end_indexes) else -1])
