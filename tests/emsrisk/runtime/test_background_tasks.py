"""Retry policies of the web process's background tasks."""

from unittest.mock import Mock, call

import pytest
import redis
from structlog.testing import capture_logs

from emsrisk.runtime.background_tasks import run_tasks_with_retry
from emsrisk_core.storage.errors import DataLostError
from schemas.errors import UserError


@pytest.mark.parametrize(
    ("error", "expected_delay_seconds", "expected_events"),
    [
        (redis.ConnectionError(), 1, []),
        (DataLostError(), 1, []),
        (UserError("invalid setting"), 3_600, ["invalid setting"] * 2),
    ],
)
def test_retry_delay_depends_on_error_type(
    monkeypatch, error, expected_delay_seconds, expected_events
):
    mock_time = Mock()
    monkeypatch.setattr("tenacity.nap.time", mock_time)
    with capture_logs() as log_entries:
        assert run_tasks_with_retry(None, Mock(side_effect=[error, error, 1]))
    assert mock_time.sleep.call_args_list == [call(expected_delay_seconds)] * 2
    assert [entry["event"] for entry in log_entries] == expected_events


def test_unexpected_error_is_not_retried():
    with pytest.raises(KeyError):
        run_tasks_with_retry(None, Mock(side_effect=[KeyError, 1]))


def test_all_tasks_run_when_first_task_reports_work():
    idle_task = Mock(return_value=0)
    assert run_tasks_with_retry(None, Mock(return_value=1), idle_task)
    idle_task.assert_called_once()
    assert not run_tasks_with_retry(None, idle_task)
