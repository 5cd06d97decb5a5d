"""PatientCard, the view model of a patient, loaded and scored in batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import islice

import numpy as np

from emsrisk_core.domain.models.scoring import RiskAssessment, RiskScorer
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, IntArray
from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.identity import format_full_name
from emsrisk_core.domain.records.incidents import merge_latest_values
from emsrisk_core.domain.records.record import Record
from emsrisk_core.domain.records.visit import UNKNOWN_AGE, VisitArray
from emsrisk_core.domain.referrals.policy import assess_with_cases, convert_nan_to_none
from emsrisk_core.services.patients import MAX_DETAIL_RECORDS, load_records
from emsrisk_core.storage.database import Database, Transaction
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.alerts import Alert, Lane
from schemas.cases import Case, CaseStatus

MONTHS_PER_YEAR = 12
# A list item shows few identity fields, so it reads fewer records than the patient page.
_MAX_RECORDS_PER_LIST_ITEM = 8


@dataclass(frozen=True)
class PatientCard:
    patient: str
    latest_record: Record  # the latest non-null value of each field
    case: Case
    referral: Alert | None  # the open referral
    history: Histories
    as_of: int
    scorer: RiskScorer
    assessment: RiskAssessment
    row_index: int  # this patient's row in `assessment`

    @property
    def visits(self) -> VisitArray:
        return self.history.visits

    @property
    def name(self) -> str:
        return format_display_name(self.latest_record)

    @property
    def age(self) -> int | None:
        age = int(self.assessment.aggregates.age[self.row_index])
        return None if age == UNKNOWN_AGE else age

    @property
    def formatted_birth_date(self) -> str | None:
        if not self.latest_record.birth_date:
            return None
        birth_date = date.fromisoformat(self.latest_record.birth_date)
        return f"{birth_date:%b} {birth_date.day}, {birth_date.year}"

    @property
    def lane(self) -> Lane:
        return self.assessment.get_lane(self.row_index)

    @property
    def is_eligible(self) -> bool:
        return bool(self.assessment.is_eligible[self.row_index])

    @property
    def is_dead(self) -> bool:
        return (
            bool(self.assessment.aggregates.is_dead[self.row_index])
            or self.case.status is CaseStatus.DIED
        )

    @property
    def score(self) -> float:
        return float(self.assessment.score[self.row_index])

    @property
    def risk(self) -> float | None:
        return convert_nan_to_none(self.assessment.risk[self.row_index])

    @cached_property
    def call_timestamps(self) -> IntArray:
        return self.visits["at"].astype(np.int64)

    @property
    def last_call_at(self) -> int:
        """The timestamp of the latest call, or 0 if the patient has only hospital records."""
        return int(self.call_timestamps.max(initial=0))

    @cached_property
    def reasons(self) -> list[str]:
        return self.scorer.explain_score(self.assessment, self.row_index)

    @property
    def monthly_call_counts(self) -> list[int]:
        """Call counts in 12 equal intervals of the last 365 days, oldest first."""
        interval_edges = np.linspace(
            self.as_of - 365 * SECONDS_PER_DAY, self.as_of, MONTHS_PER_YEAR + 1
        )
        call_counts: list[int] = np.diff(
            np.searchsorted(self.call_timestamps, interval_edges, "right")
        ).tolist()
        return call_counts

    def count_recent_calls(self, window_days: int) -> int:
        cutoff = self.as_of - window_days * SECONDS_PER_DAY
        return int(np.count_nonzero(self.call_timestamps > cutoff))


def format_display_name(record: Record) -> str:
    name = format_full_name(record)
    return name or (f"Patient {record.patient_id}" if record.patient_id else "No name on file")


def load_patient_cards(
    db: Database,
    pseudonyms: Sequence[str],
    state: SystemState | None = None,
    *,
    extended_lookback: bool = False,
) -> list[PatientCard]:
    """Return cards in the order of `pseudonyms`, omitting opted-out and unknown patients.

    Scores are as of `state.as_of`. `extended_lookback` searches more records for contact details.
    """
    record_limit = MAX_DETAIL_RECORDS if extended_lookback else _MAX_RECORDS_PER_LIST_ITEM
    return db.run_transaction(
        lambda transaction: _read_patient_cards(db, transaction, state, pseudonyms, record_limit)
    )


def _read_patient_cards(
    db: Database,
    transaction: Transaction,
    state: SystemState | None,
    pseudonyms: Sequence[str],
    record_limit: int,
) -> list[PatientCard]:
    stored_cases_by_patient = transaction.cases.read_cases(pseudonyms)
    requested_histories = transaction.histories.read_histories(pseudonyms)
    visible_cases_by_patient = {
        patient: case
        for row, patient in enumerate(pseudonyms)
        if requested_histories.get_latest_incident_keys(row, 1)
        and (case := stored_cases_by_patient.get(patient, Case())).status
        is not CaseStatus.OPTED_OUT
    }
    if not visible_cases_by_patient:
        return []
    state = state or db.metadata.load_state()
    patients = list(visible_cases_by_patient)
    histories = transaction.histories.read_histories(patients)
    scorer = state.build_scorer()
    as_of = histories.compute_as_of_timestamps(state.as_of)
    cases_by_row = dict(enumerate(visible_cases_by_patient.values()))
    assessment = assess_with_cases(scorer, histories, np.arange(len(patients)), as_of, cases_by_row)
    latest_records = _read_latest_records(
        transaction, state.encoder, patients, histories, record_limit
    )
    open_referrals_by_patient = {
        patient: referral.alert
        for patient, referral in transaction.referrals.read_referrals(patients).items()
        if referral.open
    }
    return [
        PatientCard(
            patient=patient,
            latest_record=latest_records[row],
            case=visible_cases_by_patient[patient],
            referral=open_referrals_by_patient.get(patient),
            history=histories.select_patient(row),
            as_of=int(as_of[row]),
            scorer=scorer,
            assessment=assessment,
            row_index=row,
        )
        for row, patient in enumerate(patients)
    ]


def _read_latest_records(
    transaction: Transaction,
    encoder: VisitEncoder,
    patients: Sequence[str],
    histories: Histories,
    record_limit: int,
) -> list[Record]:
    keys_by_row = [
        [(patient, key) for key in histories.get_latest_incident_keys(row, record_limit)]
        for row, patient in enumerate(patients)
    ]
    records = iter(
        load_records(transaction, encoder, [key for keys in keys_by_row for key in keys])
    )
    return [merge_latest_values(list(islice(records, len(keys)))) for keys in keys_by_row]
