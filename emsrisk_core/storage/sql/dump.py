"""Serialization of journal.db for backups."""

import sqlite3
from contextlib import closing

from emsrisk_core.storage.sql.connection import SqliteDatabase
from emsrisk_core.storage.sql.journal import Journal

_VERSION_QUERY = "SELECT id, (SELECT total(seq) FROM sqlite_sequence) FROM journal_id"


def dump_sqlite(sqlite: SqliteDatabase) -> bytes:
    """Return a copy of the database without login sessions and one-time links."""
    with closing(sqlite3.connect(":memory:")) as memory_database:
        sqlite.connection.backup(memory_database)
        memory_database.executescript("DELETE FROM sessions; DELETE FROM links;")
        return memory_database.serialize()


def load_sqlite_dump(sqlite: SqliteDatabase, journal: Journal, dump: bytes) -> None:
    """Replace the database with `dump`, unless it is a later version of the same journal.

    The entries of a different journal are appended to the loaded one.
    """
    with closing(sqlite3.connect(":memory:")) as source:
        source.deserialize(dump)
        dumped_id, dumped_sequence = source.execute(_VERSION_QUERY).fetchone()
        current_id, current_sequence = sqlite.connection.execute(_VERSION_QUERY).fetchone()
        if current_id == dumped_id and current_sequence >= dumped_sequence:
            return
        retained_entries = journal.list_entries_after(0) if current_id != dumped_id else []
        source.backup(sqlite.connection)
    sqlite.create_schema()
    for entry in retained_entries:
        journal.append_decisions(entry.actor, [entry.decision])
