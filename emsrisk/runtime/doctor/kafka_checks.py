"""Checks that the Kafka topics exist and that their retention is sufficient for a restore."""

import math
from collections.abc import Iterator

from kafka.errors import KafkaError

from emsrisk.runtime.doctor.home_checks import get_backup_age_seconds
from emsrisk.runtime.doctor.results import (
    DiagnosticResult,
    create_failed_result,
    create_ok_result,
    create_skipped_result,
    create_warning_result,
    evaluate_check,
)
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from schemas.errors import UserError
from schemas.settings.root import Settings
from stream.kafka.broker_client import BrokerClient

_MIN_RETENTION_DAYS = 3  # Covers two consecutive failed nightly backups.


def check_kafka(settings: Settings) -> Iterator[DiagnosticResult]:
    if settings.kafka in (None, "local"):
        yield create_skipped_result("Kafka", "No broker is running or configured.")
        return
    try:
        with BrokerClient(settings) as broker:
            existing_topics = broker.list_topics()
            yield create_ok_result("Kafka", f"{settings.kafka} is responding.")
            topics = settings.topics
            required_topics = {topics.dispatches, topics.alerts, topics.rejected}
            if missing_topics := sorted(required_topics - existing_topics):
                finding = f"Missing topics: {', '.join(missing_topics)}."
                fix = "Run `emsrisk worker` to create the topics, or create them on the broker."
                yield create_failed_result("Kafka topics", finding, fix)
                return
            yield create_ok_result("Kafka topics", "All required topics exist.")
            backup_age_seconds = get_backup_age_seconds(settings) or 0
            for topic in (topics.dispatches, topics.alerts):
                yield _check_retention(topic, broker.get_retention_ms(topic), backup_age_seconds)
    except UserError as error:
        yield create_failed_result("Kafka", f"Cannot connect to {settings.kafka}.", str(error))
    except KafkaError as error:
        finding = f"{settings.kafka} is not responding ({type(error).__name__})."
        fix = "Start the broker, and check the kafka and kafka_security settings."
        yield create_failed_result("Kafka", finding, fix)


def _check_retention(
    topic: str, retention_ms: int | None, backup_age_seconds: float
) -> DiagnosticResult:
    check_name = "Kafka retention"
    if retention_ms is None:
        finding = f"The retention of {topic} cannot be read."
        return create_warning_result(check_name, finding, f"Grant DescribeConfigs on {topic}.")
    retention_days = math.inf if retention_ms < 0 else retention_ms / 1_000 / SECONDS_PER_DAY
    finding = f"{topic} retains {retention_days:.3g} days"
    fix = f"Increase retention.ms of {topic}"
    if retention_days * SECONDS_PER_DAY <= backup_age_seconds:
        finding += ", less than the age of the latest backup, so a restore would lose messages."
        return create_failed_result(check_name, finding, f"{fix}, and run `emsrisk backup`.")
    return evaluate_check(
        retention_days >= _MIN_RETENTION_DAYS,
        create_warning_result(check_name, f"{finding}.", f"{fix} to 7 days or more."),
    )
