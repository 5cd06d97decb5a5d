"""A population loaded from files, with the attributes that only studies may use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from batch.datasets.dataset import Dataset
from batch.datasets.loaded_files import LoadedFiles, require_patients
from batch.datasets.population import Population
from emsrisk_core.domain.features.demographic_groups import (
    MIN_PATIENTS_PER_GROUP,
    POOLED_GROUP,
    UNKNOWN_GROUP,
    GroupLabels,
    label_category_codes,
)
from emsrisk_core.domain.primitives import MAX_TIMESTAMP, IntArray
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from schemas.clinical_codes import Codebook

_ID_SAMPLE_SIZE = 50


@dataclass(frozen=True)
class StudyPopulation(Population):
    files: LoadedFiles

    @classmethod
    def from_files(cls, files: LoadedFiles, codebook: Codebook) -> Self:
        if not files.dataset.all_patients:
            require_patients(files)
        return cls(files.dataset, codebook, files)

    @cached_property
    def race_labels(self) -> GroupLabels:
        """Each patient's race, for audits: the latest hospital value, falling back to EMS."""
        histories = self.histories
        latest_rows = np.full(len(histories), -1)
        rows_with_race = np.flatnonzero(histories.visits["race"])
        np.maximum.at(latest_rows, histories.patient_indexes[rows_with_race], rows_with_race)
        visit_codes = np.append(histories.visits["race"], np.uint16(0))[latest_rows]
        labels = label_category_codes(visit_codes, latest_rows, "race", self.dataset.load_records)
        if histories.charts is not None:
            entries = histories.charts.select_kinds(ChartEntryKind.RACE)
            patients = np.arange(len(histories))
            as_of = np.full(len(patients), MAX_TIMESTAMP)
            codes = entries.get_latest_values(entries.code_indexes, patients, as_of)
            has_code = ~np.isnan(codes)
            labels[has_code] = np.array(entries.code_table, object)[codes[has_code].astype(int)]
        group_names, group_indexes, counts = np.unique(
            [label.capitalize() for label in labels], return_inverse=True, return_counts=True
        )
        is_retained = (counts >= MIN_PATIENTS_PER_GROUP) | (
            group_names == UNKNOWN_GROUP.capitalize()
        )
        pooled_groups: GroupLabels = np.where(is_retained, group_names, POOLED_GROUP).astype(object)
        return pooled_groups[group_indexes]

    @cached_property
    def is_simulated(self) -> bool:
        """Whether the simulator generated the files."""
        if (charts := self.histories.charts) is None or not self.has_hospital_data:
            return has_simulated_patients(self.dataset)
        acute_charts = charts.select_kinds(ChartEntryKind.EMERGENCY, ChartEntryKind.INPATIENT)
        encounters = acute_charts.entries["encounter"]
        incidents = self.files.incidents
        return _has_simulated_ids(
            len(encounters),
            lambda rows: [incidents.get_encounter(i)[0] for i in encounters[rows].tolist()],
        )


def has_simulated_patients(dataset: Dataset) -> bool:
    return _has_simulated_ids(
        len(dataset.histories.visits),
        lambda rows: [record.patient_id for record in dataset.load_records(rows)],
    )


def _has_simulated_ids(
    row_count: int, load_ids: Callable[[IntArray], Sequence[str | None]]
) -> bool:
    """Return whether more than half of the sampled ids start with "SIM".

    One match is insufficient, because a real id may start with a surname such as Simmons.
    """
    rows = np.linspace(0, row_count - 1, min(row_count, _ID_SAMPLE_SIZE)).astype(np.int64)
    ids = [identifier or "" for identifier in load_ids(rows)]
    return sum(identifier.startswith("SIM") for identifier in ids) > len(ids) / 2
