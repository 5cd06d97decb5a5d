"""Import of historical incidents, without raising referrals."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched

from batch.datasets.incident_store import IncidentStore
from emsrisk_core.domain.records.record import Record
from emsrisk_core.services.indexing import IncidentIndexer
from emsrisk_core.storage.database import Database, Transaction

_INCIDENT_BATCH_SIZE = 4_000


def backfill_incidents(db: Database, incidents: IncidentStore) -> Iterator[int]:
    """Yield the incident count of each committed batch. Idempotent, so it can be interrupted."""
    for batch in batched(incidents.iter_incidents(), _INCIDENT_BATCH_SIZE, strict=False):
        keyed_records = [
            (db.keyring.derive_incident_key(incident_id), record)
            for incident_id, incident_records in batch
            for record in incident_records
        ]
        db.run_transaction(partial(_index_records, keyed_records))
        yield len(batch)


def _index_records(keyed_records: Sequence[tuple[bytes, Record]], transaction: Transaction) -> None:
    state = transaction.metadata.load_state()
    indexer = IncidentIndexer(transaction, state.encoder)
    indexer.add_records(keyed_records)
    update = indexer.update_indexes()
    if timestamps := [record.timestamp for _, record in keyed_records if not record.clinical]:
        transaction.metadata.advance_clock(max(timestamps), live_since=None)
    if online_state := state.online_state:
        transaction.pending_labels.add_calls(
            (patient, timestamp)
            for patient, timestamp in update.list_new_calls()
            if timestamp > online_state.cursor
        )
