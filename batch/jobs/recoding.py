"""Reindexing of all stored incidents after a change to the coding settings."""

from collections.abc import Sequence
from functools import partial

from emsrisk_core.services.indexing import IncidentIndexer
from emsrisk_core.storage.database import Database, Transaction


def recode_incidents(db: Database) -> None:
    """Apply changed coding settings to stored incidents.

    Live events use the new settings immediately. The next run completes an interrupted one.
    """
    if db.metadata.save_coding(db.settings.coding):
        for batch in db.incidents.scan_batches():
            db.run_transaction(partial(_reindex_incident_batch, list(batch)))
        db.metadata.finish_recoding()


def _reindex_incident_batch(keys: Sequence[bytes], transaction: Transaction) -> None:
    indexer = IncidentIndexer(transaction, transaction.metadata.load_state().encoder)
    indexer.load_incidents(keys)
    indexer.update_indexes()
