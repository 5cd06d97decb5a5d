"""Data directory locking, readiness polling and startup errors of the local servers."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from emsrisk.runtime.servers.child_process import ChildProcess
from schemas.errors import UserError

_POLL_INTERVAL_SECONDS = 0.05
_MAX_ERROR_LOG_LINES = 15


@dataclass(frozen=True)
class LocalServer:
    address: str = field(repr=False)  # May contain a password.
    process: ChildProcess


@contextmanager
def lock_data_directory(directory: Path, server_name: str) -> Iterator[None]:
    """Create `directory` with mode 0700 and lock it. Concurrent servers would corrupt its files."""
    lock = FileLock(directory / "owner.lock", blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o700)
        lock.acquire()
    except Timeout:
        raise UserError(
            f"{server_name} is already running in {directory}. Stop that server first."
        ) from None
    except OSError as error:
        raise UserError(
            f"{server_name} cannot access {directory}: {error}. "
            "Set EMSRISK_HOME to a writable directory."
        ) from error
    try:
        yield
    finally:
        lock.release()


def wait_until_ready(is_ready: Callable[[], bool], process: ChildProcess, server_name: str) -> None:
    """Poll `is_ready`, and raise UserError if `process` exits.

    There is no timeout, because the time to load or repair data files is unbounded.
    """
    while not is_ready():
        if process.get_exit_code() is not None:
            raise _build_process_error(process, f"{server_name} did not start")
        time.sleep(_POLL_INTERVAL_SECONDS)


def run_to_completion(process: ChildProcess, error_message: str) -> None:
    """Run `process`, and raise UserError with `error_message` if its exit code is not 0."""
    with process:
        while process.get_exit_code() is None:
            time.sleep(_POLL_INTERVAL_SECONDS)
    if process.get_exit_code() != 0:
        raise _build_process_error(process, error_message)


def _build_process_error(process: ChildProcess, error_message: str) -> UserError:
    """Append the last lines of the process's log, excluding Java stack frames."""
    assert process.log_path
    log_text = process.log_path.read_text(errors="replace")
    log_lines = [line for line in log_text.splitlines() if not line.startswith("\tat ")]
    heading = f"{error_message}. Last lines of {process.log_path}:"
    return UserError("\n".join([heading, *log_lines[-_MAX_ERROR_LOG_LINES:]]))
