"""Conversion of file rows to live events, and their submission in batches."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import batched

from batch.datasets.file_source import FileSource
from batch.datasets.reader import DatasetReader
from emsrisk.runtime.row_serialization import serialize_row
from emsrisk_core.domain.records.identity import derive_id_from_name
from emsrisk_core.services.ingest import InputEvent
from schemas.errors import UserError
from schemas.events import Rejection
from stream.submitter import EventSubmitter

_SUBMIT_BATCH_SIZE = 2_000
_STALL_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.02


def submit_in_batches(
    submitter: EventSubmitter,
    input_events: Iterable[InputEvent],
    report_progress: Callable[[int], object] | None = None,
) -> None:
    """`report_progress` is called with the size of each submitted batch."""
    for batch in batched(input_events, _SUBMIT_BATCH_SIZE, strict=False):
        submitter.submit_events(batch)
        if report_progress:
            report_progress(len(batch))


def read_input_events(
    reader: DatasetReader, source: FileSource | None = None
) -> Iterator[InputEvent]:
    """Yield an event for each row.

    The payload of a rejected row includes the parsing options of `source`, for resubmission.
    """
    for input_event in _read_raw_events(reader, source):
        # Apply `identity_rule` here, because the workers' identity setting may differ from it.
        if reader.identity_rule == "name" and not isinstance(input_event.event, Rejection):
            input_event.event.patient_id = derive_id_from_name(input_event.event)
        yield input_event


def _read_raw_events(reader: DatasetReader, source: FileSource | None) -> Iterator[InputEvent]:
    for feed in reader.feeds:
        for line_number, event, cells in reader.iter_dispatch_rows(feed):
            is_rejected = isinstance(event, Rejection)
            payload = serialize_row(feed.header, cells, source) if is_rejected else None
            yield InputEvent(event, feed.path.name, line_number, payload)
    for file_name, line_number, hospital_event in reader.iter_hospital_rows():
        if hospital_event is not None:
            yield InputEvent(hospital_event, file_name, line_number)


def wait_until_processed(submitter: EventSubmitter) -> None:
    """Wait for the events submitted so far. Raise UserError if the workers make no progress."""
    end_offsets = submitter.broker.get_end_offsets() if submitter.broker else None
    min_pending_count = float("inf")
    last_progress_time = time.monotonic()
    while pending_count := submitter.get_pending_count(end_offsets):
        if pending_count < min_pending_count:
            min_pending_count = pending_count
            last_progress_time = time.monotonic()
        elif time.monotonic() - last_progress_time > _STALL_TIMEOUT_SECONDS:
            raise UserError(
                f"The events are stored in Kafka, but {pending_count:,} are pending and no worker "
                f"has made progress for {_STALL_TIMEOUT_SECONDS} s. Run `emsrisk worker`."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)
