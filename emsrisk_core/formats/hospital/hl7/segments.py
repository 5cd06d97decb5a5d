"""Accessors of a parsed HL7 v2 message that return "" for absent segments and fields."""

import re
from datetime import datetime
from typing import Any

import hl7

from emsrisk_core.formats.dispatch.timestamps import parse_timestamp

# The library logs the full text of a field with an invalid escape, which can be patient data.
hl7.util.logger.disabled = True

_TIMESTAMP_PATTERN = re.compile(r"(\d{8})(\d\d)?(\d\d)?(\d\d)?(?:\.\d+)?(Z|[+-]\d{4})?")
_REPEATED_ESCAPE_PATTERN = re.compile(r"\.(sp|in|ti|sk|br|ce|fi|nf)[+-]?\d+")


class Hl7Segment:
    def __init__(self, fields: Any = (), message: Any = None) -> None:
        self._fields = fields
        self._message = message
        self.name = str(fields[0]) if fields else ""

    def get_text(
        self, field: int, component: int = 1, repetition: int = 0, subcomponent: int = 1
    ) -> str:
        """Return a value by its HL7 position: PID-5.2 is `get_text(5, 2)`."""
        node = self._fields
        for index in (field, repetition, component - 1, subcomponent - 1):
            if isinstance(node, str):
                node = "" if index else node
            else:
                node = node[index] if index < len(node) else ""
        if node and self._message.esc in node:
            node = self._message.unescape(_REPEATED_ESCAPE_PATTERN.sub(".br", node))
        return "" if node == '""' else str(node).strip()

    def get_repetition_indexes(self, field: int) -> range:
        return range(len(self._fields[field]) if field < len(self._fields) else 0)

    def get_code(self, field: int) -> str:
        """Return the identifier (component 1) of `field`, or component 2 if that is empty."""
        return (self.get_text(field) or self.get_text(field, 2))[:200]

    def get_display_text(self, field: int) -> str:
        return (self.get_text(field, 2) or self.get_text(field))[:200]

    def parse_timestamp(self, field: int) -> datetime | None:
        """Return None if `field` is empty. A ValueError names the field but not its value."""
        if not (text := self.get_text(field)):
            return None
        if match := _TIMESTAMP_PATTERN.fullmatch(text):
            text = "{}{}{}{}".format(*match.groups("00")) + (match[5] or "")
        try:
            return parse_timestamp(text, day_first=False)
        except ValueError, OverflowError:
            raise ValueError(
                f"{self.name}-{field}: is not a timestamp, such as 202603011405"
            ) from None


class Hl7Message:
    def __init__(self, text: str) -> None:
        try:
            parsed_message = hl7.parse(text)
        except hl7.HL7Exception, AssertionError, IndexError, ValueError:
            raise ValueError("the message does not begin with a complete MSH segment") from None
        self.segments = [Hl7Segment(fields, parsed_message) for fields in parsed_message]

    def get_segments(self, name: str) -> list[Hl7Segment]:
        return [segment for segment in self.segments if segment.name == name]

    def __getitem__(self, name: str) -> Hl7Segment:
        return next(iter(self.get_segments(name)), Hl7Segment())
