"""Groups transfers and contiguous stays into episodes of care."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emsrisk_core.domain.primitives import BoolArray, IntArray
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.history import Charts
from schemas.clinical_codes import NOT_RELEASED_DISPOSITIONS


@dataclass(frozen=True)
class CareEpisodes:
    """Chart subsets by episode.

    Only `emergency_admissions` and `emergency_discharges` depend on later entries.
    """

    charts: Charts

    @cached_property
    def arrivals(self) -> Charts:
        return self.charts.select_kinds(ChartEntryKind.EMERGENCY, ChartEntryKind.INPATIENT)

    @cached_property
    def episode_indexes(self) -> IntArray:
        """The zero-based episode index of each arrival."""
        patient_bits = self.arrivals.patient_indexes << 32
        open_until = np.maximum.accumulate(patient_bits | self.arrivals.entries["until"])
        starts_episode = (patient_bits | self.arrivals.timestamps) > np.append(-1, open_until)[:-1]
        return np.cumsum(starts_episode) - 1

    @cached_property
    def acute_arrivals(self) -> Charts:
        """The first arrival of each episode."""
        return self._select_first_arrivals(np.ones(len(self.episode_indexes), bool))

    @cached_property
    def emergency_arrivals(self) -> Charts:
        """The first arrival at an emergency department in each episode that has one."""
        is_emergency = self.arrivals.entries["kind"] == ChartEntryKind.EMERGENCY
        return self._select_first_arrivals(is_emergency)

    @cached_property
    def inpatient_arrivals(self) -> Charts:
        return self._select_first_arrivals(self._is_inpatient)

    @cached_property
    def emergency_admissions(self) -> Charts:
        """The `emergency_arrivals` whose episode includes an admission."""
        discharges = self.charts.select_kinds(ChartEntryKind.DISCHARGE)
        admitted_encounters = discharges.entries["encounter"][discharges.has_code("admitted")]
        is_admission = self._is_inpatient | np.isin(
            self.arrivals.entries["encounter"], admitted_encounters
        )
        return self._select_first_arrivals(
            ~self._is_inpatient & np.isin(self.episode_indexes, self.episode_indexes[is_admission])
        )

    @cached_property
    def emergency_discharges(self) -> Charts:
        """The discharges that end an episode without an inpatient stay."""
        is_last = np.diff(self.episode_indexes, append=-1) != 0
        has_inpatient_stay = np.isin(self.episode_indexes, self.episode_indexes[self._is_inpatient])
        encounters = self.arrivals.entries["encounter"][is_last & ~has_inpatient_stay]
        discharges = self.charts.select_kinds(ChartEntryKind.DISCHARGE)
        ends_episode = np.isin(discharges.entries["encounter"], encounters)
        return discharges.filter_entries(
            ends_episode & ~discharges.has_code(*NOT_RELEASED_DISPOSITIONS)
        )

    @property
    def _is_inpatient(self) -> BoolArray:
        is_inpatient: BoolArray = self.arrivals.entries["kind"] == ChartEntryKind.INPATIENT
        return is_inpatient

    def _select_first_arrivals(self, arrival_mask: BoolArray) -> Charts:
        rows = np.flatnonzero(arrival_mask)
        is_first = np.zeros(len(arrival_mask), bool)
        is_first[rows[np.diff(self.episode_indexes[rows], prepend=-1) != 0]] = True
        return self.arrivals.filter_entries(is_first)
