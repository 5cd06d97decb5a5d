"""Users' decisions are written to the journal first, and applied from there to Redis."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

from emsrisk_core.domain.records.erasure_filter import ALL_UNIDENTIFIED_RECORDS
from emsrisk_core.domain.records.identity import extract_identity
from emsrisk_core.domain.records.record import EMPTY_IDENTITY, Incident
from emsrisk_core.domain.referrals.policy import build_erasure_withdrawal
from emsrisk_core.services.indexing import IncidentIndexer
from emsrisk_core.services.referrals import ReferralService
from emsrisk_core.storage.database import Database, Transaction
from emsrisk_core.storage.redis.incidents import encode_incident_key
from emsrisk_core.storage.sql.journal import JournalEntry
from schemas.decisions import (
    CaseChange,
    Decision,
    ImportRetraction,
    PatientErasure,
    PatientMerge,
    TeamSettingsChange,
)

_CASE_CHANGE_BATCH_SIZE = 500


def record_decisions(db: Database, actor: str, *decisions: Decision) -> None:
    db.journal.append_decisions(actor, decisions)
    apply_pending_decisions(db)


def apply_pending_decisions(db: Database) -> None:
    """Apply the journal entries after Redis's cursor. Any process may call this at any time."""
    journal_id = db.journal.get_id()
    while entries := db.journal.list_entries_after(
        cursor := db.metadata.get_journal_cursor(journal_id)
    ):
        batch = _select_next_batch(entries)
        if isinstance(retraction := batch[0].decision, ImportRetraction):
            _remove_imported_records(db, retraction.number)
        db.run_transaction(partial(_apply_batch, journal_id, cursor, batch))


def reindex_incidents(
    db: Database, keys: Sequence[bytes], modify_incident: Callable[[Incident], None] | None = None
) -> None:
    """Update histories and referrals from the stored incidents. This raises no referral."""

    def reindex_in_transaction(transaction: Transaction) -> None:
        state = transaction.metadata.load_state()
        indexer = IncidentIndexer(transaction, state.encoder)
        for incident in indexer.load_incidents(keys).values():
            if modify_incident:
                modify_incident(incident)
        ReferralService(transaction, state).process_update(indexer.update_indexes(), is_live=False)

    if keys:
        db.run_transaction(reindex_in_transaction)


def _select_next_batch(entries: Sequence[JournalEntry]) -> Sequence[JournalEntry]:
    """Return consecutive case changes, or a single entry of any other kind."""
    candidates = entries[:_CASE_CHANGE_BATCH_SIZE]
    return (
        list(takewhile(lambda entry: isinstance(entry.decision, CaseChange), candidates))
        or entries[:1]
    )


def _apply_batch(
    journal_id: str, expected_cursor: int, batch: Sequence[JournalEntry], transaction: Transaction
) -> None:
    if transaction.metadata.get_journal_cursor(journal_id) != expected_cursor:
        return  # another process has applied the batch
    transaction.metadata.save_journal_cursor(journal_id, batch[-1].number)
    state = transaction.metadata.load_state()
    indexer = IncidentIndexer(transaction, state.encoder)
    referral_service = ReferralService(transaction, state)
    match batch[0].decision:
        case PatientMerge(patient=patient, into=target):
            indexer.alias_resolver.set_merge_target(patient, target)
            referral_service.process_update(indexer.update_indexes(), is_live=True)
        case PatientErasure() as erasure:
            _apply_erasure(transaction, indexer, erasure, state.now)
            referral_service.process_update(indexer.update_indexes(), is_live=False)
        case TeamSettingsChange(settings=overrides):
            transaction.metadata.save_team_overrides(overrides)
        case CaseChange():
            cases_by_patient = {
                indexer.alias_resolver.resolve_pseudonym(decision.patient): decision.case
                for *_, decision in batch
                if isinstance(decision, CaseChange)
            }
            transaction.cases.write_cases(cases_by_patient)
            referral_service.rescore_patients(list(cases_by_patient))


def _apply_erasure(
    transaction: Transaction, indexer: IncidentIndexer, erasure: PatientErasure, now: int
) -> None:
    """Add tombstones and load the patient's incidents, so that reindexing removes the records."""
    pseudonyms = erasure.pseudonyms
    transaction.tombstones.add_tombstones(pseudonyms, erasure.spared)
    # Deleted before reindexing, which could move them to another patient with the same name.
    for patient, referral in transaction.referrals.read_referrals(pseudonyms).items():
        if referral.open:
            transaction.alerts.publish_alert(build_erasure_withdrawal(patient, referral, now))
    transaction.cases.delete_cases(pseudonyms)
    transaction.referrals.delete_referrals(pseudonyms)
    # After a restore, an incident may lack the later record that identified the patient.
    for incident in indexer.load_incidents(map(encode_incident_key, erasure.incidents)).values():
        if all(extract_identity(record) == EMPTY_IDENTITY for record in incident.records):
            erased_ids = {*incident.erased_record_ids, ALL_UNIDENTIFIED_RECORDS}
            incident.erased_record_ids = sorted(erased_ids)
    indexer.load_patient_incidents(pseudonyms)


def _remove_imported_records(db: Database, import_number: int) -> None:
    def remove_records(incident: Incident) -> None:
        incident.records = [record for record in incident.records if record.origin != import_number]

    for incidents_by_key in db.incidents.scan_batches():
        keys = [
            key
            for key, incident in incidents_by_key.items()
            if any(record.origin == import_number for record in incident.records)
        ]
        reindex_incidents(db, keys, remove_records)
