"""Visits and charts as flat arrays, for one patient or many, and the feed's coverage."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from emsrisk_core.domain.primitives import (
    MAX_TIMESTAMP,
    SECONDS_PER_DAY,
    BoolArray,
    FloatArray,
    IntArray,
)
from emsrisk_core.domain.records.chart_entry import PATIENT_EVENT_KINDS, ChartEntryKind
from emsrisk_core.domain.records.visit import MISSING_CODE, VISIT_DTYPE, VisitArray

_VISIT_CONTENT_FIELDS = (VISIT_DTYPE.names or ())[2:]
# Maximum consecutive days without a call that are not treated as a feed outage.
MAX_FEED_IDLE_DAYS = 3


def hash_category(text: str | None, bit_count: int = 32) -> int:
    """Return a deterministic code that needs no shared table. Only empty text is MISSING_CODE."""
    if not text:
        return MISSING_CODE
    return zlib.crc32(" ".join(text.casefold().split()).encode()) % ((1 << bit_count) - 1) + 1


class Timelines:
    """Patient i has the rows `row_offsets[i]:row_offsets[i + 1]`, in time order."""

    row_offsets: IntArray

    @cached_property
    def timestamps(self) -> IntArray:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.row_offsets) - 1

    @cached_property
    def patient_indexes(self) -> IntArray:
        """The patient index of each row."""
        return np.repeat(np.arange(len(self)), np.diff(self.row_offsets))

    @cached_property
    def _sort_keys(self) -> IntArray:
        return self.patient_indexes << 32 | self.timestamps

    def find_end_indexes(self, patients: IntArray, timestamps: IntArray) -> IntArray:
        """Return the index after each patient's last row at or before the timestamp."""
        keys: IntArray = patients << 32 | timestamps.clip(0, MAX_TIMESTAMP)
        return np.searchsorted(self._sort_keys, keys, "right")

    def get_patient_rows(self, patients: IntArray) -> tuple[IntArray, IntArray]:
        """Return the row indexes of `patients`, and each patient's offset in that array."""
        counts = self.row_offsets[patients + 1] - self.row_offsets[patients]
        offsets = np.append(0, np.cumsum(counts))
        shifts = np.repeat(self.row_offsets[patients] - offsets[:-1], counts)
        return shifts + np.arange(offsets[-1]), offsets

    def compute_filtered_offsets(self, row_mask: BoolArray) -> IntArray:
        offsets: IntArray = np.concatenate(([0], np.cumsum(row_mask)))[self.row_offsets]
        return offsets


@dataclass(frozen=True)
class Histories(Timelines):
    """The EMS visits of a set of patients and, optionally, their hospital charts."""

    visits: VisitArray
    row_offsets: IntArray
    charts: Charts | None = None

    @classmethod
    def from_packed(cls, packed_histories: Sequence[bytes]) -> Self:
        """Build from each patient's sorted, packed visits. A history may be empty."""
        offsets = np.zeros(len(packed_histories) + 1, np.int64)
        np.cumsum(
            [len(history) // VISIT_DTYPE.itemsize for history in packed_histories], out=offsets[1:]
        )
        return cls(np.frombuffer(b"".join(packed_histories), VISIT_DTYPE), offsets)

    @classmethod
    def from_visits(cls, visits: VisitArray, patients: IntArray, patient_count: int) -> Self:
        """Build from unsorted `visits` and the patient index of each."""
        # Simultaneous calls are ordered by content, since incident keys differ between homes.
        content_hashes = np.zeros(len(visits), np.uint64)
        for name in _VISIT_CONTENT_FIELDS:
            content_hashes = content_hashes * np.uint64(1_000_003) + visits[name]
        order = np.lexsort((visits["incident"], content_hashes, patients << 32 | visits["at"]))
        return cls(visits[order], np.searchsorted(patients[order], np.arange(patient_count + 1)))

    def to_packed(self) -> list[bytes]:
        packed_visits = self.visits.tobytes()
        bounds = (self.row_offsets * VISIT_DTYPE.itemsize).tolist()
        return [packed_visits[start:end] for start, end in pairwise(bounds)]

    @cached_property
    def timestamps(self) -> IntArray:
        return self.visits["at"].astype(np.int64)

    def select_patients(self, patients: IntArray) -> Self:
        """Return the histories of `patients`, in that order."""
        rows, offsets = self.get_patient_rows(patients)
        charts = None if self.charts is None else self.charts.select_patients(patients)
        return type(self)(self.visits[rows], offsets, charts)

    def select_patient(self, patient: int) -> Self:
        return self.select_patients(np.array([patient]))

    def get_visits(self, patient: int) -> VisitArray:
        return self.visits[self.row_offsets[patient] : self.row_offsets[patient + 1]]

    def truncate_to_timestamp(self, timestamp: int) -> Self:
        """Return the rows at or before `timestamp`. Patient indexes are unchanged."""
        row_mask = self.timestamps <= timestamp
        charts = None if self.charts is None else self.charts.truncate_to_timestamp(timestamp)
        return type(self)(self.visits[row_mask], self.compute_filtered_offsets(row_mask), charts)

    def select_first_patients(self, patient_count: int) -> Self:
        charts = None if self.charts is None else self.charts.select_first_patients(patient_count)
        row_offsets = self.row_offsets[: patient_count + 1]
        return type(self)(self.visits[: row_offsets[-1]], row_offsets, charts)

    @property
    def has_encounters(self) -> bool:
        """False if the charts contain only coverage records."""
        return self.charts is not None and self.charts.has_encounters

    def compute_as_of_timestamps(self, now: int) -> IntArray:
        """Return, per patient, the maximum of `now` and their last visit or patient event."""
        timestamps = np.full(len(self), now)
        for timeline in (self, *([self.charts.patient_events] if self.charts else [])):
            np.maximum.at(timestamps, timeline.patient_indexes, timeline.timestamps)
        return timestamps

    def get_last_call_timestamps(self, patients: IntArray) -> IntArray:
        """Return the timestamp of each patient's last visit, or 0 if there is none."""
        end_rows = self.row_offsets[patients + 1]
        has_visit = end_rows > self.row_offsets[patients]
        timestamps = np.zeros(len(patients), np.int64)
        timestamps[has_visit] = self.visits["at"][end_rows[has_visit] - 1]
        return timestamps

    def get_latest_incident_keys(self, patient: int, limit: int) -> list[int]:
        """Return the keys of the patient's last `limit` incidents and last `limit` encounters."""
        incident_keys: list[int] = self.get_visits(patient)["incident"][-limit:].tolist()
        return incident_keys + (
            self.charts.get_encounter_keys(patient)[-limit:] if self.charts else []
        )

    def attach_charts(self, charts: Charts | None) -> Self:
        """Return a copy with `charts`, adding empty histories for hospital-only patients."""
        if charts is None:
            return self
        offsets = np.pad(self.row_offsets, (0, len(charts) - len(self)), "edge")
        return replace(self, row_offsets=offsets, charts=charts)


class FeedCoverage:
    """The days that the feed covered. A county-wide gap is unobserved time.

    A day is covered if one of the preceding MAX_FEED_IDLE_DAYS days has a visit, so coverage never
    depends on later data.
    """

    def __init__(self, days_with_visits: Iterable[int]) -> None:
        days = np.fromiter(days_with_visits, np.int64)
        self._first_day = int(days.min()) if len(days) else 0
        is_covered = np.zeros(int(days.max(initial=0)) - self._first_day + MAX_FEED_IDLE_DAYS + 1)
        for lag in range(1, MAX_FEED_IDLE_DAYS + 1):
            is_covered[days - self._first_day + lag] = 1
        self._cumulative_days = np.concatenate(([0], np.cumsum(is_covered)))

    @classmethod
    def from_timestamps(cls, visit_timestamps: IntArray) -> Self:
        return cls(np.unique(visit_timestamps // SECONDS_PER_DAY))

    def count_observed_days(self, start: IntArray, end: IntArray) -> FloatArray:
        """Return the number of covered days between `start` and `end`."""
        return self._interpolate_cumulative_days(end) - self._interpolate_cumulative_days(start)

    def count_observed_days_in_period(self, start: int, end: int) -> float:
        """Scalar version of `count_observed_days`."""
        return float(self.count_observed_days(np.array([start]), np.array([end]))[0])

    def _interpolate_cumulative_days(self, timestamps: IntArray) -> FloatArray:
        days = timestamps / SECONDS_PER_DAY - self._first_day
        day_indexes = np.arange(len(self._cumulative_days))
        covered_days: FloatArray = np.interp(days, day_indexes, self._cumulative_days)
        return covered_days


@dataclass(frozen=True)
class Charts(Timelines):
    entries: NDArray[np.void]
    row_offsets: IntArray
    code_table: list[str]  # sorted
    _subsets_by_kinds: dict[tuple[ChartEntryKind, ...], Self] = field(
        default_factory=dict, repr=False
    )

    @cached_property
    def timestamps(self) -> IntArray:
        return self.entries["at"].astype(np.int64)

    @cached_property
    def entry_values(self) -> FloatArray:
        return self.entries["value"].astype(np.float64)

    @cached_property
    def code_indexes(self) -> IntArray:
        return self.entries["code"].astype(np.int64)

    def filter_entries(self, row_mask: BoolArray) -> Self:
        """Return the entries in `row_mask`. Patient indexes are unchanged."""
        return type(self)(
            self.entries[row_mask], self.compute_filtered_offsets(row_mask), self.code_table
        )

    def select_kinds(self, *kinds: ChartEntryKind) -> Self:
        if kinds not in self._subsets_by_kinds:
            row_mask = np.isin(self.entries["kind"], kinds)
            self._subsets_by_kinds[kinds] = self.filter_entries(row_mask)
        return self._subsets_by_kinds[kinds]

    def truncate_to_timestamp(self, timestamp: int) -> Self:
        return self.filter_entries(self.timestamps <= timestamp)

    def select_first_patients(self, patient_count: int) -> Self:
        offsets = self.row_offsets[: patient_count + 1]
        return type(self)(self.entries[: offsets[-1]], offsets, self.code_table)

    def select_patients(self, patients: IntArray) -> Self:
        rows, offsets = self.get_patient_rows(patients)
        return type(self)(self.entries[rows], offsets, self.code_table)

    def get_encounter_keys(self, patient: int) -> list[int]:
        """Return the keys of the patient's encounters and coverage periods, oldest first."""
        keys = self.entries["encounter"][self.row_offsets[patient] : self.row_offsets[patient + 1]]
        return list(dict.fromkeys(keys.tolist()))

    @property
    def patient_events(self) -> Self:
        return self.select_kinds(*PATIENT_EVENT_KINDS)

    @property
    def coverage_periods(self) -> Self:
        """Coverage entries. An undated entry applies only if the patient has no dated one."""
        periods = self.select_kinds(ChartEntryKind.COVERAGE)
        is_dated = (periods.timestamps > 0) | (periods.entries["until"] < MAX_TIMESTAMP)
        has_dated_period = np.isin(periods.patient_indexes, periods.patient_indexes[is_dated])
        return periods.filter_entries(is_dated | ~has_dated_period)

    @property
    def has_encounters(self) -> bool:
        arrivals = self.select_kinds(ChartEntryKind.EMERGENCY, ChartEntryKind.INPATIENT)
        return len(arrivals.entries) > 0

    def has_code(self, *codes: str) -> BoolArray:
        indexes = [index for index, code in enumerate(self.code_table) if code in codes]
        return np.isin(self.code_indexes, indexes)

    def count_entries(
        self, patients: IntArray, start_timestamps: IntArray, end_timestamps: IntArray
    ) -> IntArray:
        return self.find_end_indexes(patients, end_timestamps) - self.find_end_indexes(
            patients, start_timestamps
        )

    def find_entries_in_period(
        self, patients: IntArray, start_timestamps: IntArray | None, end_timestamps: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return the query index and row index of each entry in its query's period, in order.

        The periods are (`start_timestamps`, `end_timestamps`].
        """
        first_rows = (
            self.row_offsets[patients]
            if start_timestamps is None
            else self.find_end_indexes(patients, start_timestamps)
        )
        counts = self.find_end_indexes(patients, end_timestamps) - first_rows
        queries = np.repeat(np.arange(len(patients)), counts)
        shifts = first_rows + counts - np.cumsum(counts)
        return queries, np.arange(len(queries)) + shifts[queries]

    def get_latest_values(
        self, column: FloatArray | IntArray, patients: IntArray, as_of: IntArray
    ) -> FloatArray:
        """Return the `column` value of each query's last entry, or NaN if it has none."""
        end = self.find_end_indexes(patients, as_of)
        values: FloatArray = np.append(np.nan, column)[end]
        values[end <= self.row_offsets[patients]] = np.nan
        return values
