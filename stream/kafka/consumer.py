"""A Faust consumer that delivers each fetch as one message, from the offsets stored in Redis.

Faust costs about 50 microseconds per message and acknowledges a message even if its agent raises.
Therefore one message here is a whole MessageBatch, and Faust's offsets are unused. This is the only
module that uses private names of Faust and aiokafka, which is why both versions are pinned.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from threading import Lock
from typing import Any

import faust
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError
from aiokafka.structs import ConsumerRecord
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from emsrisk_core.services.ingest import InputEvent
from emsrisk_core.storage.redis.kafka_state import OffsetRange
from schemas.events import parse_event

MAX_BATCH_EVENTS = 2_000
_RECONNECT_BACKOFF_SECONDS = 0.5
_COMMIT_TIMEOUT_SECONDS = 5

# Returns the topic id and the next offset of each partition that has a stored offset.
OffsetLoader = Callable[[], Awaitable[tuple[str, Mapping[int, int]]]]
# For each partition: the offset range, its events and their producer timestamps in seconds.
FetchedPartitions = list[tuple[OffsetRange, list[InputEvent], list[float]]]


def install_reconnect_backoff() -> None:
    """Patch aiokafka to sleep after a failed metadata update.

    With no reachable broker it retries immediately, which saturates a core and floods the log.
    """
    update_metadata = AIOKafkaClient._metadata_update

    async def update_metadata_with_backoff(*arguments: Any) -> bool:
        if not (is_updated := bool(await update_metadata(*arguments))):
            await asyncio.sleep(_RECONNECT_BACKOFF_SECONDS)
        return is_updated

    AIOKafkaClient._metadata_update = update_metadata_with_backoff


async def check_broker_connection(host: str, port: int, **options: Any) -> None:
    """Connect, authenticate and disconnect, raising the underlying TLS or SASL error.

    aiokafka's documented clients replace that error with a generic bootstrap failure.
    """
    logging.getLogger("aiokafka.conn").setLevel(logging.CRITICAL)
    connection = await create_conn(host, port, **options)
    with suppress(OSError):
        await connection.close()


class MessageBatch:
    """Accumulates fetches until the agent drains it, so that small batches do not queue."""

    def __init__(self, seek_epoch: int) -> None:
        # The number of seeks before the fetch. A batch from an earlier epoch is discarded.
        self.seek_epoch = seek_epoch
        self._range_by_partition: dict[int, OffsetRange] = {}
        self._input_events: list[InputEvent] = []
        self._sent_timestamps: list[float] = []
        self._is_closed = False
        self._lock = Lock()

    def add_messages(self, fetched_partitions: FetchedPartitions) -> bool:
        """Append the messages. Return False, adding nothing, if the batch is drained or full."""
        with self._lock:
            if self._is_closed or len(self._input_events) >= MAX_BATCH_EVENTS:
                return False
            for offset_range, input_events, sent_timestamps in fetched_partitions:
                start_offset = self._range_by_partition.get(
                    offset_range.partition, offset_range
                ).start
                self._range_by_partition[offset_range.partition] = offset_range._replace(
                    start=start_offset
                )
                self._input_events += input_events
                self._sent_timestamps += sent_timestamps
            return True

    def drain_messages(self) -> tuple[list[OffsetRange], list[InputEvent], list[float]]:
        with self._lock:
            self._is_closed = True
            return (
                list(self._range_by_partition.values()),
                self._input_events,
                self._sent_timestamps,
            )


class BatchConsumerThread(driver.AIOKafkaConsumerThread):
    offset_loader: OffsetLoader
    seek_epoch = 0
    _last_seek_state: tuple[int, Any] | None = None
    _topic_id: str
    _next_offset_by_partition: dict[Any, int]
    _open_batch: MessageBatch | None = None

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"  # Faust would read aborted transactions
        return consumer

    async def seek_to_committed(self) -> Mapping[TP, int]:
        # Faust calls this after every rebalance, and whenever it has dropped a fetch.
        self.seek_epoch += 1
        return {}

    async def _fetch_records(
        self, consumer: Any, active_partitions: set[TP], *args: Any, **kwargs: Any
    ) -> Any:
        assignment = consumer._subscription.subscription.assignment
        seek_epoch = self.seek_epoch
        seek_state = (seek_epoch, assignment)
        if self._last_seek_state != seek_state:
            self._topic_id, offsets_by_partition = await self.offset_loader()
            if not assignment.active:
                return {}
            self._next_offset_by_partition = {
                tp: offsets_by_partition.get(tp.partition, 0) for tp in assignment.tps
            }
            for tp, offset in self._next_offset_by_partition.items():
                consumer.seek(tp, offset)
            self._last_seek_state = seek_state
            self._open_batch = None
        records_by_partition = await super()._fetch_records(
            consumer, active_partitions, *args, **kwargs
        )
        if not assignment.active:
            return {}
        fetched_partitions: FetchedPartitions = []
        for tp, start_offset in self._next_offset_by_partition.items():
            # The offset can advance without records, past transaction markers or expired events.
            partition_state = assignment.state_value(tp)
            if partition_state.has_valid_position and (
                partition_state.position != start_offset or tp in records_by_partition
            ):
                self._next_offset_by_partition[tp] = partition_state.position
                source = f"{tp.topic}:{tp.partition}"
                offset_range = OffsetRange(
                    self._topic_id, tp.partition, start_offset, partition_state.position, source
                )
                records = records_by_partition.get(tp, [])
                # Parse in the consumer thread, while the agent's thread is blocked on Redis.
                input_events = [
                    InputEvent(parse_event(record.value), source, record.offset, record.value)
                    for record in records
                ]
                fetched_partitions.append(
                    (offset_range, input_events, [record.timestamp / 1000 for record in records])
                )
        if not fetched_partitions or (
            self._open_batch and self._open_batch.add_messages(fetched_partitions)
        ):
            return {}
        self._open_batch = batch = MessageBatch(seek_epoch)
        batch.add_messages(fetched_partitions)
        tp = TP(*next(iter(self._next_offset_by_partition)))
        return {tp: [ConsumerRecord(*tp, 0, 0, 0, None, batch, None, 0, 0, ())]}

    async def rejoin_group(self) -> None:
        consumer = self._ensure_consumer()
        await consumer._client.force_metadata_update()
        consumer._coordinator.request_rejoin()

    async def commit_group_offsets(self, offsets_by_partition: Mapping[int, int]) -> None:
        """Commit `offsets_by_partition` for Kafka's tools. The worker never reads them."""
        consumer = self._ensure_consumer()
        assigned_offsets_by_partition = {
            tp: offsets_by_partition.get(tp.partition, 0) for tp in consumer.assignment()
        }
        if not assigned_offsets_by_partition:
            return
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(
                consumer.commit(assigned_offsets_by_partition), _COMMIT_TIMEOUT_SECONDS
            )


class BatchConsumer(driver.Consumer):
    _thread: BatchConsumerThread

    def _new_consumer_thread(self) -> BatchConsumerThread:
        return BatchConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def set_offset_loader(self, offset_loader: OffsetLoader) -> None:
        self._thread.offset_loader = offset_loader

    def is_current_batch(self, batch: MessageBatch) -> bool:
        return batch.seek_epoch == self._thread.seek_epoch

    async def commit_group_offsets(self, offsets_by_partition: Mapping[int, int]) -> None:
        await self._thread.call_thread(self._thread.commit_group_offsets, offsets_by_partition)

    async def rejoin_group(self) -> None:
        """Refresh the cluster metadata and trigger a rebalance."""
        await self._thread.call_thread(self._thread.rejoin_group)

    async def leave_group(self) -> None:
        coordinator = self._thread._ensure_consumer()._coordinator
        await self._thread.call_thread(coordinator._maybe_leave_group)

    def on_buffer_full(self, tp: TP) -> None:
        """Do not pause: a full queue already blocks the fetcher, and a pause makes Faust sleep."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Disable Faust's warning that its own offsets do not advance."""


class BatchTransport(driver.Transport):
    Consumer = BatchConsumer


class BatchingFaustApp(faust.App):
    def _new_transport(self) -> BatchTransport:
        return BatchTransport(self.conf.broker_consumer, self)
