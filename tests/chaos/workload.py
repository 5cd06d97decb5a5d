"""A simulated CAD feed: calls, duplicates, revisions and poison messages."""

import json
from datetime import timedelta
from threading import Lock

import numpy as np
import polars as pl
from confluent_kafka import Producer

from batch.simulator.county import simulate_county, write_table_file

_CALLS_PER_YEAR = 70_000  # at scale 1, rounded down
_HISTORY_YEARS = 2
_LIVE_YEARS = 9
_SHARE_BY_FOLLOW_UP_TYPE = {"repeated": 0.1, "revised": 0.05, "moved": 0.005, "voided": 0.005}
_MAX_FOLLOW_UP_DELAY_EVENTS = 2_000  # number of events after the original call
_IDENTITY_COLUMNS = ["patient_id", "first_name", "last_name", "birth_date"]

_VALID_EVENT = {
    "incident_id": "poison",
    "patient_id": "P1",
    "dispatched_at": "2020-01-01T00:00:00Z",
}
POISON_MESSAGES = [
    None,
    b"",
    b"null",
    b'{"incident_id": "truncat',
    b"\xff\xfe\x00 not text",
    b"[" * 50_000,
    b" " * 500_000,
    *(
        json.dumps(_VALID_EVENT | change).encode()
        for change in (
            {"incident_id": ""},
            {"dispatched_at": "0001-01-01T00:00:00"},
            {"dispatched_at": "9999-12-31T23:59:59-23:59"},
            {"age": float("nan")},
            {"last_name": "\ud800"},
            {"patient_id": {"nested": []}},
        )
    ),
]


class ChaosWorkload:
    """Generates `history_path` to import, `events` to send, and `expected_visit_count`."""

    def __init__(self, seed, event_count, directory):
        scale = max(event_count / _CALLS_PER_YEAR / _LIVE_YEARS, 0.1)
        years = _HISTORY_YEARS + 0.2 + event_count / _CALLS_PER_YEAR / scale
        county_calls = simulate_county(seed, scale, years)
        history_end = pl.col("dispatched_at").min() + timedelta(days=365 * _HISTORY_YEARS)
        is_history = pl.col("dispatched_at") < history_end
        self.history_path = directory / "history.csv"
        write_table_file(history_calls := county_calls.filter(is_history), self.history_path)

        count_by_follow_up_type = {
            follow_up_type: round(event_count * share)
            for follow_up_type, share in _SHARE_BY_FOLLOW_UP_TYPE.items()
        }
        calls = county_calls.filter(~is_history).head(
            event_count - sum(count_by_follow_up_type.values())
        )
        self.events = _add_follow_up_events(
            np.random.default_rng(seed), calls, count_by_follow_up_type
        )
        assert len(self.events) == event_count
        self.expected_visit_count = (
            len(history_calls) + len(calls) - count_by_follow_up_type["voided"]
        )


def _add_follow_up_events(rng, calls, count_by_follow_up_type):
    calls = calls.with_columns(
        record_id="incident_id", updated_at="dispatched_at", sort_key=pl.int_range(pl.len())
    )
    later_update = {"updated_at": pl.col("updated_at") + timedelta(hours=1)}
    changes_by_type = {
        "repeated": {},
        "revised": later_update | {"impression": pl.lit("Fall"), "homeless": True},
        "moved": later_update | {field: pl.col(field).reverse() for field in _IDENTITY_COLUMNS},
        "voided": later_update | {"void": True},
    }
    frames = [calls]
    for follow_up_type, event_count in count_by_follow_up_type.items():
        # A negative delay puts the follow-up event before its original call.
        delays = rng.integers(
            -_MAX_FOLLOW_UP_DELAY_EVENTS // 10, _MAX_FOLLOW_UP_DELAY_EVENTS, event_count
        )
        sampled_calls = calls[rng.choice(len(calls), event_count, replace=False)]
        frames.append(
            sampled_calls.with_columns(
                **changes_by_type[follow_up_type], sort_key=pl.col("sort_key") + delays
            )
        )
    return pl.concat(frames, how="diagonal").sort("sort_key", maintain_order=True).drop("sort_key")


class WorkloadProducer:
    """Produces with librdkafka, keyed by incident ID, and retries through broker outages."""

    def __init__(self, cli):
        self._kafka_address = cli.kafka_address
        self._topic = cli.topics["dispatches"]
        self._undelivered_messages = []
        self._lock = Lock()
        self._producer = self._create_producer()

    def send_events(self, events):
        for batch in events.iter_slices(10_000):
            self._produce_messages(
                zip(batch["incident_id"], batch.write_ndjson().splitlines(), strict=True)
            )

    def send_poison_messages(self, rng):
        self._produce_messages((f"poison {rng.random()}", value) for value in POISON_MESSAGES)

    def recreate_stalled_producer(self, timeout_seconds=10):
        """Replace a stalled producer: librdkafka never reconnects after an empty broker list."""
        if not self._producer.flush(timeout_seconds):
            return
        with self._lock:
            stalled_producer, self._producer = self._producer, self._create_producer()
        stalled_producer.purge()
        stalled_producer.flush()
        messages, self._undelivered_messages = self._undelivered_messages, []
        self._produce_messages(messages)

    def flush_messages(self):
        assert self._producer.flush(300) == 0
        assert not self._undelivered_messages

    def _produce_messages(self, messages):
        with self._lock:
            for key, value in messages:
                self._producer.produce(self._topic, value, key)

    def _create_producer(self):
        return Producer(
            {
                "bootstrap.servers": self._kafka_address,
                "enable.idempotence": True,
                "message.timeout.ms": 0,
                "queue.buffering.max.messages": 0,
                "reconnect.backoff.max.ms": 500,
                "delivery.report.only.error": True,
                "on_delivery": lambda _, message: self._undelivered_messages.append(
                    (message.key(), message.value())
                ),
                "log_level": 0,
            }
        )
