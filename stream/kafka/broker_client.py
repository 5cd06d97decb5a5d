"""Kafka operations outside the worker's hot path: topics, lag, alert reads and producing."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, Self

from kafka import IsolationLevel, KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from pydantic import ValidationError
lazy import aiokafka

from emsrisk_core.storage.crypto import Keyring
from emsrisk_core.storage.database import Database
from schemas.alerts import Alert
from schemas.events import AnyEvent, Event
from schemas.settings.root import Settings
from stream.kafka.credentials import BrokerConnectionError, build_client_options, check_credentials

_REQUEST_TIMEOUT_MS = 10_000
_POLL_TIMEOUT_MS = 1_000
_MS_PER_DAY = 86_400_000


def build_fingerprint_header(keyring: Keyring) -> tuple[str, bytes]:
    """Return the header that identifies the key of a published message.

    Pseudonyms derived from another key are not valid in this home.
    """
    return "emsrisk-key", keyring.fingerprint.encode()


def _get_partition_key(event: AnyEvent) -> str:
    """Return the incident or encounter id. The key only serves to reduce commit conflicts."""
    return event.incident_id if isinstance(event, Event) else getattr(event, "encounter_id", "")


class BrokerClient:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = settings.topics

    def create_topics(self) -> None:
        """Create the missing topics. Existing topics are not reconfigured."""
        topics = self._topics
        retention_config = {"retention.ms": str(topics.retention_days * _MS_PER_DAY)}
        specs_by_topic = {
            topics.dispatches: {"num_partitions": topics.partitions, "configs": retention_config},
            topics.alerts: {"num_partitions": 1, "configs": retention_config},
            topics.rejected: {"num_partitions": 1, "configs": retention_config},
        }
        existing_topics = self._admin.list_topics()
        if missing_specs_by_topic := {
            name: spec for name, spec in specs_by_topic.items() if name not in existing_topics
        }:
            # Concurrent workers race to create the topics. Any other failure makes
            # wait_for_topics time out.
            self._admin.create_topics(missing_specs_by_topic, raise_errors=False)
            self._admin.wait_for_topics(
                list(missing_specs_by_topic), timeout_ms=_REQUEST_TIMEOUT_MS
            )

    def list_topics(self) -> set[str]:
        return set(self._admin.list_topics())

    def get_retention_ms(self, topic: str) -> int | None:
        """Return retention.ms: negative if unlimited, None if the broker does not disclose it."""
        resources = [ConfigResource(ConfigResourceType.TOPIC, topic)]
        configs_by_topic = self._admin.describe_configs(resources, config_filter="all")["topic"]
        retention_config = configs_by_topic[topic].get("retention.ms")
        return None if retention_config is None else int(retention_config["value"])

    def get_topic_id(self) -> str:
        return str(self._describe_topic(self._topics.dispatches)["topic_id"])

    def get_lag_by_partition(
        self, db: Database, end_offsets: Mapping[int, int] | None = None
    ) -> dict[int, int]:
        """Return the unprocessed event count of each partition whose count is positive.

        `end_offsets` defaults to the current end offsets.
        """
        end_offsets = end_offsets or self.get_end_offsets()
        stored_offsets = db.offsets.get_offsets(self.get_topic_id())
        start_offsets = self._list_offsets(OffsetSpec.EARLIEST)
        lag_by_partition = {
            partition: end_offset - max(stored_offsets.get(partition, 0), start_offsets[partition])
            for partition, end_offset in end_offsets.items()
        }
        return {partition: lag for partition, lag in lag_by_partition.items() if lag > 0}

    def get_total_lag(self, db: Database) -> int:
        return sum(self.get_lag_by_partition(db).values())

    def detect_data_loss(self, db: Database, is_restored: bool = False) -> list[str]:
        """Return messages about events that were deleted from Kafka before they were applied.

        A first start begins at the earliest offset without loss. With `is_restored`, every event
        since the backup is required.
        """
        topic_id = self.get_topic_id()
        topic = self._topics.dispatches
        remedy = "Run `emsrisk import` on a file that contains the missing events."
        stored_offsets = db.offsets.get_offsets(topic_id)
        stored_topic_ids = db.offsets.get_topic_ids()
        if is_restored and stored_topic_ids and topic_id not in stored_topic_ids:
            return [f"The id of topic {topic} differs from the topic id in the backup. {remedy}"]
        start_offsets = (
            self._list_offsets(OffsetSpec.EARLIEST) if stored_offsets or is_restored else {}
        )
        expired_count = sum(
            max(start_offset - stored_offsets.get(partition, 0), 0)
            for partition, start_offset in start_offsets.items()
            if is_restored or partition in stored_offsets
        )
        if not expired_count:
            return []
        return [
            f"{expired_count:,} events expired from Kafka topic {topic} before they were applied. "
            f"{remedy}"
        ]

    def read_published_alerts(self, keyring: Keyring) -> Iterator[Alert]:
        """Yield the alerts in the alerts topic whose header matches `keyring.fingerprint`.

        The calling thread must not have a running event loop.
        """
        partitions = self._list_partitions(self._topics.alerts)
        try:
            messages = asyncio.run(self._read_partitions(self._topics.alerts, partitions))
        except (aiokafka.errors.KafkaError, OSError) as error:
            raise BrokerConnectionError(
                f"Cannot read the Kafka topic {self._topics.alerts} ({type(error).__name__})."
            ) from None
        fingerprint_header = build_fingerprint_header(keyring)
        for message in messages:
            if fingerprint_header in message.headers:
                with suppress(ValidationError):  # one invalid message must not stop every worker
                    yield Alert.model_validate_json(message.value or b"")

    def get_end_offsets(self) -> dict[int, int]:
        return self._list_offsets(OffsetSpec.LATEST)

    def produce_events(self, events: Iterable[AnyEvent]) -> None:
        """Produce `events` and block until the broker has acknowledged all of them."""
        topic = self._topics.dispatches
        futures = [
            self._producer.send(topic, event.to_payload(), _get_partition_key(event).encode())
            for event in events
        ]
        self._producer.flush()
        for future in futures:
            future.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for attribute_name in ("_admin", "_producer"):
            if attribute_name in self.__dict__:
                self.__dict__.pop(attribute_name).close()

    @cached_property
    def _client_config(self) -> dict[str, Any]:
        check_credentials(self._settings)
        return build_client_options(self._settings.kafka_security) | {
            "bootstrap_servers": (self._settings.kafka or "").split(","),
            "client_id": "emsrisk",
            "bootstrap_timeout_ms": _REQUEST_TIMEOUT_MS,
            "reconnect_backoff_max_ms": 1_000,
        }

    @cached_property
    def _admin(self) -> Any:
        return KafkaAdminClient(**self._client_config, request_timeout_ms=_REQUEST_TIMEOUT_MS)

    @cached_property
    def _producer(self) -> Any:
        return KafkaProducer(**self._client_config, acks="all", linger_ms=5, batch_size=256 * 1024)

    async def _read_partitions(self, topic: str, partitions: Iterable[int]) -> list[Any]:
        """Return every message up to the current end offsets.

        This uses aiokafka, because kafka-python needs one more package for each of snappy, lz4 and
        zstd, and the topic's or the broker's compression.type can select any of them.
        """
        consumer = aiokafka.AIOKafkaConsumer(
            **build_client_options(self._settings.kafka_security),
            bootstrap_servers=self._client_config["bootstrap_servers"],
            client_id=self._client_config["client_id"],
            request_timeout_ms=_REQUEST_TIMEOUT_MS,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
        )
        messages: list[Any] = []
        try:
            await consumer.start()
            assignment = [aiokafka.TopicPartition(topic, partition) for partition in partitions]
            consumer.assign(assignment)
            for partition, end_offset in (await consumer.end_offsets(assignment)).items():
                while await consumer.position(partition) < end_offset:
                    messages_by_partition = await consumer.getmany(timeout_ms=_POLL_TIMEOUT_MS)
                    messages += chain.from_iterable(messages_by_partition.values())
        finally:
            # stop() raises CancelledError if the consumer's background tasks have not run yet.
            await asyncio.sleep(0)
            await consumer.stop()
        return messages

    def _describe_topic(self, topic: str) -> Any:
        return self._admin.describe_topics([topic])[0]

    def _list_partitions(self, topic: str) -> list[int]:
        return [entry["partition_index"] for entry in self._describe_topic(topic)["partitions"]]

    def _list_offsets(self, spec: OffsetSpec) -> dict[int, int]:
        partitions = self._list_partitions(self._topics.dispatches)
        spec_by_partition = {
            TopicPartition(self._topics.dispatches, partition): spec for partition in partitions
        }
        results_by_partition = self._admin.list_partition_offsets(
            spec_by_partition, IsolationLevel.READ_COMMITTED, _REQUEST_TIMEOUT_MS
        )
        return {
            topic_partition.partition: result.offset
            for topic_partition, result in results_by_partition.items()
        }
