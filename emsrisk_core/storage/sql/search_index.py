"""search.db: an inverted index of keyed tokens, which can always be rebuilt from Redis."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from emsrisk_core.storage.sql.connection import BUSY_TIMEOUT_SECONDS, create_private_file

TOKEN_BYTES = 6

_SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
PRAGMA cache_size = -64000;
CREATE TABLE IF NOT EXISTS terms (
    token BLOB, patient BLOB, weight INTEGER, PRIMARY KEY (token, patient)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS indexed (patient BLOB PRIMARY KEY, tokens BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS place (entry BLOB); -- the cursor in the change log
"""


class SearchDocument(NamedTuple):
    patient: bytes
    weight: int  # results are sorted by it, descending
    tokens: set[bytes]


class SearchIndex:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get_cursor(self) -> bytes | None:
        row = self._connection.execute("SELECT entry FROM place").fetchone()
        return row[0] if row else None

    def clear_documents(self, cursor: bytes) -> None:
        with self._connection as connection:
            for table in ("terms", "indexed", "place"):
                connection.execute(f"DELETE FROM {table}")
            connection.execute("INSERT INTO place VALUES (?)", [cursor])

    def replace_documents(self, documents: Iterable[SearchDocument], cursor: bytes) -> None:
        """Commit `documents` and `cursor` together. A document without tokens is removed."""
        stale_terms, new_terms, rows = [], [], []
        for patient, weight, tokens in documents:
            stale_terms += [(token, patient) for token in self._read_tokens(patient)]
            new_terms += [(token, patient, weight) for token in tokens]
            rows.append((patient, b"".join(tokens)))
        with self._connection as connection:
            connection.executemany("DELETE FROM terms WHERE token = ? AND patient = ?", stale_terms)
            connection.executemany("INSERT INTO terms VALUES (?, ?, ?)", sorted(new_terms))
            connection.executemany(
                "DELETE FROM indexed WHERE patient = ?", [row[:1] for row in rows]
            )
            connection.executemany(
                "INSERT INTO indexed VALUES (?, ?)", [row for row in rows if row[1]]
            )
            connection.execute("UPDATE place SET entry = ?", [cursor])

    def find_patients(self, tokens: set[bytes], limit: int) -> list[str]:
        """Return the patients that have all `tokens`, starting the join from the rarest token."""
        if not tokens:
            return []
        subquery = "AND EXISTS (SELECT 1 FROM terms WHERE token = ? AND patient = rarest.patient) "
        rows = self._connection.execute(
            f"SELECT patient FROM terms AS rarest WHERE token = ? {subquery * (len(tokens) - 1)}"
            "ORDER BY weight DESC LIMIT ?",
            [*sorted(tokens, key=self._count_patients), limit],
        )
        return [patient.hex() for (patient,) in rows]

    def _count_patients(self, token: bytes) -> int:
        query = "SELECT count(*) FROM terms WHERE token = ?"
        return int(self._connection.execute(query, [token]).fetchone()[0])

    def _read_tokens(self, patient: bytes) -> list[bytes]:
        query = "SELECT tokens FROM indexed WHERE patient = ?"
        (packed,) = self._connection.execute(query, [patient]).fetchone() or (b"",)
        return [packed[i : i + TOKEN_BYTES] for i in range(0, len(packed), TOKEN_BYTES)]


@contextmanager
def open_search_index(home: Path) -> Iterator[SearchIndex]:
    """A corrupt file is deleted before the error is raised, so that the next call rebuilds it."""
    path = home / "search.db"
    create_private_file(path)
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
            connection.executescript(_SCHEMA)
            yield SearchIndex(connection)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            path.unlink(missing_ok=True)
        raise
