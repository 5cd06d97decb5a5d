"""Tests of the Guilford study's windows, labels, predictors and yearly list."""

from datetime import UTC, date
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from batch.backtest.guilford.cohort import GuilfordCohort, GuilfordWindows, build_labeled_cohort
from batch.backtest.guilford.features import build_predictors
from batch.backtest.guilford.yearly_list import compute_yearly_list_scores
from batch.studies.guilford.study import run_guilford_study
from batch.training.config import TrainingConfig
from emsrisk_core.domain.records.visit import VisitFlag
from schemas.errors import UserError
from tests.support.histories import (
    convert_day_to_timestamp,
    make_dataset,
    make_histories,
    make_scoring_context,
    make_visits,
    simulate_county_histories,
)

pytestmark = pytest.mark.slow


def make_windows(last_day, timezone=UTC):
    start, end = convert_day_to_timestamp(0), convert_day_to_timestamp(last_day)
    return GuilfordWindows.from_time_range(start, end, timezone)


@pytest.mark.parametrize("timezone", [UTC, ZoneInfo("Pacific/Auckland")])
def test_three_year_dataset_has_700_day_outcome_window(timezone):
    windows = make_windows(1095.9, timezone)
    assert windows.antecedent_end.date() == date(2023, 1, 1)
    assert windows.buffer_end.date() == date(2023, 1, 31)
    assert windows.outcome_end.date() == date(2024, 12, 31)


def test_longer_dataset_is_truncated_to_latest_three_years():
    assert make_windows(1826).start.date() == date(2024, 1, 1)


def test_labels_match_report_definition():
    histories = make_histories(
        make_visits(range(10)),  # already a super user
        make_visits([1, *range(400, 410)]),  # 10 visits in one calendar year
        make_visits([*range(5), *range(725, 735)]),  # 15 visits in total
        make_visits([1, *range(725, 735)]),  # 10 visits across two calendar years
        make_visits([1, *range(394, 404)]),  # 10 visits, 1 of them in the buffer
        make_visits(range(400, 420)),  # no visit in the first year
    )
    cohort, labels = build_labeled_cohort(histories, make_windows(1095), make_scoring_context())
    assert (cohort.existing_super_user_count, cohort.patients.tolist()) == (1, [1, 2, 3, 4])
    assert labels.tolist() == [True, True, False, False]


def test_predictors_use_only_first_year_and_flag_single_lift_assist():
    visits = make_visits([-3, 10, 14, 365], flags=[0, 0, VisitFlag.LIFT_ASSIST, 0], zip_code=27405)
    cohort = GuilfordCohort.from_histories(
        make_histories(visits),
        convert_day_to_timestamp(0),
        convert_day_to_timestamp(365),
        make_scoring_context(),
    )
    predictors = build_predictors(cohort.aggregates, {"poverty": {27405: 21.5}})
    expected = {"calls": 2, "days_between_last_two": 4, "any_lift_assist": 1, "poverty": 21.5}
    assert {name: predictors[name][0] for name in expected} == expected


@pytest.mark.parametrize(
    ("days", "message"),
    [(range(300), "spans 299 days"), (range(0, 900, 50), "1 positive labels out of 1")],
)
def test_study_rejects_insufficient_data(days, message):
    histories = make_histories(make_visits(days))
    with pytest.raises(UserError, match=message):
        run_guilford_study(make_dataset(histories), TrainingConfig())


def test_yearly_list_is_independent_of_patient_order_and_future_visits():
    histories = simulate_county_histories(1500)
    as_of = convert_day_to_timestamp(800)
    truncated_histories = histories.truncate_to_timestamp(as_of - 1)
    patients = np.arange(len(truncated_histories))
    reversed_histories = make_histories(*map(truncated_histories.get_visits, patients[::-1]))
    scores = compute_yearly_list_scores(histories, as_of, make_scoring_context(), 0)
    reversed_scores = compute_yearly_list_scores(
        reversed_histories, as_of, make_scoring_context(), 0
    )
    np.testing.assert_allclose(scores, reversed_scores[::-1], rtol=1e-12)

    window_starts = np.full(len(patients), convert_day_to_timestamp(435) - 1)
    visit_counts = truncated_histories.row_offsets[1:] - truncated_histories.find_end_indexes(
        patients, window_starts
    )
    assert np.isnan(scores[(visit_counts == 0) | (visit_counts >= 15)]).all()
    assert scores[visit_counts == 6].mean() > 2 * scores[visit_counts == 1].mean()


def test_yearly_list_is_none_without_outcome_window():
    histories = simulate_county_histories(1500)
    scores = compute_yearly_list_scores(
        histories, convert_day_to_timestamp(450), make_scoring_context(), 0
    )
    assert scores is None
