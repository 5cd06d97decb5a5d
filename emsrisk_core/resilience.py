"""Error policy of long-running processes: retry on an outage, exit on any other error.

The process supervisor restarts a process that exits.
"""

import os
from collections.abc import Callable
from threading import Thread

import structlog
from tenacity import RetryCallState, retry, retry_if_exception_type, wait_fixed

from emsrisk_core.storage.errors import OUTAGE_ERRORS

_RETRY_INTERVAL_SECONDS = 0.5


def abort_process() -> None:
    """Log the current exception and exit with status 1, without running cleanup handlers."""
    structlog.get_logger().exception("stopping after an unexpected error")
    os._exit(1)


def start_daemon_thread(target: Callable[[], None]) -> None:
    """Run `target` in a daemon thread, and abort the process if it raises."""

    def run_target() -> None:
        try:
            target()
        except Exception:
            abort_process()

    Thread(target=run_target, daemon=True).start()


def retry_indefinitely[**P, T](
    error_types: tuple[type[Exception], ...],
    log_message: str,
    interval_seconds: float = _RETRY_INTERVAL_SECONDS,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Return a decorator that retries a function or coroutine function on `error_types`.

    Each failure logs `log_message` and the exception type. The exception message is omitted,
    because it may contain patient data or credentials.
    """

    def log_failure(retry_state: RetryCallState) -> None:
        error = retry_state.outcome and retry_state.outcome.exception()
        structlog.get_logger().warning(log_message, cause=type(error).__name__)

    return retry(
        retry=retry_if_exception_type(error_types),
        wait=wait_fixed(interval_seconds),
        before_sleep=log_failure,
    )


@retry_indefinitely(OUTAGE_ERRORS, "waiting for Redis")
async def retry_on_outage[T](operation: Callable[[], T]) -> T:
    """Call `operation` until it does not raise one of OUTAGE_ERRORS, and return its result."""
    return operation()
