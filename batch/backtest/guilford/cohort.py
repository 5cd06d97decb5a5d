"""The time windows, cohort and label of the Guilford County report."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Self

import numpy as np

from emsrisk_core.domain.features.definitions import THREE_YEAR_WINDOW_DAYS, ScoringContext
from emsrisk_core.domain.features.extraction import PatientAggregates, compute_aggregates
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, IntArray
from emsrisk_core.domain.records.history import Histories

ANTECEDENT_DAYS = 365
BUFFER_DAYS = 30
MIN_OUTCOME_DAYS = 90
MIN_STUDY_PERIOD_DAYS = ANTECEDENT_DAYS + BUFFER_DAYS + MIN_OUTCOME_DAYS


@dataclass(frozen=True)
class GuilfordWindows:
    """Boundaries, whole local days apart. `antecedent_end` and `buffer_end` are exclusive."""

    start: datetime
    antecedent_end: datetime
    buffer_end: datetime
    outcome_end: datetime

    @classmethod
    def from_time_range(
        cls, first_timestamp: int, last_timestamp: int, timezone: tzinfo
    ) -> Self | None:
        """Return windows within the THREE_YEAR_WINDOW_DAYS before `last_timestamp`.

        Return None if the period is shorter than MIN_STUDY_PERIOD_DAYS.
        """
        earliest_start = last_timestamp - THREE_YEAR_WINDOW_DAYS * SECONDS_PER_DAY
        start = datetime.fromtimestamp(max(first_timestamp, earliest_start), timezone)
        period_days = (datetime.fromtimestamp(last_timestamp, timezone) - start).days
        if period_days < MIN_STUDY_PERIOD_DAYS:
            return None
        day_offsets = ANTECEDENT_DAYS, ANTECEDENT_DAYS + BUFFER_DAYS, period_days
        return cls(start, *(start + timedelta(offset) for offset in day_offsets))


@dataclass(frozen=True)
class GuilfordCohort:
    """The callers of one year, excluding those who are super users by that year's calls."""

    patients: IntArray
    aggregates: PatientAggregates  # computed from that year's calls only
    existing_super_user_count: int

    @classmethod
    def from_histories(
        cls, histories: Histories, start: int, end: int, context: ScoringContext
    ) -> Self:
        year_histories = _slice_histories(histories, start, end)
        callers = np.unique(year_histories.patient_indexes)
        aggregates = compute_aggregates(
            year_histories, callers, np.full(len(callers), end), context
        )
        is_rising = ~aggregates.is_super_user
        return cls(
            callers[is_rising],
            aggregates.select_rows(is_rising),
            int(aggregates.is_super_user.sum()),
        )


def build_labeled_cohort(
    histories: Histories, windows: GuilfordWindows, context: ScoringContext
) -> tuple[GuilfordCohort, BoolArray]:
    """Return the antecedent year's cohort and whether each patient became a super user.

    As in the report's code, visits in the buffer are ignored, and a calendar year includes only its
    visits in the outcome window.
    """
    start, end = int(windows.start.timestamp()), int(windows.antecedent_end.timestamp())
    cohort = GuilfordCohort.from_histories(histories, start, end, context)
    outcome_start, outcome_end = windows.buffer_end, windows.outcome_end
    years = range(outcome_start.year + 1, outcome_end.year + 1)
    period_starts = [
        outcome_start,
        *(datetime(year, 1, 1, tzinfo=context.timezone) for year in years),
    ]
    period_boundaries = [*(day.timestamp() - 1 for day in period_starts), outcome_end.timestamp()]
    end_indexes = histories.find_end_indexes(
        cohort.patients[:, None], np.array(period_boundaries, np.int64)
    )
    yearly_counts = np.diff(end_indexes)
    total_counts = cohort.aggregates.calls_total + yearly_counts.sum(axis=1)
    meets_yearly_rule = yearly_counts.max(axis=1) >= context.super_user.calls_in_calendar_year
    meets_three_year_rule = total_counts >= context.super_user.calls_in_three_years
    return cohort, meets_yearly_rule | meets_three_year_rule


def _slice_histories(histories: Histories, start: int, end: int) -> Histories:
    mask = (histories.timestamps >= start) & (histories.timestamps < end)
    return Histories(histories.visits[mask], histories.compute_filtered_offsets(mask))
