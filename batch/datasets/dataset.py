"""All patients' histories at one timestamp, loaded from files or from the database."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.primitives import IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.record import Record
from emsrisk_core.domain.referrals.cases import get_censoring_timestamp
from schemas.cases import Case

# Returns the merged record of each (patient, incident number).
type RecordLookup = Callable[[Sequence[tuple[str, int]]], Sequence[Record]]


@dataclass(frozen=True)
class Dataset:
    """The input of training, backtests, ranking, reports and studies.

    The `all_` fields list the callers, then the hospital-only patients. `patients`, `histories`
    and `censored_at` contain only the callers, with the same indexes.
    """

    all_patients: list[str]  # identity keys for files, pseudonyms for the database
    all_histories: Histories
    all_censored_at: IntArray  # see `get_censoring_timestamps`; MAX_TIMESTAMP if uncensored
    caller_count: int
    context: ScoringContext
    as_of: int
    record_lookup: RecordLookup

    @cached_property
    def patients(self) -> list[str]:
        if self.caller_count == len(self.all_patients):
            return self.all_patients
        return self.all_patients[: self.caller_count]

    @cached_property
    def histories(self) -> Histories:
        if self.caller_count == len(self.all_patients):
            return self.all_histories
        return self.all_histories.select_first_patients(self.caller_count)

    @property
    def censored_at(self) -> IntArray:
        return self.all_censored_at[: self.caller_count]

    @property
    def visit_count(self) -> int:
        return len(self.all_histories.visits)

    def load_records(self, rows: IntArray) -> Sequence[Record]:
        """Return the merged record of each visit in `rows`, which index `histories.visits`."""
        patients = [self.patients[index] for index in self.histories.patient_indexes[rows].tolist()]
        incidents = self.histories.visits["incident"][rows].tolist()
        return self.record_lookup(list(zip(patients, incidents, strict=True)))

    def apply_censoring(self, cases_by_patient: Mapping[int, Case]) -> Self:
        """Return a copy with the censoring timestamps of `cases_by_patient` (keyed by index)."""
        censored_at = self.all_censored_at.copy()
        for patient, case in cases_by_patient.items():
            censored_at[patient] = get_censoring_timestamp(case)
        return replace(self, all_censored_at=censored_at)

    def select_callers(self, indexes: IntArray) -> Self:
        """Return a dataset of only the callers at `indexes`, in that order."""
        return replace(
            self,
            all_patients=list(map(self.patients.__getitem__, indexes.tolist())),
            all_histories=self.histories.select_patients(indexes),
            all_censored_at=self.censored_at[indexes],
            caller_count=len(indexes),
        )

    def truncate_callers(self, as_of: int) -> Self:
        """Return a dataset of only the callers, up to `as_of`. Their indexes are unchanged."""
        return replace(
            self,
            all_patients=self.patients,
            all_histories=self.histories.truncate_to_timestamp(as_of),
            all_censored_at=self.censored_at,
            as_of=as_of,
        )
