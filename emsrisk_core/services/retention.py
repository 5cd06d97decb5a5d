"""Deletes data that is older than the retention period. Tombstones and opt-outs never expire."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from emsrisk_core.domain.primitives import MAX_TIMESTAMP, SECONDS_PER_DAY
from emsrisk_core.domain.records.record import LIVE_ORIGIN, Incident, Record
from emsrisk_core.services.casework import list_case_history
from emsrisk_core.services.decisions import apply_pending_decisions, reindex_incidents
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.purge import delete_expired_entries
from emsrisk_core.storage.redis.metadata import SystemState
from emsrisk_core.storage.sql.journal import JournalEntry
from schemas.cases import OPEN_STATUSES, Case, CaseStatus

# Delays deletion of expired imported records, so that an operator can raise `retention_years`.
IMPORT_GRACE_DAYS = 30
_DAYS_PER_YEAR = 365.25


class RetentionResult(NamedTuple):
    deleted_incident_count: int
    deferred_incident_count: int  # expired, but imported within `IMPORT_GRACE_DAYS`


def get_retention_cutoff(state: SystemState) -> int:
    return int(state.now - state.settings.retention_years * _DAYS_PER_YEAR * SECONDS_PER_DAY)


def delete_expired_data(db: Database, cutoff: int) -> RetentionResult:
    """Apply the catalogue's retention rules to data from before `cutoff`."""
    result = _delete_expired_incidents(db, cutoff)
    _delete_expired_cases(db, cutoff)
    delete_expired_entries(db, cutoff)
    return result


def _delete_expired_incidents(db: Database, cutoff: int) -> RetentionResult:
    grace_start = db.clock() - IMPORT_GRACE_DAYS * SECONDS_PER_DAY

    def is_expired(incident: Incident) -> bool:
        return bool(incident.records) and _get_end_timestamp(incident.records) < cutoff

    def is_deferred(incident: Incident) -> bool:
        # An import's number is its start timestamp.
        return any(
            record.origin != LIVE_ORIGIN and record.origin > grace_start
            for record in incident.records
        )

    def clear_records(incident: Incident) -> None:
        # A record may have been added since the scan.
        if is_expired(incident) and not is_deferred(incident):
            incident.records = []

    deleted_count = deferred_count = 0
    for incidents_by_key in db.incidents.scan_batches():
        expired_keys = [key for key, incident in incidents_by_key.items() if is_expired(incident)]
        deleted_keys = [key for key in expired_keys if not is_deferred(incidents_by_key[key])]
        reindex_incidents(db, deleted_keys, clear_records)
        deleted_count += len(deleted_keys)
        deferred_count += len(expired_keys) - len(deleted_keys)
    return RetentionResult(deleted_count, deferred_count)


def _get_end_timestamp(records: Sequence[Record]) -> int:
    """A coverage period without an end date never expires."""
    clinical_data = [record.clinical for record in records if record.clinical]
    if clinical_data and clinical_data[0].kind == "coverage":
        return (
            max(clinical.ended_at or clinical.died_at or 0 for clinical in clinical_data)
            or MAX_TIMESTAMP
        )
    return max(record.timestamp for record in records)


def _delete_expired_cases(db: Database, cutoff: int) -> None:
    """Delete each closed case, with its notes, that has had no change since `cutoff`."""
    with db.sqlite.write_transaction():
        apply_pending_decisions(db)
        cases_by_patient = db.cases.load_all()
        for patient, entries in _find_inactive_case_histories(db, cutoff, cases_by_patient).items():
            case = cases_by_patient.get(patient, Case())
            if case.status in OPEN_STATUSES or max(case.since, case.hold_until) >= cutoff:
                continue
            # A death must block referrals for as long as the patient has records.
            if case.status is CaseStatus.OPTED_OUT or (
                case.status is CaseStatus.DIED and db.histories.filter_with_records([patient])
            ):
                db.journal.delete_entries(
                    [entry for entry in entries if entry.decision.kind == "note"]
                )
            else:
                db.cases.delete_cases(
                    [patient, *filter(None, (entry.decision.patient for entry in entries))]
                )
                db.journal.delete_entries(entries)


def _find_inactive_case_histories(
    db: Database, cutoff: int, patients_with_cases: Iterable[str]
) -> dict[str, list[JournalEntry]]:
    """Return, by patient, case changes and notes that all precede `cutoff`."""
    # A restored Redis may contain a case whose journal entries have already been deleted.
    pseudonyms = [*patients_with_cases, *db.journal.list_patients_recorded_before(cutoff)]
    entries_by_patient = {
        patient: [
            journal_entry
            for journal_entry in list_case_history(db, patient)
            if journal_entry.decision.kind in ("case", "note")
        ]
        for patient in set(db.aliases.resolve_pseudonyms(pseudonyms))
    }
    return {
        patient: entries
        for patient, entries in entries_by_patient.items()
        if all(entry.recorded_at < cutoff for entry in entries)
    }
