"""Converts a row of a dispatch table to an event."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

from emsrisk_core.formats.dispatch.cell_values import (
    CLEANER_BY_FIELD,
    PARSER_BY_FIELD,
    clean_cell,
    parse_age,
    parse_identifier,
    split_full_name,
)
from emsrisk_core.formats.dispatch.column_aliases import UTC_SUFFIX_PATTERN
from emsrisk_core.formats.dispatch.layout import FALLBACK_TIME_FIELD, ColumnIndexesByField
from emsrisk_core.formats.dispatch.timestamps import (
    DateOrderError,
    parse_birth_date,
    parse_time_of_day,
    parse_timestamp,
)
from schemas.events import Cause, Event, Rejection, convert_to_epoch_seconds

# Fields that Event lacks, each with the Event field that it fills when that is empty.
TARGET_FIELD_BY_FALLBACK_FIELD = {
    "public_insurance": "insurance",
    "transfer": "call_type",
    "standby": "call_type",
}

_ID_FIELDS = ("incident_id", "patient_id", "record_id")
_SEPARATELY_PARSED_FIELDS = {
    *_ID_FIELDS,
    "dispatched_at",
    "updated_at",
    "birth_date",
    "full_name",
    "age_units",
    FALLBACK_TIME_FIELD,
}
FOOTER_PATTERN = re.compile(
    r"\W*((grand |sub)?totals?|page \d|end of|printed|\d+ (rows|records))\b", re.I
)
_INVALID_VALUE = sentinel("_INVALID_VALUE")
_MAX_CACHE_SIZE = 4_096
_DIGIT_PATTERN = re.compile(r"\d")


class DispatchRowParser:
    """Parses the rows of one table. Raises DateOrderError if a date contradicts `day_first`."""

    def __init__(
        self,
        header: Sequence[str],
        layout: ColumnIndexesByField,
        day_first: bool,
        timezone: tzinfo | None,
    ) -> None:
        self.invalid_value_counts: Counter[str] = Counter()
        self.birth_date_count = 0
        self.swapped_birth_date_count = 0
        self._day_first = day_first
        self._timezone = timezone or UTC
        self._dispatch_time_indexes = layout["dispatched_at"]
        self._index_by_field = {
            field: column_indexes[0] for field, column_indexes in layout.items()
        }
        self._utc_column_indexes = {
            index for index, name in enumerate(header) if UTC_SUFFIX_PATTERN.search(name)
        }
        self._id_columns = [
            (field, self._index_by_field[field]) for field in _ID_FIELDS if field in layout
        ]
        self._scalar_columns = [
            (TARGET_FIELD_BY_FALLBACK_FIELD.get(field, field), index, _CellValueCache(field))
            for field, index in reversed(self._index_by_field.items())
            if field not in _SEPARATELY_PARSED_FIELDS
        ]

    def parse_row(self, cells: Sequence[str]) -> Event | Rejection:
        try:
            fields: dict[str, Any] = {"dispatched_at": self._parse_dispatch_time(cells)}
        except DateOrderError:
            raise
        except ValueError:
            if FOOTER_PATTERN.match(next(filter(str.strip, cells))):
                return Rejection(cause=Cause.INVALID, reason="a total or a footer, not a call")
            is_blank = not clean_cell(cells[self._dispatch_time_indexes[0]])
            error_message = (
                "is blank" if is_blank else "is not a date and time, such as 2026-03-01 14:05"
            )
            return Rejection(cause=Cause.BAD_TIME, reason=f"dispatched_at: {error_message}")
        if rejection := self._add_identity_fields(fields, cells):
            return rejection
        self._add_optional_fields(fields, cells)
        if "incident_id" not in fields:
            fields["incident_id"] = _derive_incident_id(fields, self._timezone)
        return Event.model_validate(fields)

    def _parse_dispatch_time(self, cells: Sequence[str]) -> datetime:
        column_indexes = self._dispatch_time_indexes
        text = clean_cell(cells[column_indexes[0]])
        if not text and FALLBACK_TIME_FIELD in self._index_by_field:
            column_indexes = (self._index_by_field[FALLBACK_TIME_FIELD],)
            text = clean_cell(cells[column_indexes[0]])
        timestamp = parse_timestamp(text, self._day_first)
        if len(column_indexes) == 2 and (time_text := clean_cell(cells[column_indexes[1]])):
            timestamp = datetime.combine(timestamp, parse_time_of_day(time_text))
        if self._utc_column_indexes:
            return self._apply_column_timezone(timestamp, column_indexes)
        return timestamp

    def _apply_column_timezone(
        self, timestamp: datetime, column_indexes: Sequence[int]
    ) -> datetime:
        """Set UTC on a naive `timestamp` if a column name at `column_indexes` ends in UTC."""
        if timestamp.tzinfo or self._utc_column_indexes.isdisjoint(column_indexes):
            return timestamp
        return timestamp.replace(tzinfo=UTC)

    def _add_identity_fields(
        self, fields: dict[str, Any], cells: Sequence[str]
    ) -> Rejection | None:
        identifiers = [(field, clean_cell(cells[index])) for field, index in self._id_columns]
        name_index = self._index_by_field.get("full_name")
        if name_index is not None and (name := clean_cell(cells[name_index])):
            if _DIGIT_PATTERN.search(name):
                identifiers.append(("patient_id", name))
            else:
                fields["first_name"], fields["last_name"] = split_full_name(name)
        for field, text in identifiers:
            if text and field not in fields:
                try:
                    fields[field] = parse_identifier(text)
                except ValueError as error:
                    return Rejection(cause=Cause.INVALID, reason=f"{field}: {error}")
        return None

    def _add_optional_fields(self, fields: dict[str, Any], cells: Sequence[str]) -> None:
        for field, index, value_cache in self._scalar_columns:
            value = value_cache[cells[index]]
            if value is _INVALID_VALUE:
                self.invalid_value_counts[field] += 1
            elif value is not None:
                fields[field] = value
        if "age_units" in self._index_by_field and "age" in self._index_by_field:
            self._apply_age_units(fields, cells)
        if "birth_date" in self._index_by_field:
            self._add_birth_date(fields, clean_cell(cells[self._index_by_field["birth_date"]]))
        if "updated_at" in self._index_by_field:
            self._add_updated_at(fields, clean_cell(cells[self._index_by_field["updated_at"]]))

    def _apply_age_units(self, fields: dict[str, Any], cells: Sequence[str]) -> None:
        if "age" in fields and (units := clean_cell(cells[self._index_by_field["age_units"]])):
            try:
                fields["age"] = parse_age(f"{fields.pop('age')} {units}")
            except ValueError:
                self.invalid_value_counts["age"] += 1

    def _add_birth_date(self, fields: dict[str, Any], text: str) -> None:
        if not text:
            return
        self.birth_date_count += 1
        dispatch_date = fields["dispatched_at"].date()
        age = fields.get("age")
        try:
            fields["birth_date"] = parse_birth_date(text, self._day_first, dispatch_date, age)
        except ValueError as error:
            self.swapped_birth_date_count += isinstance(error, DateOrderError)
            self.invalid_value_counts["birth_date"] += 1

    def _add_updated_at(self, fields: dict[str, Any], text: str) -> None:
        if not text:
            return
        try:
            timestamp = parse_timestamp(text, self._day_first)
            column_indexes = [self._index_by_field["updated_at"]]
            fields["updated_at"] = self._apply_column_timezone(timestamp, column_indexes)
        except DateOrderError:
            raise
        except ValueError:
            self.invalid_value_counts["updated_at"] += 1


class _CellValueCache(dict[str, object]):
    """Parsed value by cell text. Caches the first _MAX_CACHE_SIZE distinct cells of a column."""

    def __init__(self, field: str) -> None:
        self._cleaner = CLEANER_BY_FIELD.get(field, clean_cell)
        self._parser = PARSER_BY_FIELD.get(field, str)

    def __missing__(self, cell: str) -> object:
        try:
            value = self._parser(text) if (text := self._cleaner(cell)) else None
        except ValueError:
            value = _INVALID_VALUE
        if len(self) < _MAX_CACHE_SIZE:
            self[cell] = value
        return value


def _derive_incident_id(fields: dict[str, Any], timezone: tzinfo) -> str:
    """Hash `dispatched_at` with the identity in `fields`, or with the location if it has none."""
    timestamp = int(convert_to_epoch_seconds(fields["dispatched_at"], timezone))
    if patient_id := fields.get("patient_id"):
        identity_parts = [patient_id.lstrip("0") if patient_id.isdigit() else patient_id]
    elif fields.get("last_name"):
        identity_parts = [
            fields.get(field, "") for field in ("first_name", "last_name", "birth_date")
        ]
    else:
        identity_parts = [
            fields.get(field, "") for field in ("address", "zip_code", "dispatch_reason")
        ]
    key = "|".join(map(str, [timestamp, *identity_parts]))
    return "derived-" + hashlib.blake2b(key.casefold().encode(), digest_size=10).hexdigest()
