"""Outcome features, shared by live scoring and the studies. No data after `as_of` is used.

| family | contents |
|---|---|
| demographic | age, age band, gender, public insurance |
| ems | the super-user model's call features, and the last call's categories |
| use, trend | visits, days, cost and medications, and the slopes of six monthly counts |
| chronic, condition | comorbidity indices, and each of Elixhauser's conditions |
| diagnosis, medication, procedure, order | counts, by the user's groups |
| lab | the mean result |
| area, social | statistics of the patient's ZIP code, and recorded social factors |
| stay, stay_*, vital | the same features, restricted to the latest encounter |
"""

import numpy as np

from emsrisk_core.domain.features.definitions import (
    AGE_BAND_LOWER_BOUNDS,
    FeatureGroup,
    ScoringContext,
)
from emsrisk_core.domain.features.extraction import (
    FeatureExtractor,
    PatientAggregates,
    compute_aggregates,
)
from emsrisk_core.domain.hospital.conditions import (
    compute_comorbidity_score,
    detect_conditions,
    get_condition_names,
)
from emsrisk_core.domain.hospital.episodes import CareEpisodes
from emsrisk_core.domain.outcomes.events import select_non_emergent_visits
from emsrisk_core.domain.outcomes.feature_table import Aggregation, SparseFeatureTable
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, FloatArray, IntArray
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.coding import encode_gender
from emsrisk_core.domain.records.history import Charts, Histories, Timelines
from emsrisk_core.domain.records.visit import UNKNOWN_AGE, YES_CODE
from schemas.clinical_codes import Codebook, match_longest_prefix

_CODED_ENTRY_KINDS = (
    ChartEntryKind.DIAGNOSIS,
    ChartEntryKind.MEDICATION,
    ChartEntryKind.PROCEDURE,
    ChartEntryKind.ORDER,
)
_VITAL_SIGN_AGGREGATIONS: tuple[Aggregation, ...] = ("first", "last", "min", "max", "mean")
_MONTH_EDGE_SECONDS = np.arange(6, -1, -1) * 30 * SECONDS_PER_DAY


def build_outcome_features(
    histories: Histories,
    patients: IntArray,
    as_of: IntArray,
    context: ScoringContext,
    codebook: Codebook,
    lookback_days: int = 365,
    include_latest_encounter: bool = False,
) -> tuple[SparseFeatureTable, PatientAggregates]:
    aggregates = compute_aggregates(histories, patients, as_of, context)
    feature_table = SparseFeatureTable(len(patients))
    _add_demographic_features(feature_table, aggregates, codebook)
    _add_call_features(feature_table, aggregates, context)
    feature_table.add_column("trend:calls", _compute_monthly_slope(histories, patients, as_of))
    if histories.charts is None:
        return feature_table, aggregates
    chart_builder = _ChartFeatureBuilder(feature_table, histories.charts, patients, as_of, codebook)
    chart_builder.add_utilization_features(lookback_days)
    chart_builder.add_condition_features()
    chart_builder.add_code_features(as_of - lookback_days * SECONDS_PER_DAY)
    chart_builder.add_social_features()
    if include_latest_encounter:
        chart_builder.add_latest_encounter_features()
    return feature_table, aggregates


def _add_demographic_features(
    feature_table: SparseFeatureTable, aggregates: PatientAggregates, codebook: Codebook
) -> None:
    rows_with_age = np.flatnonzero(aggregates.age != UNKNOWN_AGE)
    feature_table.add_column(
        "demographic:age", np.where(aggregates.age == UNKNOWN_AGE, np.nan, aggregates.age)
    )
    bands = np.searchsorted(AGE_BAND_LOWER_BOUNDS, aggregates.age[rows_with_age], "right") - 1
    feature_table.add_aggregated_columns(
        lambda band: f"demographic:age_from={AGE_BAND_LOWER_BOUNDS[band]}", rows_with_age, bands
    )
    feature_table.add_column("demographic:female", aggregates.gender == encode_gender("female"))
    feature_table.add_column(
        "demographic:public_insurance", aggregates.public_insurance == YES_CODE
    )
    feature_table.add_column("social:homeless", aggregates.homeless == YES_CODE)
    zip_codes, inverse = np.unique(aggregates.zip_code, return_inverse=True)
    for name, values_by_zip in codebook.areas.items():
        values = [values_by_zip.get(code, np.nan) for code in zip_codes.tolist()]
        feature_table.add_column(f"area:{name}", np.array(values)[inverse])


def _add_call_features(
    feature_table: SparseFeatureTable, aggregates: PatientAggregates, context: ScoringContext
) -> None:
    for days in (30, 180, 365):
        feature_table.add_column(f"ems:calls_{days}d", aggregates.get_call_counts(days))
    has_calls = aggregates.calls_total > 0
    extractor = FeatureExtractor([], {}, context.phrases)
    for group, columns in extractor.compute_columns(aggregates).items():
        if group is FeatureGroup.HOSPITAL:
            continue
        for name, values in columns.items():
            feature_table.add_column(f"ems:{name}", values * has_calls)
    for name in ("dispatch_reason", "disposition"):
        rows = np.flatnonzero(codes := getattr(aggregates, name))
        feature_table.add_aggregated_columns(f"ems:last_{name}={{}}".format, rows, codes[rows])


def _compute_monthly_slope(events: Timelines, patients: IntArray, as_of: IntArray) -> FloatArray:
    """Return the least-squares slope of six monthly event counts."""
    months = np.arange(6) - 2.5
    month_edges = as_of[:, None] - _MONTH_EDGE_SECONDS
    counts = np.diff(events.find_end_indexes(patients[:, None], month_edges))
    slope: FloatArray = (counts * months).sum(axis=1) / (months @ months)
    return slope


class _ChartFeatureBuilder:
    def __init__(
        self,
        feature_table: SparseFeatureTable,
        charts: Charts,
        patients: IntArray,
        as_of: IntArray,
        codebook: Codebook,
    ) -> None:
        self._feature_table = feature_table
        self._charts = charts
        self._codebook = codebook
        self._patients = patients
        self._as_of = as_of
        self._episodes = CareEpisodes(charts)

    def add_utilization_features(self, lookback_days: int) -> None:
        feature_table, patients, as_of = self._feature_table, self._patients, self._as_of
        lookback_start = as_of - lookback_days * SECONDS_PER_DAY
        medications = self._charts.select_kinds(ChartEntryKind.MEDICATION)
        acute_arrivals = self._episodes.acute_arrivals
        trend_entries_by_name = {
            "acute": acute_arrivals,
            "non_emergent": select_non_emergent_visits(self._episodes, self._codebook),
            "medications": medications,
        }
        counted_entries_by_name = trend_entries_by_name | {
            "emergency": self._episodes.emergency_arrivals,
            "admissions": self._episodes.inpatient_arrivals,
        }
        counts_by_name = {
            name: entries.count_entries(patients, lookback_start, as_of)
            for name, entries in counted_entries_by_name.items()
        }
        for name, count in counts_by_name.items():
            feature_table.add_column(f"use:{name}", count)
        for name, entries in trend_entries_by_name.items():
            feature_table.add_column(
                f"trend:{name}", _compute_monthly_slope(entries, patients, as_of)
            )
        month_start = as_of - 30 * SECONDS_PER_DAY
        feature_table.add_column(
            "use:acute_30d", acute_arrivals.count_entries(patients, month_start, as_of)
        )
        feature_table.add_column(
            "use:non_emergent_share",
            counts_by_name["non_emergent"] / counts_by_name["acute"].clip(1),
        )
        last_arrival_at = acute_arrivals.get_latest_values(
            acute_arrivals.timestamps, patients, as_of
        )
        inactive_days = (as_of - last_arrival_at) / SECONDS_PER_DAY
        feature_table.add_column("use:quiet_days", np.fmin(inactive_days, lookback_days))
        for name, kind, divisor in (
            ("days", ChartEntryKind.DISCHARGE, 24),
            ("cost", ChartEntryKind.COST, 1),
        ):
            entries = self._charts.select_kinds(kind)
            rows, entry_rows = entries.find_entries_in_period(patients, lookback_start, as_of)
            totals = np.bincount(rows, entries.entry_values[entry_rows], feature_table.row_count)
            feature_table.add_column(f"use:{name}", totals / divisor)
        rows, entry_rows = medications.find_entries_in_period(patients, lookback_start, as_of)
        rows = np.unique(rows << 32 | medications.code_indexes[entry_rows]) >> 32
        feature_table.add_column(
            "use:distinct_medications", np.bincount(rows, minlength=feature_table.row_count)
        )

    def add_condition_features(self) -> None:
        for index in ("charlson", "elixhauser"):
            has_condition = detect_conditions(self._charts, self._patients, self._as_of, index)
            self._feature_table.add_column(
                f"chronic:{index}", compute_comorbidity_score(has_condition, index)
            )
        self._feature_table.add_column("chronic:count", has_condition.sum(axis=1))
        names = get_condition_names("elixhauser")
        rows, columns = np.nonzero(has_condition)
        self._feature_table.add_aggregated_columns(
            lambda column: f"condition:{names[column]}", rows, columns
        )

    def add_code_features(self, lookback_start: IntArray) -> None:
        for kind in (*_CODED_ENTRY_KINDS, ChartEntryKind.LAB):
            entries = self._charts.select_kinds(kind)
            rows, entry_rows = entries.find_entries_in_period(
                self._patients, lookback_start, self._as_of
            )
            self._add_code_columns("", kind, rows, entry_rows)

    def add_social_features(self) -> None:
        """Add an indicator for the latest value of each social factor that was recorded."""
        entries = self._charts.select_kinds(ChartEntryKind.SOCIAL)
        codes = self._charts.code_table
        rows, entry_rows = entries.find_entries_in_period(self._patients, None, self._as_of)
        _, factor_indexes = np.unique(
            [code.partition("=")[0] for code in codes], return_inverse=True
        )
        factor_keys = rows << 32 | factor_indexes[entries.code_indexes[entry_rows]]
        last_indexes = len(rows) - 1 - np.unique(factor_keys[::-1], return_index=True)[1]
        self._feature_table.add_aggregated_columns(
            lambda index: f"social:{codes[index]}",
            rows[last_indexes],
            entries.code_indexes[entry_rows[last_indexes]],
        )

    def add_latest_encounter_features(self) -> None:
        feature_table = self._feature_table
        arrivals = self._episodes.arrivals
        codes = self._charts.code_table
        latest_rows = arrivals.find_end_indexes(self._patients, self._as_of) - 1
        stay_queries = np.flatnonzero(latest_rows >= arrivals.row_offsets[self._patients])
        stays = arrivals.entries[latest_rows[stay_queries]]

        def find_stay_entries(kind: ChartEntryKind) -> tuple[IntArray, IntArray]:
            entries = self._charts.select_kinds(kind)
            window_start = stays["at"].astype(np.int64) - SECONDS_PER_DAY
            rows, entry_rows = entries.find_entries_in_period(
                self._patients[stay_queries], window_start, self._as_of[stay_queries]
            )
            is_in_stay = entries.entries["encounter"][entry_rows] == stays["encounter"][rows]
            return stay_queries[rows[is_in_stay]], entry_rows[is_in_stay]

        acuity, hours = np.full((2, feature_table.row_count), np.nan)
        acuity[stay_queries] = np.where(stays["value"], stays["value"], np.nan)
        discharges = self._charts.select_kinds(ChartEntryKind.DISCHARGE)
        rows, entry_rows = find_stay_entries(ChartEntryKind.DISCHARGE)
        hours[rows] = discharges.entry_values[entry_rows]
        feature_table.add_column("stay:acuity", acuity)
        feature_table.add_column("stay:hours", hours)
        feature_table.add_aggregated_columns(
            lambda index: f"stay:disposition={codes[index]}",
            rows,
            discharges.code_indexes[entry_rows],
        )
        feature_table.add_aggregated_columns(
            lambda index: f"stay:facility={codes[index]}",
            stay_queries,
            stays["code"].astype(np.int64),
        )
        for kind in (*_CODED_ENTRY_KINDS, ChartEntryKind.LAB):
            self._add_code_columns("stay_", kind, *find_stay_entries(kind))
        vitals = self._charts.select_kinds(ChartEntryKind.VITAL)
        rows, entry_rows = find_stay_entries(ChartEntryKind.VITAL)
        for aggregation in _VITAL_SIGN_AGGREGATIONS:
            names = [f"vital:{code} {aggregation}" for code in codes]
            feature_table.add_aggregated_columns(
                names.__getitem__,
                rows,
                vitals.code_indexes[entry_rows],
                aggregation,
                vitals.entry_values[entry_rows],
            )

    def _add_code_columns(
        self, prefix: str, kind: ChartEntryKind, rows: IntArray, entry_rows: IntArray
    ) -> None:
        entries = self._charts.select_kinds(kind)

        def get_column_name(code_index: int) -> str:
            code = entries.code_table[code_index]
            # Without a grouper, a diagnosis is grouped by its three-character ICD category.
            default_group = (
                code[:3] if kind is ChartEntryKind.DIAGNOSIS and len(code) <= 7 else code
            )
            is_lab = kind is ChartEntryKind.LAB
            group = None if is_lab else match_longest_prefix(self._codebook.groups, code)
            return f"{prefix}{kind.name.lower()}:{group or default_group}"

        aggregation: Aggregation = "mean" if kind is ChartEntryKind.LAB else "count"
        self._feature_table.add_aggregated_columns(
            get_column_name,
            rows,
            entries.code_indexes[entry_rows],
            aggregation,
            entries.entry_values[entry_rows],
        )
