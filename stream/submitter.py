"""Submits live events to Kafka if `settings.kafka` is set, otherwise to EventProcessor."""

import time
from collections.abc import Sequence

from emsrisk_core.services.ingest import EventProcessor, InputEvent
from emsrisk_core.storage.database import Database
from schemas.events import Rejection, validate_event
from stream.kafka.broker_client import BrokerClient


class EventSubmitter:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._processor = EventProcessor(db)
        self.broker = BrokerClient(db.settings) if db.settings.kafka else None

    def submit_events(self, input_events: Sequence[InputEvent]) -> dict[int, Rejection]:
        """Block until the events are durable in Redis or Kafka. Return the rejections by index."""
        if not self.broker:
            sent_at = time.time()
            result = self._processor.process_batch(input_events)
            self._processor.record_latency([time.time() - sent_at] * len(input_events))
            return result.rejections
        validated_events = self.validate_events(input_events)
        events = [input_event.event for input_event in validated_events]
        self.broker.produce_events(event for event in events if not isinstance(event, Rejection))
        rejections_by_index = {
            index: event for index, event in enumerate(events) if isinstance(event, Rejection)
        }
        if rejections_by_index:
            self._processor.process_batch(
                [validated_events[index] for index in rejections_by_index]
            )
        return rejections_by_index

    def validate_events(self, input_events: Sequence[InputEvent]) -> list[InputEvent]:
        """Replace each event that a worker would reject with its Rejection.

        Validating before producing to Kafka lets the response report the rejections.
        """
        timezone = self._db.metadata.load_state().timezone
        wall_time = self._db.clock()

        def validate_input(input_event: InputEvent) -> InputEvent:
            event = input_event.event
            if not isinstance(event, Rejection) and (
                rejection := validate_event(event, timezone, wall_time)
            ):
                return input_event._replace(
                    event=rejection, payload=input_event.payload or event.to_payload()
                )
            return input_event

        return list(map(validate_input, input_events))

    def get_pending_count(self, end_offsets: dict[int, int] | None = None) -> int:
        """Return the consumer lag up to `end_offsets` plus the number of outbox messages."""
        if not self.broker:
            return 0
        # Read the lag first: one commit both reduces the lag and writes to the outbox.
        lag = sum(self.broker.get_lag_by_partition(self._db, end_offsets).values())
        return lag + self._db.outbox.count_messages()
