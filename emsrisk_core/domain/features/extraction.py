"""Computes patient aggregates at an as-of time, and the feature matrix from them.

No data after the as-of time is used. Race is not an aggregate, so it is never a feature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, tzinfo
from functools import cache
from typing import Self

import numpy as np

from emsrisk_core.domain.features.definitions import (
    AGE_BAND_LOWER_BOUNDS,
    DEATH_CONTRADICTION_SECONDS,
    FEATURE_GROUP_BY_CATEGORY,
    FEATURE_GROUP_BY_INTERACTION,
    HALF_LIFE_DAYS,
    PHRASE_FEATURE_PREFIX,
    PRIOR_EXPOSURE_DAYS,
    RATE_KNOTS_CALLS_PER_YEAR,
    THREE_YEAR_WINDOW_DAYS,
    WINDOW_DAYS,
    AreaStatistics,
    CategoryLevel,
    FeatureColumns,
    FeatureGroup,
    ScoringContext,
)
from emsrisk_core.domain.hospital.aggregates import HOSPITAL_COUNT_NAMES, HospitalAggregator
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import (
    MISSING_CODE,
    UNKNOWN_AGE,
    VISIT_DTYPE,
    YES_CODE,
    VisitFlag,
)

_WINDOW_SECONDS = np.array(WINDOW_DAYS) * SECONDS_PER_DAY
_REPEAT_INTERVAL_SECONDS = np.array([2, 7, 30]) * SECONDS_PER_DAY
_COUNTED_FLAGS = (
    VisitFlag.LIFT_ASSIST,
    VisitFlag.SICKLE_CELL,
    VisitFlag.FALL,
    VisitFlag.NOT_TRANSPORTED,
    VisitFlag.DEATH,
)
_FLAG_BITS = np.array(_COUNTED_FLAGS, np.uint8)
_FIRST_PHRASE_COLUMN_INDEX = len(_COUNTED_FLAGS) + len(_REPEAT_INTERVAL_SECONDS) + 1
_MISSING_VALUE_BY_FIELD = {"age": UNKNOWN_AGE} | dict.fromkeys(
    ("gender", "homeless", "public_insurance", "zip_code"), MISSING_CODE
)
_LAST_CALL_FIELDS = ("dispatch_reason", "disposition", "destination")
_SENTINEL_VISIT = np.zeros(1, VISIT_DTYPE)

_WINDOW_MIDPOINT_DAYS = (np.array(WINDOW_DAYS[1:]) + WINDOW_DAYS[:-1]) / 2
_DECAY_WEIGHTS = 0.5 ** (_WINDOW_MIDPOINT_DAYS / np.array(HALF_LIFE_DAYS)[:, None])
_MONTH_EDGE_INDEXES = [WINDOW_DAYS.index(days) for days in range(0, 181, 30)]
_PERIOD_EDGE_INDEXES = [0, *range(WINDOW_DAYS.index(30), len(WINDOW_DAYS))]
_MONTH_LAGS = np.arange(6)


@dataclass(frozen=True)
class PatientAggregates:
    """One row per (patient, as-of time) query. A window is the interval (start, as_of]."""

    calls_total: IntArray
    window_call_counts: IntArray  # one column per entry of WINDOW_DAYS
    window_episode_counts: IntArray  # calls more than 7 days after the previous call
    window_observed_days: FloatArray  # days of each window that the feed covered
    calls_this_year: IntArray
    days_left_in_year: FloatArray
    repeats_48h: IntArray
    repeats_7d: IntArray
    repeats_30d: IntArray
    observed_days_since_first_call: FloatArray
    days_since_last: FloatArray  # NaN if undefined
    days_between_last_two: FloatArray  # NaN if undefined
    inactive_days: FloatArray  # observed days since the last call; 0 without calls
    lift_assist_count: IntArray
    lift_assist_count_30d: IntArray
    sickle_cell_call_count: IntArray
    fall_count: IntArray
    non_transport_count: IntArray
    phrase_call_counts: IntArray  # one column per entry of `ScoringContext.phrases`
    is_super_user: BoolArray
    is_dead: BoolArray
    age: IntArray  # UNKNOWN_AGE if unknown; the fields below use MISSING_CODE
    gender: IntArray
    homeless: IntArray
    public_insurance: IntArray
    zip_code: IntArray
    dispatch_reason: IntArray  # this field and the next two describe the last call
    disposition: IntArray
    destination: IntArray
    hospital_counts: IntArray  # one column per HOSPITAL_COUNT_NAMES entry, or none without charts

    def get_call_counts(self, days: int) -> IntArray:
        return self.window_call_counts[:, WINDOW_DAYS.index(days)]

    @property
    def calls_7d(self) -> IntArray:
        return self.get_call_counts(7)

    @property
    def calls_30d(self) -> IntArray:
        return self.get_call_counts(30)

    @property
    def calls_90d(self) -> IntArray:
        return self.get_call_counts(90)

    @property
    def calls_365d(self) -> IntArray:
        return self.get_call_counts(365)

    @property
    def calls_3y(self) -> IntArray:
        return self.get_call_counts(THREE_YEAR_WINDOW_DAYS)

    @property
    def episode_count_365d(self) -> IntArray:
        return self.window_episode_counts[:, WINDOW_DAYS.index(365)]

    def select_rows(self, rows: IntArray | BoolArray) -> Self:
        return type(self)(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})


def compute_aggregates(
    histories: Histories, patients: IntArray, as_of: IntArray, context: ScoringContext
) -> PatientAggregates:
    window_starts = as_of[:, None] - _WINDOW_SECONDS
    edge_indexes = histories.find_end_indexes(patients[:, None], window_starts)
    start, end = histories.row_offsets[patients], edge_indexes[:, 0]
    call_counts = end - start
    year_starts = _get_year_start_timestamps(context.timezone)
    year_indexes = np.searchsorted(year_starts, as_of, "right")

    prefix_sums = _compute_cumulative_counts(histories, context)
    end_counts = prefix_sums[end]
    counts, phrase_call_counts = np.hsplit(
        end_counts - prefix_sums[start], [_FIRST_PHRASE_COLUMN_INDEX]
    )
    lift_assist_counts, sickle_cell_counts, fall_counts, non_transport_counts, _ = counts.T[
        : len(_COUNTED_FLAGS)
    ]
    repeats_48h, repeats_7d, repeats_30d, super_user_visit_counts = counts.T[len(_COUNTED_FLAGS) :]
    lift_assist_counts_30d = (end_counts - prefix_sums[edge_indexes[:, WINDOW_DAYS.index(30)]])[
        :, 0
    ]
    cumulative_episode_counts = edge_indexes - prefix_sums[edge_indexes, len(_COUNTED_FLAGS) + 1]

    # With a sentinel row prepended, `end` indexes the last call and index 0 means no call.
    visits = np.frombuffer(_SENTINEL_VISIT.tobytes() + histories.visits.tobytes(), VISIT_DTYPE)
    last_visits = visits[np.where(call_counts > 0, end, 0)]
    last_call_at = np.where(call_counts > 0, last_visits["at"], as_of)
    first_call_at = np.where(call_counts > 0, visits["at"][np.minimum(start + 1, end)], as_of)
    death_window_start = histories.find_end_indexes(
        patients, last_call_at - DEATH_CONTRADICTION_SECONDS
    )
    death_window_counts = end_counts - prefix_sums[death_window_start]
    demographics_by_field = {}
    for name, missing_value in _MISSING_VALUE_BY_FIELD.items():
        is_set = visits[name] != missing_value
        source_rows = np.maximum.accumulate(np.arange(len(visits)) * is_set)[end]
        demographics_by_field[name] = np.where(
            source_rows > start, visits[name][source_rows], np.int64(missing_value)
        )

    is_dead = death_window_counts[:, _COUNTED_FLAGS.index(VisitFlag.DEATH)] > 0
    hospital_counts = np.zeros((len(patients), 0), np.int64)
    if histories.charts is not None:
        aggregator = HospitalAggregator(histories.charts, patients, as_of)
        hospital_counts = aggregator.compute_counts()
        earliest_death_at = np.where(call_counts > 0, last_call_at, 0) - DEATH_CONTRADICTION_SECONDS
        is_dead |= aggregator.has_death_after(earliest_death_at)
        for name, values in aggregator.compute_demographics().items():
            is_missing = (demographics_by_field[name] == _MISSING_VALUE_BY_FIELD[name]) & ~np.isnan(
                values
            )
            demographics_by_field[name][is_missing] = values[is_missing]

    return PatientAggregates(
        calls_total=call_counts,
        window_call_counts=end[:, None] - edge_indexes,
        window_episode_counts=cumulative_episode_counts[:, :1] - cumulative_episode_counts,
        window_observed_days=context.coverage.count_observed_days(window_starts, as_of[:, None]),
        calls_this_year=end
        - histories.find_end_indexes(patients, year_starts[year_indexes - 1] - 1),
        days_left_in_year=(year_starts[year_indexes] - as_of) / SECONDS_PER_DAY,
        repeats_48h=repeats_48h,
        repeats_7d=repeats_7d,
        repeats_30d=repeats_30d,
        observed_days_since_first_call=context.coverage.count_observed_days(first_call_at, as_of),
        days_since_last=np.where(call_counts > 0, (as_of - last_call_at) / SECONDS_PER_DAY, np.nan),
        days_between_last_two=np.where(
            call_counts > 1, (last_call_at - visits["at"][end - 1]) / SECONDS_PER_DAY, np.nan
        ),
        inactive_days=context.coverage.count_observed_days(last_call_at, as_of),
        lift_assist_count=lift_assist_counts,
        lift_assist_count_30d=lift_assist_counts_30d,
        sickle_cell_call_count=sickle_cell_counts,
        fall_count=fall_counts,
        non_transport_count=non_transport_counts,
        phrase_call_counts=phrase_call_counts,
        is_super_user=super_user_visit_counts > 0,
        is_dead=is_dead,
        hospital_counts=hospital_counts,
        **demographics_by_field,
        **{name: last_visits[name].astype(np.int64) for name in _LAST_CALL_FIELDS},
    )


def compute_super_user_visit_mask(histories: Histories, context: ScoringContext) -> BoolArray:
    """Return the mask of visits at which the patient meets the super-user definition."""
    rule = context.super_user
    timestamps = histories.timestamps
    year_starts = _get_year_start_timestamps(context.timezone)
    year_start = year_starts[np.searchsorted(year_starts, timestamps, "right") - 1]
    window_start = timestamps - THREE_YEAR_WINDOW_DAYS * SECONDS_PER_DAY
    annual_first_at = _get_lagged_timestamps(histories, rule.calls_in_calendar_year - 1)
    three_year_first_at = _get_lagged_timestamps(histories, rule.calls_in_three_years - 1)
    return (annual_first_at >= year_start) | (three_year_first_at > window_start)


def _compute_cumulative_counts(histories: Histories, context: ScoringContext) -> IntArray:
    """Return prefix sums over the visits; row i covers the first i visits.

    The columns are _COUNTED_FLAGS, the repeat intervals, the super-user mask and the phrases.
    """
    gap_seconds = histories.timestamps - _get_lagged_timestamps(histories, 1)
    indicators = np.column_stack(
        (
            (histories.visits["flags"][:, None] & _FLAG_BITS) > 0,
            gap_seconds[:, None] <= _REPEAT_INTERVAL_SECONDS,
            compute_super_user_visit_mask(histories, context),
            (histories.visits["phrases"][:, None] >> np.arange(len(context.phrases))) & 1 > 0,
        )
    )
    prefix_sums = np.zeros((len(indicators) + 1, indicators.shape[1]), np.int64)
    np.cumsum(indicators, axis=0, out=prefix_sums[1:])
    return prefix_sums


def _get_lagged_timestamps(histories: Histories, lag: int) -> IntArray:
    """Return the timestamp of the same patient's visit `lag` rows earlier, or -2**40."""
    timestamps = histories.timestamps
    patients = histories.patient_indexes
    lagged_timestamps = np.full(len(timestamps), -(2**40))
    np.copyto(lagged_timestamps[lag:], timestamps[:-lag], where=patients[lag:] == patients[:-lag])
    return lagged_timestamps


@cache
def _get_year_start_timestamps(timezone: tzinfo) -> IntArray:
    years = range(1969, 2108)  # covers the uint32 timestamp range
    return np.array([datetime(year, 1, 1, tzinfo=timezone).timestamp() for year in years], np.int64)


def compute_category_codes(aggregates: PatientAggregates) -> dict[str, IntArray]:
    age_band = np.where(
        aggregates.age == UNKNOWN_AGE,
        MISSING_CODE,
        np.searchsorted(AGE_BAND_LOWER_BOUNDS, aggregates.age, "right"),
    )
    return {
        name: age_band if name == "age_band" else getattr(aggregates, name)
        for name in FEATURE_GROUP_BY_CATEGORY
    } | {
        "age_band_if_public_insurance": age_band * (aggregates.public_insurance == YES_CODE),
        "age_band_if_lift_assist": age_band * (aggregates.lift_assist_count > 0),
        "age_band_if_sickle_cell": age_band * (aggregates.sickle_cell_call_count > 0),
        "zip_code_if_lift_assist": aggregates.zip_code * (aggregates.lift_assist_count > 0),
    }


class FeatureExtractor:
    """Builds named feature columns. Codes without a level and areas without statistics are 0."""

    def __init__(
        self, levels: Sequence[CategoryLevel], areas: AreaStatistics, phrases: Sequence[str]
    ) -> None:
        self._areas, self._phrases = areas, phrases
        groups_by_category = FEATURE_GROUP_BY_CATEGORY | FEATURE_GROUP_BY_INTERACTION
        self._levels = [(groups_by_category[name], f"{name}={code}") for name, code in levels]
        self._level_category_indexes = np.array(
            [list(groups_by_category).index(name) for name, _ in levels], np.int64
        )
        self._level_codes = np.array([code for _, code in levels], np.int64)

    def compute_columns(self, aggregates: PatientAggregates) -> FeatureColumns:
        columns_by_group: FeatureColumns = {group: {} for group in FeatureGroup}
        columns_by_group |= _compute_numeric_features(aggregates)
        for phrase, call_counts in zip(self._phrases, aggregates.phrase_call_counts.T, strict=True):
            fractions = call_counts / (aggregates.calls_total + 2.0)
            columns_by_group[FeatureGroup.PHRASES][PHRASE_FEATURE_PREFIX + phrase] = fractions
        for name, values_by_zip in self._areas.items():
            values = [values_by_zip.get(code, 0.0) for code in aggregates.zip_code.tolist()]
            columns_by_group[FeatureGroup.AREA][f"area:{name}"] = np.array(values)
        codes = np.array(list(compute_category_codes(aggregates).values()))
        indicators = codes[self._level_category_indexes] == self._level_codes[:, None]
        for (group, name), column in zip(self._levels, indicators, strict=True):
            columns_by_group[group][name] = column
        return columns_by_group

    def get_groups_by_feature(self, aggregates: PatientAggregates) -> dict[str, FeatureGroup]:
        columns_by_group = self.compute_columns(aggregates)
        return {name: group for group, names in columns_by_group.items() for name in names}

    def build_matrix(
        self, aggregates: PatientAggregates, feature_means: Mapping[str, float]
    ) -> FloatArray:
        """Return one column per key of `feature_means`. An unavailable feature takes its mean."""
        columns_by_name = {
            name: column
            for group_columns in self.compute_columns(aggregates).values()
            for name, column in group_columns.items()
        }
        matrix = np.empty((len(feature_means), len(aggregates.calls_total)))
        for row, (name, value) in enumerate(feature_means.items()):
            matrix[row] = columns_by_name.get(name, value)
        return np.ascontiguousarray(matrix.T)


def _compute_numeric_features(aggregates: PatientAggregates) -> FeatureColumns:
    """Return features as rates and fractions, which are independent of the feed's duration."""
    smoothed_call_count = aggregates.calls_total + 2.0
    lift_assist_fraction = aggregates.lift_assist_count / smoothed_call_count
    sickle_cell_fraction = aggregates.sickle_cell_call_count / smoothed_call_count
    has_public_insurance = (aggregates.public_insurance == YES_CODE) * 1.0
    observed_days = aggregates.window_observed_days[:, -1]
    last_gap_days = np.fmin(aggregates.days_between_last_two, 90)
    history_days = np.minimum(aggregates.observed_days_since_first_call, observed_days)
    call_features = _compute_rate_features(aggregates) | {
        "time_known": history_days / (observed_days + PRIOR_EXPOSURE_DAYS),
        "quiet": np.log1p(np.minimum(aggregates.inactive_days, 365) / 7),
    }
    return {
        FeatureGroup.CALLS: call_features,
        FeatureGroup.CLUSTERING: {
            "repeats_48h": aggregates.repeats_48h / smoothed_call_count,
            "repeats_7d": aggregates.repeats_7d / smoothed_call_count,
            "repeats_30d": aggregates.repeats_30d / smoothed_call_count,
            "last_gap": np.log1p(last_gap_days) / 4,
        },
        FeatureGroup.TRAJECTORY: {"trajectory": np.arcsinh(compute_call_trend(aggregates))},
        FeatureGroup.LIFT_ASSISTS: {
            "lift_assists": lift_assist_fraction,
            "any_lift_assist": np.sign(lift_assist_fraction),
            "lift_assists_if_public_insurance": lift_assist_fraction * has_public_insurance,
        },
        FeatureGroup.SICKLE_CELL: {
            "sickle_cell": sickle_cell_fraction,
            "any_sickle_cell": np.sign(sickle_cell_fraction),
            "sickle_cell_if_public_insurance": sickle_cell_fraction * has_public_insurance,
        },
        FeatureGroup.FALLS: {"falls": aggregates.fall_count / smoothed_call_count},
        FeatureGroup.NON_TRANSPORTS: {
            "non_transports": aggregates.non_transport_count / smoothed_call_count
        },
        FeatureGroup.HOSPITAL: dict(
            zip(HOSPITAL_COUNT_NAMES, np.log1p(aggregates.hospital_counts.T), strict=False)
        ),
    }


def _compute_rate_features(aggregates: PatientAggregates) -> dict[str, FloatArray]:
    """Return log annual call rates, with hinge terms at RATE_KNOTS_CALLS_PER_YEAR."""
    decayed_days = _compute_decayed_totals(aggregates.window_observed_days)
    call_rates = _compute_log_rate(
        _compute_decayed_totals(aggregates.window_call_counts), decayed_days
    )
    episode_rates = _compute_log_rate(
        _compute_decayed_totals(aggregates.window_episode_counts), decayed_days
    )
    # log1p per period weights regular calls above a single burst.
    damped_call_count = np.log1p(
        np.diff(aggregates.window_call_counts[:, _PERIOD_EDGE_INDEXES])
    ).sum(axis=1)
    return {
        **{
            f"rate_{half_life}d": rate
            for half_life, rate in zip(HALF_LIFE_DAYS, call_rates, strict=True)
        },
        **{
            f"rate_over_{knot}": np.maximum(call_rates[-1] - np.log(knot), 0)
            for knot in RATE_KNOTS_CALLS_PER_YEAR
        },
        **{f"episode_rate_{HALF_LIFE_DAYS[row]}d": episode_rates[row] for row in (-2, -1)},
        "steady_rate": _compute_log_rate(damped_call_count, aggregates.window_observed_days[:, -1]),
    }


def _compute_decayed_totals(window_totals: IntArray | FloatArray) -> FloatArray:
    """Return exponentially decayed totals, with one row per entry of HALF_LIFE_DAYS."""
    increments = np.diff(window_totals).astype(np.float64)
    totals: FloatArray = np.einsum("nw,hw->hn", increments, _DECAY_WEIGHTS)
    return totals


def _compute_log_rate(call_counts: FloatArray, observed_days: FloatArray) -> FloatArray:
    return np.log((call_counts + 0.5) * 365 / (observed_days + PRIOR_EXPOSURE_DAYS))


def compute_call_trend(aggregates: PatientAggregates) -> FloatArray:
    """Return the least-squares slope of six monthly call counts, weighted by feed coverage."""
    monthly_call_counts = np.diff(aggregates.window_call_counts[:, _MONTH_EDGE_INDEXES])
    coverage = np.diff(aggregates.window_observed_days[:, _MONTH_EDGE_INDEXES]) / 30
    mean_lag = (coverage * _MONTH_LAGS).sum(axis=1) / np.maximum(coverage.sum(axis=1), 1e-9)
    centered_months = mean_lag[:, None] - _MONTH_LAGS
    denominator = np.maximum((coverage * centered_months**2).sum(axis=1), 1)
    slope: FloatArray = (monthly_call_counts * centered_months).sum(axis=1) / denominator
    return slope
