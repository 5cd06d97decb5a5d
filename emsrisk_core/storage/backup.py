"""The backup file: Redis's data, journal.db and the issued scores, encrypted.

The file is a sequence of MessagePack values: a plaintext header, then encrypted frames. The last
frame is empty, so that truncation is detected. The file never contains the key.
"""

import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgpack
from cryptography.exceptions import InvalidTag

from emsrisk_core.files import open_atomic_file
from emsrisk_core.storage.catalogue import SCORES_SNAPSHOT_PATH
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.format_version import FORMAT_VERSION, validate_format_version
from emsrisk_core.storage.redis.metadata import MetadataField
from emsrisk_core.storage.redis_dump import DumpChunk, dump_redis, load_redis_dump
from emsrisk_core.storage.sql.dump import dump_sqlite, load_sqlite_dump
from schemas.errors import UserError

_FILE_SIGNATURE = "emsrisk backup"


def write_backup(db: Database, path: Path) -> None:
    """Write a backup to `path` atomically. Events may be processed concurrently."""
    db.metadata.require_data()
    created_at = db.clock()
    header = {
        "is": _FILE_SIGNATURE,
        "format": FORMAT_VERSION,
        "key": db.keyring.fingerprint,
        "at": created_at,
    }
    with open_atomic_file(path) as file:
        file.write(msgpack.packb(header))
        for frame in _generate_frames(db):
            compressed_frame = zlib.compress(msgpack.packb(frame), 1)
            file.write(msgpack.packb(db.keyring.encrypt_bytes(compressed_frame)))
    db.metadata.save_backup_time(created_at)


def _generate_frames(db: Database) -> Iterator[tuple[Any, ...]]:
    for chunk in dump_redis(db):
        yield "redis", *chunk
    # Dumped after Redis, so that the journal contains every decision that Redis has applied.
    yield "journal", dump_sqlite(db.sqlite)
    if (scores_path := db.settings.home / SCORES_SNAPSHOT_PATH).exists():
        yield "file", SCORES_SNAPSHOT_PATH, scores_path.read_bytes()
    yield ()


def read_backup_header(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            header = next(msgpack.Unpacker(file, max_buffer_size=4_096, read_size=1_024), None)
        except ValueError, msgpack.UnpackException:
            header = None
    if not (isinstance(header, dict) and header.get("is") == _FILE_SIGNATURE):
        raise UserError(f"{path} is not a backup created by `emsrisk backup`.")
    validate_format_version(header["format"])
    return header


class BackupFile:
    """A backup that is validated in full on opening, so that a corrupt file replaces nothing."""

    def __init__(self, db: Database, path: Path) -> None:
        self._db, self._path = db, path
        header = read_backup_header(path)
        if header["key"] != db.keyring.fingerprint:
            raise UserError(
                f"{path} was encrypted with another key. Copy that key to {db.settings.key_path}."
            )
        self.created_at: float = header["at"]
        self._non_redis_frames = [frame for frame in self._read_frames() if frame[0] != "redis"]

    def restore_data(self) -> dict[bytes, bytes]:
        """Replace the stored data. Return the metadata to pass to `Database.mark_initialized`."""
        chunks = (DumpChunk(*frame[1:]) for frame in self._read_frames() if frame[0] == "redis")
        metadata = load_redis_dump(self._db, chunks)
        for kind, *content in self._non_redis_frames:
            if kind == "journal":
                load_sqlite_dump(self._db.sqlite, self._db.journal, *content)
            elif not (path := self._db.settings.home / content[0]).exists():
                path.parent.mkdir(mode=0o700, exist_ok=True)
                path.write_bytes(content[1])
        return metadata | {MetadataField.LAST_BACKUP.encode(): str(self.created_at).encode()}

    def _read_frames(self) -> Iterator[list[Any]]:
        with self._path.open("rb") as file:
            try:
                for ciphertext in islice(msgpack.Unpacker(file, max_buffer_size=0), 1, None):
                    compressed_frame = self._db.keyring.decrypt_bytes(ciphertext)
                    if not (frame := msgpack.unpackb(zlib.decompress(compressed_frame))):
                        return
                    yield frame
            except InvalidTag, TypeError, ValueError, msgpack.UnpackException:
                pass
        raise UserError(
            f"{self._path} is corrupt or truncated. No data was modified. Specify another backup."
        )
