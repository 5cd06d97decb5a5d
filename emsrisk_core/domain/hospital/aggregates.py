"""Hospital-derived aggregates for the super-user model."""

from dataclasses import dataclass

import numpy as np

from emsrisk_core.domain.hospital.conditions import detect_conditions
from emsrisk_core.domain.hospital.episodes import CareEpisodes
from emsrisk_core.domain.primitives import (
    SECONDS_PER_DAY,
    SECONDS_PER_YEAR,
    BoolArray,
    FloatArray,
    IntArray,
)
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.coding import encode_gender
from emsrisk_core.domain.records.history import Charts
from emsrisk_core.domain.records.visit import NO_CODE

HOSPITAL_COUNT_NAMES = ("emergency_30d", "emergency_365d", "admissions_365d", "chronic_conditions")


@dataclass(frozen=True)
class HospitalAggregator:
    charts: Charts
    patients: IntArray
    as_of: IntArray

    def compute_counts(self) -> IntArray:
        episodes = CareEpisodes(self.charts)
        patients, as_of = self.patients, self.as_of
        windows = (
            (episodes.emergency_arrivals, 30),
            (episodes.emergency_arrivals, 365),
            (episodes.inpatient_arrivals, 365),
        )
        counts = [
            arrivals.count_entries(patients, as_of - days * SECONDS_PER_DAY, as_of)
            for arrivals, days in windows
        ]
        condition_counts = detect_conditions(self.charts, patients, as_of, "elixhauser").sum(axis=1)
        return np.column_stack((*counts, condition_counts))

    def has_death_after(self, timestamps: IntArray) -> BoolArray:
        deaths = self.charts.select_kinds(ChartEntryKind.DEATH)
        return deaths.count_entries(self.patients, timestamps, self.as_of) > 0

    def compute_demographics(self) -> dict[str, FloatArray]:
        """Return the latest values in the visit encoding, or NaN if the chart has none."""
        genders = self.charts.select_kinds(ChartEntryKind.GENDER)
        unique_indexes, inverse = np.unique(genders.code_indexes, return_inverse=True)
        gender_codes = np.array(
            [encode_gender(genders.code_table[i]) for i in unique_indexes.tolist()]
        )
        age = self.as_of / SECONDS_PER_YEAR - self._get_latest_values(ChartEntryKind.BORN)
        return {
            "age": age.clip(0, 125),
            "gender": genders.get_latest_values(gender_codes[inverse], self.patients, self.as_of),
            "homeless": self._get_latest_values(ChartEntryKind.HOMELESS) + NO_CODE,
            "public_insurance": self._get_latest_values(ChartEntryKind.INSURANCE) + NO_CODE,
            "zip_code": self._get_latest_values(ChartEntryKind.ZIP),
        }

    def _get_latest_values(self, kind: ChartEntryKind) -> FloatArray:
        entries = self.charts.select_kinds(kind)
        return entries.get_latest_values(entries.entry_values, self.patients, self.as_of)
