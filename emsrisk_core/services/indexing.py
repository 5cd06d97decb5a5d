"""Stores records by incident, and maintains each patient's history and chart as indexes on them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from emsrisk_core.domain.hospital.charts import build_entries_by_patient
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, IntArray
from emsrisk_core.domain.records.chart_entry import PATIENT_EVENT_KINDS
from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.erasure_filter import ErasureFilter
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.incidents import (
    add_revision,
    build_visits,
    classify_added_records,
    get_unidentified_call_day,
    merge_revisions,
)
from emsrisk_core.domain.records.record import IdentityLink, Incident, MergedRecord, Record
from emsrisk_core.domain.records.visit import VISIT_DTYPE, VisitArray
from emsrisk_core.domain.referrals.cases import merge_cases
from emsrisk_core.storage.database import Transaction
from emsrisk_core.storage.redis.histories import EntriesByEncounter
from emsrisk_core.storage.redis.incidents import encode_incident_key, unpack_incident
from emsrisk_core.storage.redis.scores import PatientCall
from schemas.alerts import Referral
from schemas.cases import Case, CaseStatus
from schemas.events import HospitalProcessingResult, ProcessingResult

type MergedRecordsByIncident = Mapping[bytes, Sequence[MergedRecord]]


@dataclass(frozen=True)
class IndexUpdate:
    """The effect of reindexing a set of incidents."""

    patients: list[str]  # whose histories were rewritten
    histories: Histories  # complete, after the update
    updated_rows: IntArray  # the incidents' visits in `histories`
    new_rows: IntArray  # the subset of `updated_rows` that did not exist before
    visit_deltas_by_day: Counter[int]
    corrected_patients: set[str]  # from whom a visit was removed
    # For each patient whose chart changed, the latest arrival or discharge time, or 0.
    chart_timestamps: dict[str, int]
    results: list[ProcessingResult]  # one per added dispatch record
    hospital_results: list[HospitalProcessingResult]  # one per encounter that had a record added

    def list_new_calls(self) -> list[PatientCall]:
        return self._list_calls(self.new_rows)

    def get_latest_timestamps(self) -> dict[str, int]:
        """Return, by patient, the time of the latest updated call or encounter."""
        call_timestamps = dict(self._list_calls(self.updated_rows))
        return call_timestamps | {
            patient: max(timestamp, call_timestamps.get(patient, 0))
            for patient, timestamp in self.chart_timestamps.items()
            if timestamp
        }

    def _list_calls(self, rows: IntArray) -> list[PatientCall]:
        patients = [self.patients[i] for i in self.histories.patient_indexes[rows].tolist()]
        return list(zip(patients, self.histories.timestamps[rows].tolist(), strict=True))


class IncidentIndexer:
    """Load or add incidents, then call `update_indexes` once."""

    def __init__(self, transaction: Transaction, encoder: VisitEncoder) -> None:
        self._transaction, self._encoder = transaction, encoder
        self.alias_resolver = transaction.aliases.create_resolver()
        self._incidents_by_key: dict[bytes, Incident] = {}
        self._packed_originals: dict[bytes, bytes] = {}
        self._added_records_by_key: dict[bytes, list[Record]] = {}

    def add_records(self, records: Sequence[tuple[bytes, Record]]) -> None:
        incidents_by_key = self.load_incidents(key for key, _ in records)
        for key, record in records:
            incidents_by_key[key].records = add_revision(incidents_by_key[key].records, record)
            self._added_records_by_key.setdefault(key, []).append(record)

    def load_incidents(self, keys: Iterable[bytes]) -> Mapping[bytes, Incident]:
        """Return all incidents loaded so far. The caller may modify their records."""
        new_keys = [key for key in dict.fromkeys(keys) if key not in self._incidents_by_key]
        packed_values = self._transaction.incidents.read_packed(new_keys)
        self._packed_originals.update(zip(new_keys, packed_values, strict=True))
        self._incidents_by_key.update(
            zip(new_keys, map(unpack_incident, packed_values), strict=True)
        )
        return self._incidents_by_key

    def load_patient_incidents(self, patients: Sequence[str]) -> None:
        visits = self._transaction.histories.read_calls(patients).visits
        encounters = self._transaction.charts.list_encounters(patients)
        self.load_incidents(map(encode_incident_key, visits["incident"].tolist() + encounters))

    def update_indexes(self) -> IndexUpdate:
        """Write the loaded incidents, and make aliases, histories and charts consistent with them.

        This also removes erased patients' records, and moves cases and referrals when an identity
        resolves to another patient.
        """
        self._remove_erased_records()
        merged_by_key = {
            key: merge_revisions(value.records) for key, value in self._incidents_by_key.items()
        }
        self._update_links(merged_by_key)
        for key in self._incidents_by_key.keys() - merged_by_key.keys():
            merged_by_key[key] = merge_revisions(self._incidents_by_key[key].records)
        self.alias_resolver.prefetch_identities(merged_by_key.values())

        index_by_patient: dict[str, int] = {}
        packed_visits, patient_indexes, corrected_patients = [], [], set()
        results: list[ProcessingResult] = []
        encounters_by_key = {}
        resolve_identity, encoder = self.alias_resolver.resolve_identity, self._encoder
        for key, incident in self._incidents_by_key.items():
            if incident.chart_patients or (incident.records and incident.records[0].clinical):
                encounters_by_key[key] = merged_by_key[key]
                continue
            visits_by_patient = build_visits(merged_by_key[key], resolve_identity, encoder)
            for patient, record in visits_by_patient.items():
                packed_visits.append(encoder.encode_visit(int.from_bytes(key, "little"), record))
                patient_indexes.append(index_by_patient.setdefault(patient, len(index_by_patient)))
            for patient in incident.patients:
                if patient not in visits_by_patient:
                    corrected_patients.add(patient)
                    index_by_patient.setdefault(patient, len(index_by_patient))
            added_records = self._added_records_by_key.get(key, ())
            new_visit_count = len(visits_by_patient) - len(incident.patients)
            results += classify_added_records(
                added_records, len(visits_by_patient), new_visit_count, encoder
            )
            incident.patients = sorted(visits_by_patient)
            self._update_unidentified_count(incident, merged_by_key[key])

        chart_timestamps, hospital_results = self._update_charts(encounters_by_key)
        self._transaction.incidents.write_incidents(self._incidents_by_key, self._packed_originals)
        self._transaction.aliases.write_aliases(self.alias_resolver.modified_aliases)
        self._transaction.change_log.append_patients(index_by_patient.keys() | chart_timestamps)
        patients = list(index_by_patient)
        return IndexUpdate(
            patients,
            *self._update_histories(
                patients,
                np.frombuffer(b"".join(packed_visits), VISIT_DTYPE),
                np.array(patient_indexes, np.int64),
            ),
            corrected_patients,
            chart_timestamps,
            results,
            hospital_results,
        )

    def _remove_erased_records(self) -> None:
        if tombstones := self._transaction.tombstones.read_tombstones():
            erasure_filter = ErasureFilter(tombstones, self.alias_resolver.derive_pseudonym)
            for incident in self._incidents_by_key.values():
                if erasure_filter.contains_erased_patient(incident):
                    erasure_filter.remove_erased_records(incident)

    def _update_links(self, merged_by_key: MergedRecordsByIncident) -> None:
        """Update the links between names and ids, and load the incidents that this may move."""
        added_links: list[IdentityLink] = []
        removed_links: list[IdentityLink] = []
        for key, incident in self._incidents_by_key.items():
            links = self.alias_resolver.extract_links(merged_by_key[key])
            if links != incident.links:
                added_links += links
                removed_links += incident.links
                incident.links = links
        link_deltas = Counter(added_links)
        link_deltas.subtract(removed_links)
        self.alias_resolver.update_link_counts(link_deltas)
        if moves := self.alias_resolver.get_moves():
            self.load_patient_incidents([source for source, _ in moves.values()])
            self._move_patient_state(moves)

    def _move_patient_state(self, moves: Mapping[str, tuple[str, str]]) -> None:
        """Copy cases, referrals and alert times to the patients that pseudonyms now resolve to."""
        transaction = self._transaction
        targets_by_source = dict(move for pseudonym, move in moves.items() if pseudonym == move[0])
        splits = [move for pseudonym, move in moves.items() if pseudonym != move[0]]
        callers = set(transaction.histories.filter_with_calls(list(targets_by_source)))
        former_patients = [
            source
            for source in targets_by_source
            if source in callers or transaction.charts.list_encounters([source])
        ]
        alert_timestamps = transaction.alerts.read_outcome_timestamps(former_patients)
        for source, timestamps in zip(former_patients, alert_timestamps, strict=True):
            self.alias_resolver.add_former_patient(source, targets_by_source[source])
            if timestamps:
                transaction.alerts.merge_outcome_timestamps(targets_by_source[source], timestamps)
        # Also prefetches the cases of the splits.
        cases_by_patient = transaction.cases.read_cases([source for source, _ in moves.values()])
        referrals_by_patient = transaction.referrals.read_referrals(list(targets_by_source))
        for source, target in targets_by_source.items():
            if source in cases_by_patient:
                _merge_case_into(transaction, cases_by_patient[source], target)
            if source in referrals_by_patient and referrals_by_patient[source].open:
                _move_referral(transaction, referrals_by_patient[source], source, target)
        # After a split it is unknown which of the two patients opted out, so it applies to both.
        for source, target in splits:
            if (case := transaction.cases.get_case(source)).status is CaseStatus.OPTED_OUT:
                _merge_case_into(transaction, case, target)

    def _update_unidentified_count(
        self, incident: Incident, merged_records: Sequence[MergedRecord]
    ) -> None:
        old_day = incident.unidentified_day
        day = (
            None if incident.patients else get_unidentified_call_day(merged_records, self._encoder)
        )
        if day != old_day:
            for counted_day, delta in (old_day, -1), (day, 1):
                if counted_day is not None:
                    self._transaction.feed_health.adjust_unidentified_count(counted_day, delta)
            incident.unidentified_day = day

    def _update_charts(
        self, encounters_by_key: MergedRecordsByIncident
    ) -> tuple[dict[str, int], list[HospitalProcessingResult]]:
        """Return `IndexUpdate.chart_timestamps` and `IndexUpdate.hospital_results`."""
        additions_by_patient: defaultdict[str, EntriesByEncounter] = defaultdict(dict)
        timestamps_by_patient: dict[str, int] = {}
        results = []
        for key, merged_records in encounters_by_key.items():
            incident = self._incidents_by_key[key]
            result, entries_by_patient = build_entries_by_patient(
                incident.records, merged_records, self.alias_resolver.resolve_identity
            )
            if key in self._added_records_by_key:
                results.append(result)
            for patient in incident.chart_patients:
                timestamps_by_patient.setdefault(patient, 0)
            for patient, entries in entries_by_patient.items():
                additions_by_patient[patient][int.from_bytes(key, "little")] = entries
                event_times = [time for time, _, kind, *_ in entries if kind in PATIENT_EVENT_KINDS]
                timestamps_by_patient[patient] = max(
                    [timestamps_by_patient.get(patient, 0), *event_times]
                )
            incident.chart_patients = list(entries_by_patient)
        if encounters_by_key:
            self._transaction.charts.replace_encounters(
                {int.from_bytes(key, "little") for key in encounters_by_key},
                {patient: additions_by_patient[patient] for patient in timestamps_by_patient},
            )
        return timestamps_by_patient, results

    def _update_histories(
        self, patients: list[str], visits: VisitArray, patient_indexes: IntArray
    ) -> tuple[Histories, IntArray, IntArray, Counter[int]]:
        """Replace the loaded incidents' visits with `visits`. Return fields of `IndexUpdate`."""
        incident_numbers = np.frombuffer(b"".join(self._incidents_by_key), VISIT_DTYPE["incident"])
        old_histories = self._transaction.histories.read_calls(patients)
        is_stale = np.isin(old_histories.visits["incident"], incident_numbers)
        new_histories = Histories.from_visits(
            np.frombuffer(
                old_histories.visits[~is_stale].tobytes() + visits.tobytes(), VISIT_DTYPE
            ),
            np.concatenate((old_histories.patient_indexes[~is_stale], patient_indexes)),
            len(patients),
        )
        deltas_by_day = Counter((visits["at"] // SECONDS_PER_DAY).tolist())
        deltas_by_day.subtract((old_histories.timestamps[is_stale] // SECONDS_PER_DAY).tolist())
        self._transaction.histories.write_histories(patients, new_histories, deltas_by_day)

        rows = np.flatnonzero(np.isin(new_histories.visits["incident"], incident_numbers))
        indexes, timestamps = new_histories.patient_indexes[rows], new_histories.timestamps[rows]
        end_indexes = old_histories.find_end_indexes(indexes, timestamps)
        is_new = end_indexes == old_histories.find_end_indexes(indexes, timestamps - 1)
        return new_histories, rows, rows[is_new], deltas_by_day


def _merge_case_into(transaction: Transaction, case: Case, target: str) -> None:
    transaction.cases.write_cases({target: merge_cases(case, transaction.cases.get_case(target))})


def _move_referral(transaction: Transaction, referral: Referral, source: str, target: str) -> None:
    """Prevents a second referral of the same patient under the `target` pseudonym."""
    referral_repository = transaction.referrals
    target_referral = referral_repository.find_referral(target)
    if not (target_referral and target_referral.open):
        number = target_referral.number + 1 if target_referral else 1
        referral_repository.write_referral(target, referral.model_copy(update={"number": number}))
        referral_repository.write_referral(source, referral.model_copy(update={"open": False}))
