"""The Faust worker: passes Kafka batches to EventProcessor and publishes the outbox."""

import asyncio
import gc
import logging
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from signal import SIGINT, SIGTERM
from socket import gethostname
from typing import Any, cast

import faust
import structlog
import uvloop
from kafka.errors import KafkaError

from emsrisk_core.resilience import (
    abort_process,
    retry_indefinitely,
    retry_on_outage,
    start_daemon_thread,
)
from emsrisk_core.services.ingest import EventProcessor
from emsrisk_core.services.referrals import reload_alerts
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import OUTAGE_ERRORS, OffsetMismatchError
from stream.kafka.broker_client import BrokerClient
from stream.kafka.consumer import (
    BatchConsumer,
    BatchingFaustApp,
    MessageBatch,
    install_reconnect_backoff,
)
from stream.kafka.credentials import build_faust_credentials
from stream.kafka.publisher import OutboxPublisher
from stream.learner import OnlineLearner
from stream.monitoring.health import RecoveryAction, WorkerHealth

_LEAVE_GROUP_TIMEOUT_SECONDS = 3
_WATCHDOG_INTERVAL_SECONDS = 1

log = structlog.get_logger()


class StreamWorker:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._processor = EventProcessor(db)
        self._broker = BrokerClient(db.settings)
        self._is_processing = False
        # Flushed every _WATCHDOG_INTERVAL_SECONDS, because each Redis commit calls fsync.
        self._latencies_seconds: list[float] = []
        self.health = WorkerHealth()
        self._app = app = BatchingFaustApp(
            db.settings.topics.group,
            broker=[f"kafka://{address}" for address in (db.settings.kafka or "").split(",")],
            broker_client_id=f"emsrisk-{gethostname()}-{os.getpid()}",  # shown by Kafka's tools
            broker_credentials=build_faust_credentials(db.settings.kafka_security),
            datadir=db.settings.home / "faust",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            broker_session_timeout=6,  # the broker's default group.min.session.timeout.ms
            broker_heartbeat_interval=1,
            broker_max_poll_records=5_000,
            consumer_max_fetch_size=128 * 1024,  # small, so that partitions advance evenly
            stream_buffer_maxsize=2,
            stream_recovery_delay=0,
            stream_wait_empty=False,
        )
        dispatch_topic = app.topic(
            db.settings.topics.dispatches, value_serializer="raw", acks=False
        )
        app.agent(dispatch_topic, name="dispatches")(self._consume_batches)
        self._publisher = OutboxPublisher(db, app)
        app.task(self._publisher.run_publish_loop)
        app.task(self._run_watchdog)

    @property
    def _consumer(self) -> BatchConsumer:
        return cast(BatchConsumer, self._app.consumer)

    def run_until_stopped(self) -> None:
        self._broker.create_topics()
        start_daemon_thread(OnlineLearner(self._db, self._broker).run_learning_loop)
        # The first coordinator request to a new broker always fails, and aiokafka retries it.
        logging.getLogger("aiokafka.consumer.group_coordinator").setLevel(logging.CRITICAL)
        logging.getLogger().setLevel(logging.ERROR)
        install_reconnect_backoff()
        gc.freeze()
        # With the default switch interval of 5 ms, the learner thread could hold the GIL that long
        # after each of the roughly 12 Redis round trips of a batch.
        sys.setswitchinterval(0.0005)
        uvloop.run(self._serve_until_signal())

    async def _serve_until_signal(self) -> None:
        stop_event = asyncio.Event()
        for signal in (SIGINT, SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal, stop_event.set)
        self._app.finalize()
        self._consumer.set_offset_loader(lambda: asyncio.to_thread(self._load_start_offsets))
        app_task = asyncio.create_task(self._run_app())
        stop_task = asyncio.create_task(stop_event.wait())
        await asyncio.wait([app_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
        # Every batch is already committed. Leaving the group only triggers the rebalance sooner.
        with suppress(Exception):
            await asyncio.wait_for(self._consumer.leave_group(), _LEAVE_GROUP_TIMEOUT_SECONDS)
        os._exit(0)

    async def _run_app(self) -> None:
        try:
            await self._app.start()
            await self._app.wait_for_stopped()
            raise self._app.crash_reason or RuntimeError(
                "Faust stopped without a signal or an error"
            )
        except Exception:
            abort_process()

    async def _consume_batches(self, batches: faust.StreamT[Any]) -> None:
        try:
            async for batch in batches:
                if self._consumer.is_current_batch(batch):
                    self._is_processing = True
                    await self._process_batch(batch)
                    self._is_processing = False
        except Exception:
            abort_process()  # Faust would restart the agent and skip the failed batch

    async def _process_batch(self, batch: MessageBatch) -> None:
        offset_ranges, input_events, sent_timestamps = batch.drain_messages()
        try:
            result = await retry_on_outage(
                lambda: self._processor.process_batch(input_events, offset_ranges)
            )
        except OffsetMismatchError:
            log.warning("offset mismatch; seeking to the offsets stored in Redis")
            await self._consumer.perform_seek()
            return
        if result.alerts or result.rejections:
            await self._publisher.flush_outbox()
        now = time.time()
        self._latencies_seconds += [now - sent_at for sent_at in sent_timestamps]

    async def _run_watchdog(self) -> None:
        """Check progress every _WATCHDOG_INTERVAL_SECONDS; seek, rejoin or exit on a stall."""
        try:
            while True:
                match await self._check_progress():
                    case RecoveryAction.SEEK if not self._consumer.assignment():
                        log.warning("lag is not decreasing and no partition is assigned; rejoining")
                        await self._consumer.rejoin_group()
                    case RecoveryAction.SEEK:
                        await self._consumer.perform_seek()
                    case RecoveryAction.RESTART:
                        raise TimeoutError(
                            "consumer stalled: lag is positive, offsets are unchanged"
                        )
                await asyncio.sleep(_WATCHDOG_INTERVAL_SECONDS)
        except Exception:
            abort_process()

    async def _check_progress(self) -> RecoveryAction:
        """Write the heartbeat, latencies and group offsets, and sample the consumer lag."""
        try:
            if self._consumer.assignment():
                self._db.process_status.record_heartbeat()
            self._db.metadata.require_data()
            latencies_seconds, self._latencies_seconds = self._latencies_seconds, []
            self._processor.record_latency(latencies_seconds)
            lag_by_partition = await asyncio.to_thread(self._broker.get_lag_by_partition, self._db)
            offsets_by_partition = self._db.offsets.get_offsets(
                await asyncio.to_thread(self._broker.get_topic_id)
            )
        except (*OUTAGE_ERRORS, KafkaError) as error:
            log.warning("progress check failed; retrying", cause=type(error).__name__)
            self.health.reset_recovery_timer()
            return RecoveryAction.NONE
        await self._consumer.commit_group_offsets(offsets_by_partition)
        assigned_partitions = {tp.partition for tp in self._consumer.assignment()}
        return self.health.check_progress(
            assigned_partitions,
            offsets_by_partition,
            lag_by_partition,
            is_processing=self._is_processing,
        )

    @retry_indefinitely((*OUTAGE_ERRORS, KafkaError), "loading the start offsets failed; retrying")
    def _load_start_offsets(self) -> tuple[str, Mapping[int, int]]:
        """Return the topic id and the next offset of each partition. Blocks during an outage."""
        self._db.metadata.require_data()
        for description in self._broker.detect_data_loss(self._db):
            log.error("data loss detected", description=description)
            self._db.offsets.record_data_loss(description)
        # After a Redis rollback, the topic has alerts that Redis no longer stores.
        published_alerts = self._broker.read_published_alerts(self._db.keyring)
        if reloaded_count := reload_alerts(self._db, published_alerts):
            log.warning("alerts missing from Redis were reloaded from Kafka", alerts=reloaded_count)
        topic_id = self._broker.get_topic_id()
        return topic_id, self._db.offsets.get_offsets(topic_id)
