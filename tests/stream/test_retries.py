"""Retries of the worker and the learner during an outage."""

import asyncio
from unittest.mock import Mock

import pytest
import redis
from kafka.errors import KafkaTimeoutError
from structlog.testing import capture_logs

from emsrisk_core.resilience import retry_on_outage
from stream.learner import OnlineLearner


def test_retry_on_outage_logs_error_type_and_returns_result():
    operation = Mock(side_effect=[redis.ConnectionError("secret"), 7])
    with capture_logs() as logs:
        assert asyncio.run(retry_on_outage(operation)) == 7
    assert [entry["cause"] for entry in logs] == ["ConnectionError"]
    assert "secret" not in str(logs)


@pytest.mark.parametrize("error_type", [ValueError, asyncio.CancelledError])
def test_retry_on_outage_propagates_other_errors(error_type):
    operation = Mock(side_effect=error_type)
    with pytest.raises(error_type):
        asyncio.run(retry_on_outage(operation))
    assert operation.call_count == 1


def test_learner_retries_kafka_errors_and_propagates_other_errors():
    learner = OnlineLearner(db=None, broker=None)
    learner.learn_next_batch = Mock(side_effect=[KafkaTimeoutError, True, RuntimeError])
    with capture_logs() as logs, pytest.raises(RuntimeError):
        learner.run_learning_loop()
    assert [entry["cause"] for entry in logs] == ["KafkaTimeoutError"]
