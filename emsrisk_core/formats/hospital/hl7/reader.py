"""Reads a file of HL7 v2 messages: plain, in batch envelopes or with MLLP framing."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from emsrisk_core.formats.hospital.hl7.message_parser import ORDER_MESSAGE_TYPES, parse_hl7_message
from emsrisk_core.formats.hospital.partial_records import (
    HospitalFileReader,
    PartialRecord,
    build_rejection,
)
from emsrisk_core.formats.tables.file_io import MAX_LINE_CHARS, open_text_file
from schemas.errors import UserError

MAX_MESSAGE_CHARS = 1_000_000

_FRAMING_CHARACTER_PATTERN = re.compile("[\x0b\x1c\x1a\ufeff\0]")
_ENVELOPE_SEGMENT_NAMES = ("FHS", "BHS", "BTS", "FTS")
# Splits files that were concatenated without a line terminator.
_MESSAGE_START_PATTERN = re.compile(r"(?=MSH\|\^~\\&)")
_ORDER_MESSAGE_PATTERN = re.compile(
    rf"MSH(.)(?:(?:(?!\1).)*\1){{7}}({'|'.join(ORDER_MESSAGE_TYPES)})"
)


class Hl7Reader(HospitalFileReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.column_names_by_field = {"all": "(HL7 v2 messages)"}
        self.has_multirow_encounters = any(
            _ORDER_MESSAGE_PATTERN.match(segment) for _, segment in self._iter_segments()
        )

    def __iter__(self) -> Iterator[PartialRecord]:
        self.invalid_value_counts.clear()
        tracked_encounter_keys: set[tuple[str, str]] = set()
        for line_number, segments in self._iter_messages():
            if sum(map(len, segments)) > MAX_MESSAGE_CHARS:
                reason = f"the message is over {MAX_MESSAGE_CHARS:,} characters"
                yield PartialRecord(line_number, build_rejection(reason))
            else:
                yield parse_hl7_message(
                    line_number,
                    "\r".join(segments),
                    tracked_encounter_keys,
                    self.invalid_value_counts,
                )

    def _iter_messages(self) -> Iterator[tuple[int, list[str]]]:
        start_line_number, char_count = 0, 0
        message_segments: list[str] = []
        for line_number, segment in self._iter_segments():
            if segment.startswith("MSH"):
                if message_segments:
                    yield start_line_number, message_segments
                start_line_number, char_count, message_segments = line_number, 0, []
            # Text before the first MSH is ignored, except for segments of a truncated message.
            is_message_segment = start_line_number or segment.startswith(("PID", "PV1"))
            if is_message_segment and char_count <= MAX_MESSAGE_CHARS:
                message_segments.append(segment)
                char_count += len(segment)
        if not start_line_number:
            raise UserError(f"{self.path.name} is not a valid HL7 v2 file: it has no MSH segment.")
        yield start_line_number, message_segments

    def _iter_segments(self) -> Iterator[tuple[int, str]]:
        with open_text_file(self.path) as file:
            lines = iter(partial(file.readline, MAX_LINE_CHARS + 1), "")
            for line_number, line in enumerate(lines, 1):
                if len(line) > MAX_LINE_CHARS:
                    raise UserError(
                        f"{self.path.name}:{line_number}: the segment is over {MAX_LINE_CHARS:,} "
                        "characters. Export the messages without attached documents."
                    )
                unframed_line = _FRAMING_CHARACTER_PATTERN.sub("", line)
                for segment in map(str.strip, _MESSAGE_START_PATTERN.split(unframed_line)):
                    if segment and not segment.startswith(_ENVELOPE_SEGMENT_NAMES):
                        yield line_number, segment
