"""Listing, export, resubmission and deletion of dead letters."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from pydantic import ValidationError

from emsrisk.runtime.event_submission import (
    read_input_events,
    submit_in_batches,
    wait_until_processed,
)
from emsrisk.runtime.row_serialization import ROW_METADATA_KEY, redact_column_names, write_row_file
from emsrisk_core.files import write_file_atomically
from emsrisk_core.services.ingest import InputEvent
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.dead_letters import (
    REFUSED_FILE_CAUSE,
    TRUNCATED_ROW_CAUSE,
    DeadLetter,
)
from schemas.errors import UserError, format_validation_error
from schemas.events import MAX_EVENT_BYTES, AnyEvent, Cause, Rejection, parse_event
from schemas.ingestion import DeadLetterSummary, ResubmissionResult
from stream.submitter import EventSubmitter

# Keys that an exported dead letter has in addition to those of its payload.
_ID_KEY = "_id"
_REASON_KEY = "_why"
_TEXT_KEY = "_text"


class _ResubmissionItem(NamedTuple):
    dead_letter_id: str | None
    source: str
    sequence_number: int
    payload: bytes


def summarize_dead_letters(db: Database) -> list[DeadLetterSummary]:
    timezone = db.metadata.load_state().timezone or UTC
    return [
        DeadLetterSummary(
            id=dead_letter_id,
            when=datetime.fromtimestamp(int(dead_letter.rejected_at), timezone),
            position=dead_letter.position,
            cause=dead_letter.cause,
            reason=dead_letter.reason,
        )
        for dead_letter_id, dead_letter in db.dead_letters.load_all().items()
    ]


def export_dead_letters(db: Database, path: Path) -> int:
    """Write JSON Lines to `path`, and return the line count.

    A payload that is not a JSON object is written as a string under `_TEXT_KEY`.
    """
    lines = []
    for dead_letter_id, dead_letter in db.dead_letters.load_all().items():
        if dead_letter.cause == REFUSED_FILE_CAUSE:
            continue
        payload = dead_letter.payload
        fields = _parse_json_object(payload) or {_TEXT_KEY: payload.decode(errors="replace")}
        metadata = {_ID_KEY: dead_letter_id, _REASON_KEY: _format_reason(dead_letter)}
        # The metadata keys come first, and override payload keys of the same name.
        lines.append(json.dumps(metadata | fields | metadata, ensure_ascii=False) + "\n")
    write_file_atomically(path, "".join(lines).encode(errors="backslashreplace"))
    return len(lines)


def resubmit_stored_events(db: Database) -> ResubmissionResult:
    """Resubmit the dead letters whose stored payload is complete.

    A truncated row could pass validation, so an operator must review it and resubmit it from an
    exported file.
    """
    resubmission_items = []
    skip_reasons = []
    for dead_letter_id, dead_letter in db.dead_letters.load_all().items():
        if dead_letter.cause in (REFUSED_FILE_CAUSE, TRUNCATED_ROW_CAUSE, Cause.TOO_LARGE):
            skip_reasons.append(_format_reason(dead_letter))
        else:
            source, _, sequence_number = dead_letter.position.rpartition(":")
            resubmission_items.append(
                _ResubmissionItem(dead_letter_id, source, int(sequence_number), dead_letter.payload)
            )
    return _resubmit_items(db, resubmission_items, skip_reasons)


def resubmit_corrected_events(db: Database, path: Path) -> ResubmissionResult:
    """Resubmit the events in `path`, an edited output of `export_dead_letters`."""
    return _resubmit_items(db, list(_read_corrected_items(path)))


def discard_dead_letters(db: Database, dead_letter_ids: Sequence[str]) -> int:
    """Delete the dead letters in `dead_letter_ids`, or all if it is empty. Return the count."""
    dead_letters_by_id = db.dead_letters.load_all()
    for dead_letter_id in dead_letter_ids:
        if dead_letter_id not in dead_letters_by_id:
            raise UserError(
                f"No dead letter has the id {dead_letter_id}. `emsrisk rejected` lists the ids."
            )
    selected_ids = set(dead_letter_ids or dead_letters_by_id)
    db.dead_letters.delete_dead_letters(selected_ids)
    return len(selected_ids)


def _format_reason(dead_letter: DeadLetter) -> str:
    return f"{dead_letter.position}: {dead_letter.reason}"


def _read_corrected_items(path: Path) -> Iterator[_ResubmissionItem]:
    lines = path.read_bytes().removeprefix("\N{BYTE ORDER MARK}".encode()).splitlines()
    for line_number, line in enumerate(lines, 1):
        if fields := _parse_json_object(line):
            dead_letter_id, _, raw_text = (
                fields.pop(key, None) for key in (_ID_KEY, _REASON_KEY, _TEXT_KEY)
            )
            text = json.dumps(fields, ensure_ascii=False) if fields else str(raw_text)
            payload = text.encode(errors="surrogatepass")
            yield _ResubmissionItem(
                dead_letter_id and str(dead_letter_id), path.name, line_number, payload
            )
        elif line.strip():
            yield _ResubmissionItem(None, path.name, line_number, line)


def _resubmit_items(
    db: Database, resubmission_items: Sequence[_ResubmissionItem], skip_reasons: Sequence[str] = ()
) -> ResubmissionResult:
    """Submit the valid items, and delete their dead letters once the submission is durable."""
    submitter = EventSubmitter(db)
    timezone = db.metadata.load_state().timezone
    input_events = [
        InputEvent(_parse_payload(db, timezone, item.payload), item.source, item.sequence_number)
        for item in resubmission_items
    ]
    valid_events = []
    resubmitted_ids = []
    reasons = list(skip_reasons)
    for item, input_event in zip(
        resubmission_items, submitter.validate_events(input_events), strict=True
    ):
        if isinstance(input_event.event, Rejection):
            reasons.append(f"{item.source}:{item.sequence_number}: {input_event.event.reason}")
        else:
            valid_events.append(input_event)
            resubmitted_ids.append(item.dead_letter_id)
    submit_in_batches(submitter, valid_events)
    db.dead_letters.delete_dead_letters(filter(None, resubmitted_ids))
    wait_until_processed(submitter)
    return ResubmissionResult(accepted=len(valid_events), rejected=len(reasons), reasons=reasons)


def _parse_payload(db: Database, timezone: tzinfo | None, payload: bytes) -> AnyEvent | Rejection:
    """Parse a JSON event, or a file row in the format of `serialize_row`."""
    fields = _parse_json_object(payload)
    if not fields or ROW_METADATA_KEY not in fields or len(payload) > MAX_EVENT_BYTES:
        return parse_event(payload)
    with TemporaryDirectory(dir=db.settings.home) as directory:
        try:
            reader = write_row_file(fields, Path(directory)).open_reader(db.settings, timezone)
            input_events = list(read_input_events(reader))
        except UserError as error:
            return Rejection(cause=Cause.INVALID, reason=redact_column_names(error))
        except ValidationError as error:
            reason = f"{ROW_METADATA_KEY}: {format_validation_error(error)}"
            return Rejection(cause=Cause.INVALID, reason=reason)
    if not input_events:
        return Rejection(cause=Cause.INVALID, reason="the row is blank")
    return input_events[0].event


def _parse_json_object(payload: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(payload.decode("utf-8-sig"))
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None
