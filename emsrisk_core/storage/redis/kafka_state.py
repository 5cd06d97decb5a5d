"""Consumer offsets and the outbox. Both are committed atomically with the events' effects."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.errors import OffsetMismatchError
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically

# TTL of a data loss alarm, during which an operator can import the missing period from a file.
_DATA_LOSS_TTL_SECONDS = 7 * SECONDS_PER_DAY


class OffsetRange(NamedTuple):
    """The offsets that a batch covers in one partition. `end` is exclusive."""

    topic_id: str  # not the name, because a recreated topic restarts its offsets
    partition: int
    start: int
    end: int
    source: str  # the `InputEvent.source` of its events


class OffsetRepository(RedisRepository):
    @run_atomically
    def advance_offsets(self, ranges: Sequence[OffsetRange]) -> None:
        """Raise OffsetMismatchError unless every range starts at its partition's stored offset."""
        key = RedisKey.OFFSETS + ranges[0].topic_id
        offsets = self._session.read_fields(
            key, [str(offset_range.partition) for offset_range in ranges]
        )
        expected_offsets = [offset_range.start for offset_range in ranges]
        if [int(offset or 0) for offset in offsets] != expected_offsets:
            raise OffsetMismatchError
        self._session.write_fields(
            key,
            [(str(offset_range.partition), b"%d" % offset_range.end) for offset_range in ranges],
        )

    def get_offsets(self, topic_id: str) -> dict[int, int]:
        return self._read_by_partition(RedisKey.OFFSETS + topic_id)

    def save_dispatch_time(self, offset_range: OffsetRange, timestamp: int) -> None:
        key = RedisKey.PARTITION_TIMES + offset_range.topic_id
        self._session.write_command("HSET", key, offset_range.partition, timestamp)

    def get_dispatch_times(self, topic_id: str) -> dict[int, int]:
        """Return the timestamp of the last dispatch applied from each partition."""
        return self._read_by_partition(RedisKey.PARTITION_TIMES + topic_id)

    def get_topic_ids(self) -> set[str]:
        """Return the ids of all topics from which an event was ever applied."""
        keys = self._client.scan_iter(RedisKey.OFFSETS + "*")
        return {key.decode().removeprefix(RedisKey.OFFSETS) for key in keys}

    @run_atomically
    def record_data_loss(self, description: str) -> None:
        self._session.write_command("SADD", RedisKey.DATA_LOSSES, description)
        self._session.write_command("EXPIRE", RedisKey.DATA_LOSSES, _DATA_LOSS_TTL_SECONDS)

    def list_data_losses(self) -> list[str]:
        return sorted(member.decode() for member in self._client.smembers(RedisKey.DATA_LOSSES))

    def _read_by_partition(self, key: str) -> dict[int, int]:
        values_by_partition = self._client.hgetall(key)
        return {int(partition): int(value) for partition, value in values_by_partition.items()}


class OutboxMessage(NamedTuple):
    id: bytes
    topic: str  # the name of a `topics` setting, so that only workers need the topic names
    key: bytes | None
    value: bytes


class OutboxRepository(RedisRepository):
    def enqueue_message(self, topic: Literal["alerts", "rejected"], key: str, value: str) -> None:
        fields = "topic", topic, "key", key, "value", value
        self._session.write_command("XADD", RedisKey.OUTBOX, "*", *fields)

    def read_pending_messages(self, limit: int) -> list[OutboxMessage]:
        return [
            OutboxMessage(
                entry_id, fields[b"topic"].decode(), fields[b"key"] or None, fields[b"value"]
            )
            for entry_id, fields in self._client.xrange(RedisKey.OUTBOX, count=limit)
        ]

    def delete_messages(self, messages: Sequence[OutboxMessage]) -> None:
        entry_ids = [message.id for message in messages]
        self._session.write_command("XDEL", RedisKey.OUTBOX, items=entry_ids)

    def count_messages(self) -> int:
        return self._client.xlen(RedisKey.OUTBOX)

    def get_oldest_age_seconds(self) -> float:
        if not (messages := self.read_pending_messages(1)):
            return 0
        # A stream id starts with the millisecond timestamp of its insertion.
        enqueued_at = int(messages[0].id.partition(b"-")[0]) / 1000
        return max(self._session.clock() - enqueued_at, 0)
