from dataclasses import fields
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from emsrisk_core.domain.features.extraction import (
    FeatureExtractor,
    compute_aggregates,
    compute_call_trend,
)
from emsrisk_core.domain.features.labels import count_follow_up_calls
from emsrisk_core.domain.records.visit import MISSING_CODE, UNKNOWN_AGE, YES_CODE, VisitFlag
from tests.support.histories import (
    convert_day_to_timestamp,
    make_histories,
    make_patient_queries,
    make_scoring_context,
    make_visits,
    simulate_county_histories,
)


def compute_aggregates_on_day(day, *patient_visits, **context_options):
    histories = make_histories(*patient_visits)
    return compute_aggregates(
        histories, *make_patient_queries(histories, day), make_scoring_context(**context_options)
    )


def test_aggregates_count_calls_up_to_as_of():
    aggregates = compute_aggregates_on_day(400, make_visits([10, 320, 370, 371, 395, 400, 401]))
    assert (aggregates.calls_7d, aggregates.calls_30d) == (2, 3)
    assert (aggregates.calls_90d, aggregates.calls_365d) == (5, 5)
    assert (aggregates.calls_total, aggregates.calls_3y, aggregates.calls_this_year) == (6, 6, 4)
    assert (aggregates.repeats_48h, aggregates.repeats_7d, aggregates.repeats_30d) == (1, 2, 3)
    assert (aggregates.days_since_last, aggregates.days_between_last_two) == (0, 5)


@pytest.mark.parametrize(
    "other_visits", [make_visits([]), make_visits([1, 2], age=70, zip_code=27401)]
)
def test_patient_without_visits_has_empty_aggregates(other_visits):
    aggregates = compute_aggregates_on_day(5, other_visits, make_visits([])).select_rows(
        np.array([1])
    )
    assert (aggregates.calls_total, aggregates.age, aggregates.zip_code) == (
        0,
        UNKNOWN_AGE,
        MISSING_CODE,
    )
    assert np.isnan([aggregates.days_since_last, aggregates.days_between_last_two]).all()
    for group in FeatureExtractor([], {}, ()).compute_columns(aggregates).values():
        assert np.isfinite(list(group.values())).all()


def test_demographics_use_latest_known_value():
    visits = make_visits([1, 2, 3, 9], age=[60, 61, UNKNOWN_AGE, 62], homeless=[YES_CODE, 0, 0, 1])
    aggregates = compute_aggregates_on_day(5, visits)
    assert (aggregates.age, aggregates.homeless) == (61, YES_CODE)


def test_flags_are_counted_and_death_persists():
    visits = make_visits(
        [1, 2, 3], flags=[VisitFlag.LIFT_ASSIST | VisitFlag.SICKLE_CELL, VisitFlag.DEATH, 1]
    )
    aggregates = compute_aggregates_on_day(5, visits)
    assert (aggregates.lift_assist_count, aggregates.sickle_cell_call_count) == (2, 1)
    assert aggregates.is_dead
    assert not compute_aggregates_on_day(1.5, visits).is_dead


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (range(10), True),
        (range(9), False),
        (range(360, 370), False),  # spans two calendar years
        (range(0, 15 * 78, 78), True),
        (range(0, 15 * 79, 79), False),  # spans more than three years
    ],
)
def test_super_user_status_is_permanent(days, expected):
    assert compute_aggregates_on_day(1900, make_visits(days)).is_super_user == expected


def test_calendar_year_uses_county_timezone():
    visits = make_visits([*range(100, 109), 365.1])  # day 365.1 is still 31 December in New York
    timezone = ZoneInfo("America/New_York")
    assert compute_aggregates_on_day(400, visits, timezone=timezone).is_super_user
    assert not compute_aggregates_on_day(400, visits).is_super_user


def test_aggregates_ignore_visits_after_as_of():
    query = make_patient_queries(simulate_county_histories(), 500)
    complete_aggregates = compute_aggregates(
        simulate_county_histories(), *query, make_scoring_context()
    )
    truncated_aggregates = compute_aggregates(
        simulate_county_histories().truncate_to_timestamp(convert_day_to_timestamp(500)),
        *query,
        make_scoring_context(covered_days=range(-1, 501)),
    )
    for field in fields(complete_aggregates):
        np.testing.assert_array_equal(
            getattr(complete_aggregates, field.name), getattr(truncated_aggregates, field.name)
        )


def test_call_trend_is_slope_of_monthly_counts():
    days = [month * 30 + 5 + call for month in range(6) for call in range(2 * month)]
    aggregates = compute_aggregates_on_day(180, make_visits(days))
    assert compute_call_trend(aggregates) == pytest.approx([2])


def test_follow_up_excludes_feed_gaps_and_time_after_death():
    histories = make_histories(
        make_visits([0, 5, 40]), make_visits([0, 5, 7], flags=[0, VisitFlag.DEATH, 0])
    )
    context = make_scoring_context(covered_days=[*range(-1, 8), *range(19, 60)])
    patients, start = make_patient_queries(histories, 0)
    call_counts, observed_days = count_follow_up_calls(
        histories, patients, start, np.full(2, convert_day_to_timestamp(30)), context
    )
    assert call_counts.tolist() == [1, 1]
    assert observed_days.tolist() == [21, 5]
