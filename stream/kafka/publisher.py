"""Publishes the outbox to Kafka, in order and at least once, without blocking consumption."""

import asyncio
from contextlib import suppress

import faust

from emsrisk_core.resilience import abort_process, retry_on_outage
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.kafka_state import OutboxMessage
from stream.kafka.broker_client import build_fingerprint_header

_PUBLISH_BATCH_SIZE = 500
_POLL_INTERVAL_SECONDS = 1  # other processes also write to the outbox
_FLUSH_TIMEOUT_SECONDS = 0.25
_PUBLISH_TIMEOUT_SECONDS = 60


class OutboxPublisher:
    def __init__(self, db: Database, app: faust.App) -> None:
        self._db = db
        self._app = app
        self._flush_requested = asyncio.Event()
        self._outbox_drained = asyncio.Event()

    async def flush_outbox(self) -> None:
        """Trigger publishing, and wait up to _FLUSH_TIMEOUT_SECONDS for the outbox to drain."""
        self._outbox_drained.clear()
        self._flush_requested.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._outbox_drained.wait(), _FLUSH_TIMEOUT_SECONDS)

    async def run_publish_loop(self) -> None:
        try:
            while True:
                self._flush_requested.clear()
                while messages := await retry_on_outage(
                    lambda: self._db.outbox.read_pending_messages(_PUBLISH_BATCH_SIZE)
                ):
                    await asyncio.wait_for(
                        self._publish_messages(messages), _PUBLISH_TIMEOUT_SECONDS
                    )
                    await retry_on_outage(lambda: self._db.outbox.delete_messages(messages))
                self._outbox_drained.set()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._flush_requested.wait(), _POLL_INTERVAL_SECONDS)
        except Exception:
            abort_process()

    async def _publish_messages(self, messages: list[OutboxMessage]) -> None:
        producer = await self._app.maybe_start_producer()
        topics = self._db.settings.topics
        headers = [build_fingerprint_header(self._db.keyring)]
        futures = [
            await producer.send(getattr(topics, topic), key, value, None, None, headers)
            for _, topic, key, value in messages
        ]
        await asyncio.gather(*futures)
