"""Logging configuration: throttled JSON lines on standard error, without patient data."""

import logging
import sys
import threading
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import structlog
from structlog.typing import EventDict

THROTTLE_INTERVAL_SECONDS = 60


class LogThrottle:
    """A structlog processor that emits identical warnings or errors once per throttle interval.

    The next emitted entry reports the number of suppressed entries as `repeats`.
    """

    def __init__(self) -> None:
        self._emit_time_by_key: dict[str, float] = {}
        self._suppressed_counts: Counter[str] = Counter()
        self._lock = threading.RLock()

    def __call__(self, _: Any, level: str, entry: EventDict) -> EventDict:
        if level in ("debug", "info"):
            return entry
        entry_key = repr(entry)
        now = time.monotonic()
        with self._lock:
            recent_times_by_key = {
                key: emit_time
                for key, emit_time in self._emit_time_by_key.items()
                if now - emit_time < THROTTLE_INTERVAL_SECONDS
            }
            if entry_key in recent_times_by_key:
                self._suppressed_counts[entry_key] += 1
                raise structlog.DropEvent
            self._emit_time_by_key = recent_times_by_key | {entry_key: now}
            suppressed_count = self._suppressed_counts.pop(entry_key, 0)
        return {**entry, "repeats": suppressed_count} if suppressed_count else entry


class _LibraryLogHandler(logging.Handler):
    """Forwards the logger name, location and exception type of a library's log record.

    The message and its arguments are omitted, because they may contain patient data or secrets.
    """

    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, Any] = {
            "logger": record.name,
            "location": f"{record.filename}:{record.lineno}",
        }
        logged_exception = record.exc_info[1] if record.exc_info else None
        for value in (logged_exception, record.msg, *(record.args or ())):
            if isinstance(value, BaseException):
                fields["cause"] = type(value).__name__
                break
        if logged_exception is not None:
            fields["exc_info"] = record.exc_info
        # structlog accepts only the standard levels, which are multiples of 10.
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        structlog.get_logger().log(level, "library log record", **fields)


_LIBRARY_LOG_HANDLER = _LibraryLogHandler(logging.WARNING)


def configure_logging() -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.ExceptionRenderer(
                lambda exc_info: _format_redacted_traceback(exc_info[1])
            ),
            LogThrottle(),
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        # WriteLogger makes one write call per line, so concurrent output is not interleaved.
        logger_factory=lambda: structlog.WriteLogger(sys.stderr),
    )
    logging.getLogger().addHandler(_LIBRARY_LOG_HANDLER)
    warnings.showwarning = _log_python_warning
    sys.excepthook = lambda _, error, __: _log_uncaught_exception(error)
    threading.excepthook = lambda arguments: _log_uncaught_exception(arguments.exc_value)
    sys.unraisablehook = lambda arguments: _log_uncaught_exception(arguments.exc_value)


def _format_redacted_traceback(error: BaseException | None) -> str:
    """Format each chained exception's frames and type. Messages may contain patient data."""
    exception_chain: list[BaseException] = []
    while error is not None and error not in exception_chain:
        exception_chain.append(error)
        error = error.__cause__ or error.__context__
    return "\n".join(
        "Traceback (most recent call last):\n"
        + "".join(traceback.format_tb(exception.__traceback__))
        + f"{type(exception).__module__}.{type(exception).__qualname__}"
        for exception in reversed(exception_chain)
    )


def _log_python_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: str | None = None,
) -> None:
    """Replace `warnings.showwarning`. `message` is omitted, because it may contain patient data."""
    location = f"{Path(filename).name}:{lineno}"
    structlog.get_logger().warning(
        "Python warning", logger="py.warnings", location=location, cause=category.__name__
    )


def _log_uncaught_exception(error: BaseException | None) -> None:
    if not isinstance(error, KeyboardInterrupt | SystemExit):
        structlog.get_logger().error("uncaught exception", exc_info=error)
