"""Executes the catalogue's erasure and retention rules on Redis keys and SQLite tables."""

import time
from collections.abc import Callable, Iterator, Set
from functools import partial
from itertools import batched

from redis import ResponseError

from emsrisk_core.storage.catalogue import SQL_TABLES, Cleanup, RedisKey, StoredEntry
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.client import RedisClient
from emsrisk_core.storage.redis.session import Session

type EntryPredicate = Callable[[StoredEntry], bool]

_SCAN_BATCH_SIZE = 2_000
_DELETE_COMMAND_BY_TYPE = {"zset": "ZREM", "set": "SREM", "stream": "XDEL"}


def delete_patient_entries(db: Database, pseudonyms: Set[str]) -> None:
    """Delete every entry and row that the catalogue attributes to one of `pseudonyms`."""

    def is_erased(key: RedisKey, entry: StoredEntry) -> bool:
        return callable(key.erasure) and not pseudonyms.isdisjoint(key.erasure(entry))

    for key in RedisKey:
        if not isinstance(key.erasure, Cleanup):
            _delete_entries(db, key, partial(is_erased, key))
    with db.sqlite.write_transaction() as connection:
        for table in SQL_TABLES:
            if not isinstance(table.erasure, Cleanup):
                query = f"DELETE FROM {table.name} WHERE {table.erasure} = ?"
                connection.executemany(query, [(pseudonym,) for pseudonym in pseudonyms])


def delete_expired_entries(db: Database, cutoff: int) -> None:
    """Delete every entry and row whose timestamp, per the catalogue, is before `cutoff`."""

    def is_expired(key: RedisKey, entry: StoredEntry) -> bool:
        timestamp = key.retention(entry) if callable(key.retention) else None
        return timestamp is not None and timestamp < cutoff

    for key in RedisKey:
        if not isinstance(key.retention, Cleanup):
            _delete_entries(db, key, partial(is_expired, key))
    with db.sqlite.write_transaction() as connection:
        for table in SQL_TABLES:
            if not isinstance(table.retention, Cleanup):
                query = f"DELETE FROM {table.name} WHERE {table.retention} < ?"
                connection.execute(query, [cutoff])


def rewrite_append_only_file(db: Database) -> bool:
    """Remove deleted values from Redis's append-only file. Return False if the rewrite failed."""
    if _wait_for_rewrite(db.redis)["aof_enabled"]:
        try:
            db.redis.bgrewriteaof()
        except ResponseError:
            return False
    return bool(_wait_for_rewrite(db.redis)["aof_last_bgrewrite_status"] == "ok")


def _delete_entries(db: Database, key: RedisKey, should_delete: EntryPredicate) -> None:
    names = (entry.name for entry in _scan_entries(db.redis, key) if should_delete(entry))
    for batch in batched(names, _SCAN_BATCH_SIZE, strict=False):
        if key.redis_type == "hash":
            db.session.run_transaction(partial(_delete_fields, key, batch, should_delete))
        else:
            db.session.write_command(_DELETE_COMMAND_BY_TYPE[key.redis_type], key, items=batch)


def _delete_fields(
    key: RedisKey, fields: tuple[bytes, ...], should_delete: EntryPredicate, session: Session
) -> None:
    # A worker may have replaced a value since the scan, so evaluate the predicate again.
    entries = map(StoredEntry, fields, session.read_fields(key, fields), strict=True)
    session.delete_fields(
        key, [entry.name for entry in entries if entry.value and should_delete(entry)]
    )


def _scan_entries(client: RedisClient, key: RedisKey) -> Iterator[StoredEntry]:
    match key.redis_type:
        case "hash":
            yield from map(StoredEntry._make, client.hscan_iter(key, count=_SCAN_BATCH_SIZE))
        case "zset":
            for member, score in client.zscan_iter(key, count=_SCAN_BATCH_SIZE):
                yield StoredEntry(member, b"%f" % score)
        case "set":
            for member in client.sscan_iter(key, count=_SCAN_BATCH_SIZE):
                yield StoredEntry(member, b"")
        case "stream":
            start = b"-"
            while entries := client.xrange(key, start, count=_SCAN_BATCH_SIZE):
                yield from (StoredEntry(entry_id, *fields.values()) for entry_id, fields in entries)
                start = b"(" + entries[-1][0]
        case _:
            raise TypeError(f"Entries of {key} cannot be purged: its type is {key.redis_type}.")


def _wait_for_rewrite(client: RedisClient) -> dict[str, object]:
    """Return Redis's persistence status once no rewrite is running or scheduled."""
    while True:
        status = client.info("persistence")
        if not (status["aof_rewrite_in_progress"] or status["aof_rewrite_scheduled"]):
            return status
        time.sleep(0.05)
