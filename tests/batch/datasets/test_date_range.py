import numpy as np
import pytest

from batch.datasets.date_range import exclude_late_outliers, find_effective_end_time
from tests.support.histories import (
    convert_day_to_timestamp,
    make_dataset,
    make_histories,
    make_visits,
)

DENSE_VISIT_DAYS = list(np.arange(0, 100.01, 0.05))


@pytest.mark.parametrize(
    ("days", "expected_day"),
    [
        pytest.param([5], 5, id="one visit"),
        pytest.param([*DENSE_VISIT_DAYS, 125], 100, id="one outlier"),
        pytest.param([*DENSE_VISIT_DAYS, 200, 200.1, 900], 100, id="several outliers"),
        pytest.param([*DENSE_VISIT_DAYS, *np.arange(300, 305.01, 0.05)], 305, id="feed outage"),
        pytest.param([-9000, *DENSE_VISIT_DAYS], 100, id="early outlier"),
        pytest.param([0, 5, 10, 15, 20, 45], 45, id="normal gap in sparse data"),
        pytest.param([0, 5, 10, 15, 20, 400], 20, id="outlier in sparse data"),
    ],
)
def test_effective_end_time_excludes_trailing_outliers(days, expected_day):
    timestamps = np.array([convert_day_to_timestamp(day) for day in days])
    assert find_effective_end_time(timestamps) == convert_day_to_timestamp(expected_day)


def test_exclusion_removes_outliers_and_patients_without_other_visits():
    histories = make_histories(make_visits([900]), make_visits([*DENSE_VISIT_DAYS, 200]))
    dataset = exclude_late_outliers(make_dataset(histories))
    assert dataset.patients == ["id:1"]
    assert (dataset.as_of, dataset.visit_count) == (
        convert_day_to_timestamp(100),
        len(DENSE_VISIT_DAYS),
    )


@pytest.mark.parametrize("days", [[], DENSE_VISIT_DAYS])
def test_dataset_without_outliers_is_not_copied(days):
    dataset = make_dataset(make_histories(make_visits(days)))
    assert exclude_late_outliers(dataset) is dataset
