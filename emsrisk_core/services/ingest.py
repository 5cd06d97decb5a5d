"""The single entry point for live events, whether they arrive by Kafka, HTTP or file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emsrisk_core.domain.records.incidents import convert_event
from emsrisk_core.domain.records.record import Record
from emsrisk_core.services.decisions import apply_pending_decisions
from emsrisk_core.services.indexing import IncidentIndexer, IndexUpdate
from emsrisk_core.services.referrals import ReferralService
from emsrisk_core.storage.database import Database, Transaction
from emsrisk_core.storage.redis.kafka_state import OffsetRange
from emsrisk_core.storage.redis.metadata import SystemState
from schemas import metrics
from schemas.alerts import Alert
from schemas.events import AnyEvent, Rejection, validate_event


class InputEvent(NamedTuple):
    event: AnyEvent | Rejection
    source: str  # a topic partition, a file or a request
    sequence_number: int  # the offset, line number or list index
    payload: bytes | None = None  # stored as a dead letter if the event is rejected


@dataclass(frozen=True)
class BatchResult:
    alerts: list[Alert]
    rejections: dict[int, Rejection]  # by index in the batch


class EventProcessor:
    def __init__(self, db: Database) -> None:
        self._db = db

    def process_batch(
        self, input_events: Sequence[InputEvent], offset_ranges: Sequence[OffsetRange] = ()
    ) -> BatchResult:
        """Apply `input_events` in one commit, which is on disk on return. This is idempotent.

        Raise OffsetMismatchError, without writing, if `offset_ranges` do not start at the
        stored offsets.
        """
        apply_pending_decisions(self._db)
        return self._db.run_transaction(
            lambda transaction: _process_events(transaction, input_events, offset_ranges)
        )

    def record_latency(self, latencies_seconds: Sequence[float]) -> None:
        # A latency is negative if the producer's clock is ahead.
        if values := np.clip(latencies_seconds, 0, None).tolist():
            self._db.counters.observe_values(metrics.EVENT_LATENCY_SECONDS, values)


def _process_events(
    transaction: Transaction,
    input_events: Sequence[InputEvent],
    offset_ranges: Sequence[OffsetRange],
) -> BatchResult:
    # 1. Advance the offsets.
    if offset_ranges:
        transaction.offsets.advance_offsets(offset_ranges)
    state = transaction.metadata.load_state()

    # 2. Validate the events and convert them to records.
    records, rejections_by_index = _convert_events(transaction, state, input_events, offset_ranges)
    transaction.counters.increment_counter(
        metrics.EVENTS_TOTAL, "rejected", amount=len(rejections_by_index)
    )
    if not records:
        return BatchResult([], rejections_by_index)

    # 3. Store the records by incident, and update their patients' histories.
    indexer = IncidentIndexer(transaction, state.encoder)
    indexer.add_records(records)
    update = indexer.update_indexes()
    _record_metrics(transaction, update)
    if timestamps := [record.timestamp for _, record in records if not record.clinical]:
        live_since = max(state.now, min(timestamps))
        transaction.metadata.advance_clock(max(timestamps), live_since)

    # 4. Score the patients and apply the referral policy.
    alerts = ReferralService(transaction, state).process_update(update, is_live=True)
    return BatchResult(alerts, rejections_by_index)


def _convert_events(
    transaction: Transaction,
    state: SystemState,
    input_events: Sequence[InputEvent],
    offset_ranges: Sequence[OffsetRange],
) -> tuple[list[tuple[bytes, Record]], dict[int, Rejection]]:
    """Return the valid events' records by incident key, and store the others as dead letters."""
    records, rejections_by_index, wall_time = [], {}, transaction.clock()
    timezone, identity_rule = state.timezone, state.settings.identity
    has_shared_ids = state.settings.hospital.shared_ids
    derive_incident_key = transaction.keyring.derive_incident_key
    last_dispatch_by_source: dict[str, int] = {}
    for index, (event, source, sequence_number, payload) in enumerate(input_events):
        if isinstance(event, Rejection):
            rejection = event
        # The parser or the submitter has already checked the payload size.
        elif error := validate_event(event, timezone, wall_time, check_size=False):
            rejection, payload = error, payload or event.to_payload()
        else:
            incident_id, record = convert_event(event, timezone, identity_rule, has_shared_ids)
            records.append((derive_incident_key(incident_id), record))
            if not record.clinical:
                last_dispatch_by_source[source] = record.timestamp
            continue
        rejections_by_index[index] = rejection.model_copy(
            update={"position": f"{source}:{sequence_number}"}
        )
        transaction.dead_letters.store_rejection(rejections_by_index[index], payload or b"")
    for offset_range in offset_ranges:
        if timestamp := last_dispatch_by_source.get(offset_range.source):
            transaction.offsets.save_dispatch_time(offset_range, timestamp)
    return records, rejections_by_index


def _record_metrics(transaction: Transaction, update: IndexUpdate) -> None:
    transaction.counters.count_labels(metrics.EVENTS_TOTAL, update.results)
    transaction.counters.count_labels(metrics.HOSPITAL_EVENTS_TOTAL, update.hospital_results)
    transaction.feed_health.record_matches(update.histories, update.new_rows)
    # A feed that sends only duplicates counts as idle.
    if set(update.results) - {"duplicate"}:
        transaction.feed_health.record_activity()
