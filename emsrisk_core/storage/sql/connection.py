"""The connection to journal.db, and the base class of its repositories."""

import sqlite3
import threading
from collections.abc import Iterator, Sized
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from emsrisk_core.storage.crypto import Keyring
from emsrisk_core.storage.redis.session import Clock

BUSY_TIMEOUT_SECONDS = 60


class _ThreadConnection(sqlite3.Connection):
    """Closes itself when its thread exits or its database is garbage-collected."""

    def __del__(self) -> None:
        self.close()


class SqliteDatabase(threading.local):
    """Holds one connection per thread. A write is on disk when its transaction ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        create_private_file(path)
        self.connection: sqlite3.Connection = sqlite3.connect(
            path,
            timeout=BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,  # the garbage collector may close it from any thread
            factory=_ThreadConnection,
        )
        self.connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON;")

    def create_schema(self) -> None:
        self.connection.executescript(files().joinpath("schema.sql").read_text())

    @contextmanager
    def write_transaction(self) -> Iterator[sqlite3.Connection]:
        """Exclude all other writers, in any process, until the commit. Nested calls join it."""
        if self.connection.in_transaction:
            yield self.connection
            return
        with self.connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection


class SqlRepository:
    def __init__(self, sqlite: SqliteDatabase, keyring: Keyring, clock: Clock) -> None:
        self._sqlite, self._keyring, self._clock = sqlite, keyring, clock


def create_private_file(path: Path) -> None:
    # An existing file is not opened: closing any descriptor releases the process's POSIX locks.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def format_placeholders(values: Sized) -> str:
    return ", ".join("?" * len(values))
