"""Cohort selection and labels for outcomes."""

from dataclasses import dataclass

import numpy as np

from emsrisk_core.domain.hospital.episodes import CareEpisodes
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.history import Charts, Histories, Timelines
from emsrisk_core.domain.records.visit import VisitFlag
from schemas.clinical_codes import Codebook, match_longest_prefix
from schemas.settings.outcomes import OutcomeDefinition, OutcomeEvent

DAYS_PER_MONTH = 365.25 / 12


@dataclass(frozen=True)
class OutcomeLabels:
    """One row per query, covering the interval (as_of, horizon]."""

    event_count: IntArray
    days_to_event: FloatArray  # to the first event, or to the horizon if there is none
    monthly_cost: FloatArray
    has_died: BoolArray  # by the horizon

    @property
    def has_event(self) -> BoolArray:
        return self.event_count > 0


def select_outcome_events(
    event: OutcomeEvent, histories: Histories, codebook: Codebook
) -> Timelines:
    if histories.charts is None or not histories.has_encounters:
        return histories
    episodes = CareEpisodes(histories.charts)
    match event:
        case "emergency":
            return episodes.emergency_arrivals
        case "admission":
            return episodes.emergency_admissions
        case "non_emergent":
            return select_non_emergent_visits(episodes, codebook)
    return episodes.acute_arrivals


def select_non_emergent_visits(episodes: CareEpisodes, codebook: Codebook) -> Charts:
    """Return the non-emergent principal diagnoses of each episode's first encounter."""
    diagnoses = episodes.charts.select_kinds(ChartEntryKind.DIAGNOSIS)
    is_non_emergent = np.array(
        [bool(match_longest_prefix(codebook.non_emergent, code)) for code in diagnoses.code_table],
        bool,
    )
    first_encounters = episodes.acute_arrivals.entries["encounter"]
    is_first_encounter = np.isin(diagnoses.entries["encounter"], first_encounters)
    is_principal = diagnoses.entry_values == 1
    return diagnoses.filter_entries(
        is_non_emergent[diagnoses.code_indexes] & is_principal & is_first_encounter
    )


def describe_missing_data(
    outcome: OutcomeDefinition, histories: Histories, codebook: Codebook
) -> str | None:
    """Return a message about the data that `outcome` requires and lacks, or None."""
    charts = histories.charts
    if outcome.event == "cost" and (
        charts is None or not len(charts.select_kinds(ChartEntryKind.COST).timestamps)
    ):
        return "It needs hospital encounters with costs."
    if outcome.event == "non_emergent" and not (histories.has_encounters and codebook.non_emergent):
        return "It needs hospital encounters, and a table of codes in `hospital.non_emergent`."
    return None


def select_discharges(histories: Histories, from_hospital: bool | None = None) -> Timelines:
    """Return the "discharged" cohort. `from_hospital` defaults to whether encounters exist."""
    from_hospital = histories.has_encounters if from_hospital is None else from_hospital
    if from_hospital and histories.charts is not None:
        return CareEpisodes(histories.charts).emergency_discharges
    return histories


def select_active_patients(histories: Histories, as_of: int, lookback_days: int = 365) -> IntArray:
    """Return patients with a record or coverage within `lookback_days`, including dead ones."""
    lookback_start = as_of - lookback_days * SECONDS_PER_DAY
    is_recent = (histories.timestamps > lookback_start) & (histories.timestamps <= as_of)
    patient_arrays = [histories.patient_indexes[is_recent]]
    if (charts := histories.charts) is not None:
        is_recent = (charts.timestamps > lookback_start) & (charts.timestamps <= as_of)
        periods = charts.coverage_periods
        is_covered = (periods.timestamps <= as_of) & (periods.entries["until"] > lookback_start)
        patient_arrays += [charts.patient_indexes[is_recent], periods.patient_indexes[is_covered]]
    return np.unique(np.concatenate(patient_arrays))


def compute_outcome_labels(
    outcome: OutcomeDefinition,
    histories: Histories,
    patients: IntArray,
    as_of: IntArray,
    codebook: Codebook,
) -> OutcomeLabels:
    events = select_outcome_events(outcome.event, histories, codebook)
    horizon_end = as_of + outcome.days * SECONDS_PER_DAY
    first_rows = events.find_end_indexes(patients, as_of)
    event_count = events.find_end_indexes(patients, horizon_end) - first_rows
    next_event_at = np.where(
        event_count > 0, np.append(events.timestamps, 0)[first_rows], horizon_end
    )
    cumulative_deaths = np.append(
        0, np.cumsum(histories.visits["flags"] & VisitFlag.DEATH.value > 0)
    )
    has_died = (
        cumulative_deaths[histories.find_end_indexes(patients, horizon_end)]
        > cumulative_deaths[histories.find_end_indexes(patients, as_of)]
    )
    total_cost = np.zeros(len(patients))
    if (charts := histories.charts) is not None:
        chart_deaths = charts.select_kinds(ChartEntryKind.DEATH)
        has_died |= chart_deaths.count_entries(patients, as_of, horizon_end) > 0
        costs = charts.select_kinds(ChartEntryKind.COST)
        rows, entry_rows = costs.find_entries_in_period(patients, as_of, horizon_end)
        total_cost += np.bincount(rows, costs.entry_values[entry_rows], len(patients)).clip(0)
    days_to_event = (next_event_at - as_of) / SECONDS_PER_DAY
    return OutcomeLabels(
        event_count, days_to_event, total_cost * DAYS_PER_MONTH / outcome.days, has_died
    )
