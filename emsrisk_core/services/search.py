"""Patient search by id or name, and maintenance of the search index from the change log."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from filelock import FileLock, Timeout

from emsrisk_core.domain.records.identity import build_id_key
from emsrisk_core.domain.records.search_terms import build_search_terms, parse_search_query
from emsrisk_core.services.patients import (
    MAX_DETAIL_RECORDS,
    load_records,
    resolve_known_patients,
)
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.sql.search_index import (
    TOKEN_BYTES,
    SearchDocument,
    SearchIndex,
    open_search_index,
)

_INDEX_BATCH_SIZE = 20_000
# A backlog below this patient count is indexed before a query, so that results are current.
_MAX_INLINE_BACKLOG = 300
_INLINE_LOCK_TIMEOUT_SECONDS = 0.05
# A recent commit above this patient count indicates an import or a replay.
_MAX_LIVE_BATCH_PATIENTS = 1_000
_BULK_LOAD_WINDOW_SECONDS = 2


def search_patients(db: Database, query: str, limit: int) -> list[str]:
    """Return an id match first, then name matches by descending call count.

    Name prefixes are matched only if no full name matches.
    """
    with open_search_index(db.settings.home) as index:
        with suppress(Timeout), create_index_lock(db).acquire(_INLINE_LOCK_TIMEOUT_SECONDS):
            _index_small_backlog(db, index)
        results = (
            index.find_patients({_derive_token(db, term) for term in terms}, limit)
            for terms in parse_search_query(query, db.settings.files.day_first)
        )
        name_matches = next(filter(None, results), [])
    id_matches = [db.keyring.derive_pseudonym(key)] if (key := build_id_key(query)) else []
    # The index may not reflect the latest merge or erasure yet.
    return resolve_known_patients(db, [*id_matches, query.strip(), *name_matches])[:limit]


def update_search_index(db: Database) -> int:
    """Index all pending changes, and return the patient count.

    The index is rebuilt if its file was lost or Redis was restored.
    """
    with create_index_lock(db), open_search_index(db.settings.home) as index:
        db.metadata.require_data()
        cursor = _get_valid_cursor(db, index) or _reset_index(db, index)
        # Deduplicate over the whole backlog: an import lists a frequent caller in every entry.
        patients, end_cursor = db.change_log.read_changes(cursor, sys.maxsize)
        for start in range(0, len(patients), _INDEX_BATCH_SIZE):
            end = start + _INDEX_BATCH_SIZE
            batch_cursor = end_cursor if end >= len(patients) else cursor
            _index_patients(db, index, patients[start:end], batch_cursor)
    return len(patients)


def update_search_index_if_idle(db: Database) -> int:
    """Skip the update during an import or a replay, which it would slow down."""
    patient_count = db.change_log.count_latest_patients(_BULK_LOAD_WINDOW_SECONDS)
    return 0 if patient_count > _MAX_LIVE_BATCH_PATIENTS else update_search_index(db)


def create_index_lock(db: Database) -> FileLock:
    return FileLock(db.settings.home / "search.lock")


def _index_small_backlog(db: Database, index: SearchIndex) -> None:
    db.metadata.require_data()
    if not (cursor := _get_valid_cursor(db, index)):
        if db.histories.count_patients() + db.charts.count_patients() >= _MAX_INLINE_BACKLOG:
            return
        cursor = _reset_index(db, index)
    patients, end_cursor = db.change_log.read_changes(cursor, _MAX_INLINE_BACKLOG)
    if 0 < len(patients) < _MAX_INLINE_BACKLOG:
        _index_patients(db, index, patients, end_cursor)


def _get_valid_cursor(db: Database, index: SearchIndex) -> bytes | None:
    """The log retains the entry at the cursor. If it is absent, the index and Redis diverged."""
    cursor = index.get_cursor()
    return cursor if cursor and db.change_log.has_entry(cursor) else None


def _reset_index(db: Database, index: SearchIndex) -> bytes:
    cursor = db.change_log.append_all_patients()
    index.clear_documents(cursor)
    db.change_log.trim_entries(cursor)
    return cursor


def _index_patients(
    db: Database, index: SearchIndex, patients: Sequence[str], cursor: bytes
) -> None:
    index.replace_documents(_build_documents(db, patients), cursor)
    db.change_log.trim_entries(cursor)


def _build_documents(db: Database, patients: Sequence[str]) -> Iterator[SearchDocument]:
    """A document has the tokens of every name in the patient's latest records."""
    histories = db.histories.read_histories(patients)
    references_by_patient = [
        [(patient, key) for key in histories.get_latest_incident_keys(index, MAX_DETAIL_RECORDS)]
        for index, patient in enumerate(patients)
    ]
    references = [*patient_references for patient_references in references_by_patient]
    records = iter(load_records(db, db.metadata.load_state().encoder, references))
    derive_token = cache(partial(_derive_token, db))
    for index, patient in enumerate(patients):
        patient_records = islice(records, len(references_by_patient[index]))
        terms = {*build_search_terms(record) for record in patient_records}
        timestamps = histories.get_visits(index)["at"]
        weight = len(timestamps) << 32 | int(timestamps.max(initial=0))
        yield SearchDocument(bytes.fromhex(patient), weight, set(map(derive_token, terms)))


def _derive_token(db: Database, term: str) -> bytes:
    return bytes.fromhex(db.keyring.derive_token(f"search:{term}".encode()))[:TOKEN_BYTES]
