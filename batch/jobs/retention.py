"""Erasure and retention in Redis, its append-only file, the snapshots and the search index."""

import polars as pl
from filelock import FileLock

from batch.datasets.dataset import Dataset
from batch.datasets.snapshot import archive_scores, delete_snapshot_rows, write_visits_file
from emsrisk_core.services.privacy import purge_erased_patients
from emsrisk_core.services.retention import (
    RetentionResult,
    delete_expired_data,
    get_retention_cutoff,
)
from emsrisk_core.services.search import update_search_index
from emsrisk_core.storage.catalogue import SCORES_SNAPSHOT_PATH
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.purge import rewrite_append_only_file
from schemas.errors import UserError


def complete_pending_erasures(db: Database) -> None:
    """Purge erased patients if any erasure is pending. Safe to interrupt."""
    with _create_retention_lock(db):
        if erased_patients := db.tombstones.read_unpurged():
            purge_erased_patients(db, erased_patients)
            _purge_files(db, pl.col("patient").is_in(list(erased_patients)))
            _rewrite_append_only_file(db)
            db.tombstones.save_purged_count(len(erased_patients))


def enforce_retention(db: Database) -> RetentionResult:
    with _create_retention_lock(db):
        cutoff = get_retention_cutoff(db.metadata.load_state())
        result = delete_expired_data(db, cutoff)
        _purge_files(db, pl.col("at") < max(cutoff, 0))
        if result.deleted_incident_count:
            _rewrite_append_only_file(db)
    return result


def save_snapshot(db: Database, snapshot: Dataset) -> None:
    """Write `snapshot` to Parquet, excluding patients who were erased since it was loaded."""
    with _create_retention_lock(db):
        write_visits_file(snapshot, db.settings.home, db.tombstones.read_tombstones())


def _purge_files(db: Database, predicate: pl.Expr) -> None:
    archive_scores(db, (db.settings.home / SCORES_SNAPSHOT_PATH).parent)
    delete_snapshot_rows(db.settings.home, predicate)
    update_search_index(db)


def _rewrite_append_only_file(db: Database) -> None:
    if not rewrite_append_only_file(db):
        raise UserError(
            "The records were deleted from Redis, but rewriting its append-only file failed, so "
            "the file still contains them, encrypted. Check the free disk space on the Redis "
            "host, and that BGREWRITEAOF is permitted."
        )


def _create_retention_lock(db: Database) -> FileLock:
    # "forgetting.lock" is the file name that the released version locks.
    return FileLock(db.settings.home / "forgetting.lock")
