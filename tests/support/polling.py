"""Polling with a timeout."""

import time

POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition, timeout_seconds=60):
    """Call `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(POLL_INTERVAL_SECONDS)
    return result
