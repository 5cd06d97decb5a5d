"""Submission of the files in a watched directory as live events.

The directory is polled, because network file systems do not emit change notifications.
"""

import os
import re
import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import structlog
from filelock import FileLock, Timeout
from kafka.errors import KafkaError
from redis import RedisError

from batch.datasets.file_source import FileSource
from batch.datasets.loaded_files import LoadedFiles
from batch.datasets.reader import DatasetReader
from batch.datasets.reconciliation import reconcile_rows
from emsrisk.runtime.event_submission import read_input_events, submit_in_batches
from emsrisk.runtime.row_serialization import redact_column_names, serialize_row
from emsrisk_core.formats.tables.readers import FORMAT_BY_SUFFIX
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import DataLostError
from emsrisk_core.storage.redis.dead_letters import (
    TRUNCATED_ROW_CAUSE,
    DeadLetter,
    decode_file_name,
)
from schemas.errors import UserError
from stream.submitter import EventSubmitter

MAX_FILE_BYTES = 256 * 1024 * 1024
_READ_RETRY_DELAY_SECONDS = 60
_INFRASTRUCTURE_ERRORS = (RedisError, DataLostError, KafkaError, OSError)

_TEMPORARY_FILE_PATTERN = re.compile(
    r"^[.~]|~$|\.(tmp|temp|part|partial|filepart|crdownload|lock|lck|swp)$"
    r"|^(thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)
_LINE_TERMINATORS = (b"\n", b"\r", b"\n\0", b"\r\0")
# The final bytes of a complete file. For gzip and other formats, the reader detects truncation.
_TERMINATORS_BY_FORMAT = {
    "delimited": _LINE_TERMINATORS,
    "json_records": (*_LINE_TERMINATORS, b"}", b"]"),
}
_TRUNCATED_UTF8_PATTERN = re.compile(
    rb"([\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{,2})\Z"
)
_UNTERMINATED_ROW_MESSAGE = (
    "the last row has no line terminator and may be truncated. It is submitted once the file is "
    "complete. If the row is complete, resubmit it from an export or set watch_trust_last_row"
)

log = structlog.get_logger()


class FileVersion(NamedTuple):
    mtime_ns: int
    ctime_ns: int
    size_bytes: int

    @classmethod
    def from_path(cls, path: Path) -> FileVersion:
        stat_result = path.stat()
        return cls(stat_result.st_mtime_ns, stat_result.st_ctime_ns, stat_result.st_size)


class DirectoryWatcher:
    def __init__(self, db: Database, directory: Path) -> None:
        self._db = db
        self._directory = directory.resolve()
        self._submitter = EventSubmitter(db)
        directory_token = db.keyring.derive_token(os.fsencode(self._directory))
        self._temporary_directory = db.settings.home / f"watch-{directory_token}"
        # Monotonic times. A file version that has been processed has the value infinity.
        self._next_read_time_by_file: dict[tuple[FileVersion, Path], float] = {}
        self._generation = b""

    def run_polling_loop(self) -> None:
        """Poll until interrupted. Raise UserError if another watcher has locked the directory."""
        lock = FileLock(self._temporary_directory.with_suffix(".lock"), blocking=False)
        with suppress(Timeout), lock:
            last_error_type = None
            while True:
                try:
                    self.poll_directory(time.monotonic())
                    last_error_type = None
                except _INFRASTRUCTURE_ERRORS as error:
                    if last_error_type is not type(error):
                        last_error_type = type(error)
                        log.warning(
                            "waiting for the directory, Redis or Kafka", cause=type(error).__name__
                        )
                time.sleep(min(1, self._db.settings.watch_settle_seconds / 2))
        raise UserError(f"{self._directory} is locked by another watcher. Stop that watcher first.")

    def poll_directory(self, now: float) -> None:
        """Submit the files that are unchanged for `watch_settle_seconds`, oldest first.

        The interval is measured with `now`, because a file server's clock may be skewed.
        """
        if (generation := self._db.metadata.get_generation()) != self._generation:
            self._generation = generation
            self._next_read_time_by_file = {}
        first_read_time = now + self._db.settings.watch_settle_seconds
        self._next_read_time_by_file = {
            file_key: self._next_read_time_by_file.get(file_key, first_read_time)
            for file_key in sorted(self._list_files())
        }
        for (version, path), read_time in self._next_read_time_by_file.items():
            if read_time <= now:
                is_processed = self._process_file(path, version)
                self._next_read_time_by_file[version, path] = (
                    float("inf") if is_processed else now + _READ_RETRY_DELAY_SECONDS
                )

    def _list_files(self) -> Iterator[tuple[FileVersion, Path]]:
        for path in self._directory.iterdir():
            with suppress(OSError):  # The file may be moved or deleted after it is listed.
                if (
                    not _TEMPORARY_FILE_PATTERN.search(path.name)
                    and path.is_file()
                    and path.stat().st_size
                ):
                    yield FileVersion.from_path(path), path

    def _process_file(self, path: Path, version: FileVersion) -> bool:
        """Submit or reject the file at `path`. Return False if the read must be retried."""
        if version.size_bytes > MAX_FILE_BYTES:
            self._reject_file(
                path, f"The file exceeds {MAX_FILE_BYTES:,} bytes. Use `emsrisk send`."
            )
            return True
        try:
            content = path.read_bytes()
            if FileVersion.from_path(path) != version:
                return False
        except FileNotFoundError:
            return False
        except OSError as error:
            self._reject_file(
                path, f"Cannot read the file: {error.strerror}. The read is retried every minute."
            )
            return False
        watched_files = self._db.watched_files
        try:
            if not watched_files.is_submitted(content):
                withheld_row = self._submit_file(path, content)
                watched_files.record_submission(path, content, withheld_row)
            watched_files.clear_refusal(path)
        except _INFRASTRUCTURE_ERRORS:
            raise
        except UserError as error:
            self._reject_file(
                path, f"{redact_column_names(error)} Run `emsrisk check` on the file for details."
            )
        except Exception as error:  # A parser defect on one file must not stop the watcher.
            self._reject_file(
                path, f"Parsing raised {type(error).__name__}. Run `emsrisk check` on the file."
            )
        return True

    def _submit_file(self, path: Path, content: bytes) -> DeadLetter | None:
        """Submit the rows of `content`. Return the last row if it is withheld (unterminated)."""
        settings = self._db.settings
        state = self._db.metadata.load_state()
        suffix = path.suffix.lower()
        terminators = _TERMINATORS_BY_FORMAT.get(FORMAT_BY_SUFFIX.get(suffix, "delimited"), ())
        may_be_truncated = terminators and suffix != ".gz" and not settings.watch_trust_last_row
        if may_be_truncated:
            # An incomplete UTF-8 sequence would cause the file's encoding to be misdetected.
            content = content[:-3] + _TRUNCATED_UTF8_PATTERN.sub(b"", content[-3:])
        with self._create_temporary_copy(decode_file_name(path), content) as copy_path:
            reader = FileSource([copy_path]).open_reader(settings, state.timezone)
            # Parse every row first, so that an invalid file raises before any event is submitted.
            report = reconcile_rows(LoadedFiles(reader, state.encoder, state.settings))
            withheld_row = None
            if may_be_truncated:
                withheld_row = _find_unterminated_row(
                    reader, content.endswith(terminators), self._db.clock()
                )
            input_events = read_input_events(reader)
            if withheld_row:
                input_events = (
                    event
                    for event in input_events
                    if f"{event.source}:{event.sequence_number}" != withheld_row.position
                )
            submit_in_batches(self._submitter, input_events)
        log.info(
            "submitted a file",
            row_count=report.total_row_count,
            rejected_count=report.rejected,
            withheld_count=int(bool(withheld_row)),
        )
        for fault in report.faults:
            log.warning(fault)
        return withheld_row

    @contextmanager
    def _create_temporary_copy(self, file_name: str, content: bytes) -> Iterator[Path]:
        """Yield a private copy, because the original may change between parsing passes."""
        # Remove any stale copy from a watcher process that was killed.
        shutil.rmtree(self._temporary_directory, ignore_errors=True)
        self._temporary_directory.mkdir(mode=0o700)
        try:
            copy_path = self._temporary_directory / file_name
            copy_path.write_bytes(content)
            yield copy_path
        finally:
            shutil.rmtree(self._temporary_directory)

    def _reject_file(self, path: Path, reason: str) -> None:
        dead_letter_id = self._db.watched_files.record_refusal(path, reason)
        # The file name is not logged, because it may contain a patient's name.
        log.warning("rejected a file; see `emsrisk rejected`", id=dead_letter_id)


def _find_unterminated_row(
    reader: DatasetReader, has_terminator: bool, timestamp: float
) -> DeadLetter | None:
    """Return the last row as a dead letter if a mapped cell in it may be truncated.

    A timeout cannot replace this check: the id PT04 may be complete or a prefix of PT0440832.
    """
    if not reader.feeds:  # A hospital file is not parsed row by row.
        if not has_terminator:
            raise UserError("The file may be truncated. If it is complete, add a line terminator.")
        return None
    [feed] = reader.feeds
    for line_number, _, cells in deque(feed, maxlen=1):
        ends_inside_quotes = cells and cells[-1].endswith(("\n", "\r"))
        is_terminated = has_terminator and not ends_inside_quotes
        ends_in_ignored_column = (
            len(cells) == len(feed.header) and feed.header[-1] in feed.ignored_columns
        )
        if not (is_terminated or ends_in_ignored_column):
            return DeadLetter(
                rejected_at=timestamp,
                cause=TRUNCATED_ROW_CAUSE,
                reason=_UNTERMINATED_ROW_MESSAGE,
                position=f"{feed.path.name}:{line_number}",
                payload=serialize_row(feed.header, cells),
            )
    return None
