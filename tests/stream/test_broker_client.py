import uuid
from unittest.mock import AsyncMock

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaTimeoutError
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from kafka.errors import KafkaError

from stream.kafka.broker_client import BrokerClient, build_fingerprint_header
from tests.support.events import make_call_events

TIMEOUT_SECONDS = 30


@pytest.fixture
def alerts_topic(harness, kafka_address):
    """Store one alert, then configure Kafka and return the name of an uncreated alerts topic."""
    harness.send_events(*make_call_events("P1", range(6)))
    topic = f"{uuid.uuid4().hex}.alerts"
    harness.reopen_database(kafka=kafka_address, topics={"alerts": topic})
    return topic


def create_topic(kafka_address, topic, compression_type):
    admin = AdminClient({"bootstrap.servers": kafka_address})
    new_topic = NewTopic(topic, num_partitions=2, config={"compression.type": compression_type})
    admin.create_topics([new_topic])[topic].result(TIMEOUT_SECONDS)


@pytest.mark.parametrize("compression_type", ["producer", "gzip", "snappy", "lz4", "zstd"])
def test_published_alerts_are_read_with_any_topic_compression(
    harness, kafka_address, alerts_topic, compression_type
):
    (alert,) = harness.get_alerts()
    create_topic(kafka_address, alerts_topic, compression_type)
    producer = Producer({"bootstrap.servers": kafka_address})
    headers = [build_fingerprint_header(harness.db.keyring)]
    payload = alert.model_dump_json()
    producer.produce(alerts_topic, payload, partition=0, headers=[("emsrisk-key", b"other key")])
    producer.produce(alerts_topic, b"not JSON", partition=0, headers=headers)
    producer.produce(alerts_topic, payload, partition=0, headers=headers)
    producer.produce(alerts_topic, payload, partition=1, headers=headers)
    assert producer.flush(TIMEOUT_SECONDS) == 0
    with BrokerClient(harness.db.settings) as broker:
        assert list(broker.read_published_alerts(harness.db.keyring)) == [alert, alert]


def test_empty_alerts_topic_yields_no_alerts(harness, alerts_topic):
    with BrokerClient(harness.db.settings) as broker:
        broker.create_topics()
        assert list(broker.read_published_alerts(harness.db.keyring)) == []


def test_aiokafka_error_is_raised_as_retryable_kafka_error(harness, alerts_topic, monkeypatch):
    monkeypatch.setattr(AIOKafkaConsumer, "end_offsets", AsyncMock(side_effect=KafkaTimeoutError))
    with BrokerClient(harness.db.settings) as broker:
        broker.create_topics()
        with pytest.raises(KafkaError, match="KafkaTimeoutError"):
            list(broker.read_published_alerts(harness.db.keyring))
