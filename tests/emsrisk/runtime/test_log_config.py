"""Redaction and throttling of log entries."""

import json
import subprocess
import sys

import pytest
import structlog

from emsrisk.runtime import log_config
from emsrisk.runtime.log_config import LogThrottle

PATIENT_NAME = "Ann Zebedee"
LOGGING_SCRIPT = """\
import logging, sys, threading, warnings
import structlog
from emsrisk.runtime.log_config import configure_logging

configure_logging()
name, library_logger = sys.argv[1], logging.getLogger("aiokafka")
for attempt in range(500):
    library_logger.error("Unable to connect to %s: %s", attempt, ConnectionError(name))
library_logger.error(f"Could not decode {name}")
library_logger.warning(OSError(name))
warnings.warn(name)
try:
    int(name)
except ValueError:
    structlog.get_logger().exception("application error")
    library_logger.exception("Could not parse %(name)s", {"name": name})
thread = threading.Thread(target=int, args=[name])
thread.start()
thread.join()
try:
    {}[name]
except KeyError as error:
    raise RuntimeError(name) from error
"""


@pytest.fixture(scope="module")
def log_entries():
    command = [sys.executable, "-c", LOGGING_SCRIPT, PATIENT_NAME]
    result = subprocess.run(command, capture_output=True)
    assert result.returncode == 1
    return [json.loads(line) for line in result.stderr.splitlines()]


@pytest.mark.e2e
def test_log_omits_library_messages_and_patient_data(log_entries):
    assert len(log_entries) == 8
    for text in (PATIENT_NAME, "Unable to connect", "Could not"):
        assert text not in json.dumps(log_entries)


@pytest.mark.e2e
def test_library_entries_contain_logger_location_and_exception_type(log_entries):
    assert [
        (entry["level"], entry["logger"], entry["location"], entry.get("cause"))
        for entry in log_entries
        if "logger" in entry
    ] == [
        ("error", "aiokafka", "<string>:8", "ConnectionError"),
        ("error", "aiokafka", "<string>:9", None),
        ("warning", "aiokafka", "<string>:10", "OSError"),
        ("warning", "py.warnings", "<string>:11", "UserWarning"),
        ("error", "aiokafka", "<string>:16", "ValueError"),
    ]


@pytest.mark.e2e
def test_uncaught_exception_entry_contains_exception_chain(log_entries):
    assert all(
        text in log_entries[-1]["exception"] for text in ("KeyError", "RuntimeError", "line")
    )


def test_throttle_suppresses_repeated_warning_and_reports_count(monkeypatch):
    throttle = LogThrottle()
    entry = {"event": "waiting for Redis"}
    assert throttle(None, "warning", entry) == entry
    with pytest.raises(structlog.DropEvent):
        throttle(None, "warning", entry)
    monkeypatch.setattr(log_config, "THROTTLE_INTERVAL_SECONDS", 0)
    assert throttle(None, "warning", entry) == entry | {"repeats": 1}
