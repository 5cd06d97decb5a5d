"""Converts a row of a hospital table to an encounter, an encounter detail or a member."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

from emsrisk_core.formats.dispatch.cell_values import (
    CLEANER_BY_FIELD,
    clean_cell,
    parse_identifier,
    split_full_name,
)
from emsrisk_core.formats.dispatch.column_aliases import UTC_SUFFIX_PATTERN
from emsrisk_core.formats.dispatch.reader import TableFile
from emsrisk_core.formats.dispatch.row_parser import FOOTER_PATTERN
from emsrisk_core.formats.dispatch.timestamps import (
    DateOrderError,
    parse_birth_date,
    parse_time_of_day,
)
from emsrisk_core.formats.hospital.cell_parsers import (
    build_field_parsers,
    parse_code_list,
    parse_timestamp_cached,
)
from emsrisk_core.formats.hospital.claims import (
    ClaimLineIdGenerator,
    build_claim_detail,
    has_emergency_code,
    infer_encounter_kind,
)
from emsrisk_core.formats.hospital.coded_values import (
    OUTPATIENT_KIND,
    parse_encounter_kind,
    parse_measurements,
)
from emsrisk_core.formats.hospital.column_aliases import (
    ALIASES_BY_SCALAR_FIELD,
    ALIASES_BY_SOCIAL_FIELD,
    ALIASES_BY_TIMESTAMP_FIELD,
    LINE_COST_ALIASES,
    PATTERNS_BY_LIST_FIELD,
)
from emsrisk_core.formats.hospital.layout import (
    KIND_FROM_CLAIM_CODES,
    VITAL_SIGN_FIELDS,
    HospitalTableLayout,
)
from emsrisk_core.formats.hospital.partial_records import (
    DEFAULT_DIAGNOSIS_RANK,
    PartialRecord,
    derive_encounter_id,
    validate_event_fields,
)
from schemas.events import Cause, Rejection

type FieldValues = dict[str, Any]

_ID_FIELDS = ("encounter_id", "mrn", "patient_id")
_TIMESTAMP_FIELDS = (*ALIASES_BY_TIMESTAMP_FIELD, "updated_at")


class _RowRejectedError(Exception):
    def __init__(self, reason: str, cause: Cause = Cause.INVALID) -> None:
        self.rejection = Rejection(cause=cause, reason=reason)


class HospitalRowParser:
    """Parses one pass over a table. Raises DateOrderError if a date contradicts `day_first`."""

    def __init__(
        self, table: TableFile, layout: HospitalTableLayout, has_multirow_encounters: bool
    ) -> None:
        self.invalid_value_counts: Counter[str] = Counter()
        self.birth_date_count = self.swapped_birth_date_count = 0
        self._layout = layout
        self._day_first = table.day_first
        parsers_by_field = build_field_parsers(layout, table.day_first)
        self._scalar_columns = [
            (field, layout.indexes_by_field[field][0], parsers_by_field.get(field, str))
            for field in ALIASES_BY_SCALAR_FIELD
            if layout.has_any_field(field)
            and field not in (*_ID_FIELDS, *_TIMESTAMP_FIELDS, "service")
        ]
        self._list_fields = [
            field for field in (*PATTERNS_BY_LIST_FIELD, "service") if layout.has_any_field(field)
        ]
        self._vital_sign_fields = [
            field for field in VITAL_SIGN_FIELDS if layout.has_any_field(field)
        ]
        self._utc_column_indexes = {
            index for index, name in enumerate(table.header) if UTC_SUFFIX_PATTERN.search(name)
        }
        self._has_line_costs = layout.get_column_name("cost") in LINE_COST_ALIASES
        self._line_id_generator = ClaimLineIdGenerator()
        self._uses_diagnosis_ranks = has_multirow_encounters and not layout.has_any_field(
            "updated_at"
        )

    def parse_row(self, line_number: int, cells: Sequence[str]) -> PartialRecord:
        try:
            return self._build_partial_record(line_number, cells)
        except _RowRejectedError as error:
            return PartialRecord(line_number, error.rejection)

    def _build_partial_record(self, line_number: int, cells: Sequence[str]) -> PartialRecord:
        fields = (
            self._parse_id_fields(cells)
            | self._parse_scalar_fields(cells)
            | self._parse_timestamp_fields(cells)
        )
        self._add_patient_fields(fields)
        for field in self._list_fields:
            column_indexes = self._layout.indexes_by_field[field]
            fields[field] = [
                code for index in column_indexes for code in parse_code_list(cells[index])
            ]
        self._add_measurements(fields, cells)
        kind = fields["kind"] = self._resolve_kind(fields)
        if kind == "coverage":
            if not fields.keys() & {"mrn", "patient_id", "last_name"}:
                raise _RowRejectedError("mrn: is blank, as are patient_id and last_name")
            return PartialRecord(line_number, validate_event_fields(fields))
        is_claim_line = self._has_line_costs or self._layout.uses_claim_codes
        claim_line_id = self._line_id_generator.generate_id(fields) if is_claim_line else None
        cost_component_id = claim_line_id if self._has_line_costs else fields.get("segment")
        rank = fields.get("rank", DEFAULT_DIAGNOSIS_RANK + (fields.get("segment", "1") != "1"))
        rank = rank if self._uses_diagnosis_ranks else None
        if kind == OUTPATIENT_KIND and not is_claim_line:
            id_fields = {field: fields.get(field) for field in ("encounter_id", "facility", "mrn")}
            result = validate_event_fields(id_fields) if id_fields["encounter_id"] else None
            return PartialRecord(line_number, result, is_skipped=True)
        if is_skipped := kind == OUTPATIENT_KIND:
            result = build_claim_detail(fields)
        else:
            self._ensure_encounter_time_and_id(fields)
            result = validate_event_fields(fields)
        is_detail = is_skipped or self._layout.is_detail_table
        return PartialRecord(
            line_number,
            result,
            is_skipped,
            is_detail,
            rank,
            cost_component_id,
            claim_line_id=claim_line_id,
        )

    def _parse_id_fields(self, cells: Sequence[str]) -> FieldValues:
        fields = {}
        for field in filter(self._layout.has_any_field, _ID_FIELDS):
            try:
                if text := clean_cell(cells[self._layout.indexes_by_field[field][0]]):
                    fields[field] = parse_identifier(text)
                if FOOTER_PATTERN.match(text) or text.startswith("```"):
                    raise _RowRejectedError("a total or a footer, not a record")
            except ValueError as error:
                raise _RowRejectedError(f"{field}: {error}") from None
        return fields

    def _parse_scalar_fields(self, cells: Sequence[str]) -> FieldValues:
        fields = {}
        for field, index, parse_value in self._scalar_columns:
            try:
                if text := CLEANER_BY_FIELD.get(field, clean_cell)(cells[index]):
                    fields[field] = parse_value(text)
            except DateOrderError:
                raise
            except ValueError, OverflowError:
                if field.startswith("covered"):  # a null date would mean unbounded coverage
                    raise _RowRejectedError(f"{field}: is not a date", Cause.BAD_TIME) from None
                self.invalid_value_counts[field] += 1
        return fields

    def _parse_timestamp_fields(self, cells: Sequence[str]) -> FieldValues:
        fields = {}
        for field in filter(self._layout.has_any_field, _TIMESTAMP_FIELDS):
            column_indexes = self._layout.indexes_by_field[field]
            date_text, *time_texts = (clean_cell(cells[index]) for index in column_indexes)
            if not date_text:
                continue
            try:
                timestamp = parse_timestamp_cached(date_text, self._day_first)
                if any(time_texts):
                    timestamp = datetime.combine(timestamp, parse_time_of_day(time_texts[0]))
            except DateOrderError:
                raise
            except ValueError, OverflowError:
                if field == "updated_at":
                    self.invalid_value_counts[field] += 1
                    continue
                error_message = "is not a date and time, such as 2026-03-01 14:05"
                raise _RowRejectedError(f"{field}: {error_message}", Cause.BAD_TIME) from None
            is_utc = not timestamp.tzinfo and not self._utc_column_indexes.isdisjoint(
                column_indexes
            )
            fields[field] = timestamp.replace(tzinfo=UTC) if is_utc else timestamp
        return fields

    def _add_patient_fields(self, fields: FieldValues) -> None:
        if name := fields.pop("full_name", None):
            if any(map(str.isdigit, name)):
                fields.setdefault("mrn", name)
            elif "last_name" not in fields:
                fields["first_name"], fields["last_name"] = split_full_name(name)
        if birth_date_text := fields.pop("birth_date", None):
            self.birth_date_count += 1
            reference_date = fields["arrived_at"].date() if "arrived_at" in fields else date.today()
            try:
                age = fields.get("age")
                fields["birth_date"] = parse_birth_date(
                    birth_date_text, self._day_first, reference_date, age
                )
            except (ValueError, OverflowError) as error:
                self.swapped_birth_date_count += isinstance(error, DateOrderError)
                self.invalid_value_counts["birth_date"] += 1
        fields["social"] = {
            name: fields.pop(name) for name in ALIASES_BY_SOCIAL_FIELD if name in fields
        }

    def _add_measurements(self, fields: FieldValues, cells: Sequence[str]) -> None:
        """Add vital signs from wide columns, and a long table's measurement as a lab result."""
        indexes_by_field = self._layout.indexes_by_field
        measurements = [
            ("vitals", vital_sign, clean_cell(cells[indexes_by_field[vital_sign][0]]))
            for vital_sign in self._vital_sign_fields
        ]
        measurements.append(("labs", fields.pop("measure", ""), fields.pop("value", "")))
        reported_at = fields.pop("reported_at", None)
        for field, code, text in measurements:
            try:
                for name, value in parse_measurements(code, text) if code and text else ():
                    measurement = {"code": name, "value": value, "at": reported_at}
                    fields.setdefault(field, []).append(measurement)
            except ValueError:
                self.invalid_value_counts[field] += 1

    def _resolve_kind(self, fields: FieldValues) -> str | None:
        layout = self._layout
        if layout.is_member_table:
            return "coverage"
        if layout.is_detail_table:
            return None
        if "kind" in fields:
            try:
                kind = parse_encounter_kind(fields["kind"])
            except ValueError as error:
                raise _RowRejectedError(f"kind: {error}") from None
            return "emergency" if kind == OUTPATIENT_KIND and has_emergency_code(fields) else kind
        if layout.has_any_field("kind"):
            if "arrived_at" in fields:
                raise _RowRejectedError("kind: is blank")
            return None
        if layout.default_kind == KIND_FROM_CLAIM_CODES:
            return infer_encounter_kind(fields)
        return layout.default_kind

    def _ensure_encounter_time_and_id(self, fields: FieldValues) -> None:
        timestamp = fields.get("arrived_at") or fields.get("discharged_at")
        # Only tables in the Encounter schema mix detail rows with encounter rows.
        is_detail = self._layout.is_detail_table or (
            not fields["kind"] and self._layout.get_column_name("kind") == "kind"
        )
        if not (timestamp or is_detail or fields.get("void")):
            raise _RowRejectedError("arrived_at: is blank", Cause.BAD_TIME)
        if "encounter_id" not in fields:
            if not (timestamp and (derived_id := derive_encounter_id(fields, timestamp))):
                raise _RowRejectedError(
                    "encounter_id: is blank, and deriving it requires a patient identity and a time"
                )
            fields["encounter_id"] = derived_id
