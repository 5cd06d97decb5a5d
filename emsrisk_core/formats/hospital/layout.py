"""Detects the columns of each field in a hospital table, and the type of its rows."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import digits

from emsrisk_core.formats.dispatch.cell_values import clean_cell
from emsrisk_core.formats.dispatch.column_aliases import normalize_column_name
from emsrisk_core.formats.dispatch.layout import find_column_by_name
from emsrisk_core.formats.dispatch.reader import ReadOptions, TableFile
from emsrisk_core.formats.dispatch.timestamps import parse_timestamp
from emsrisk_core.formats.hospital.column_aliases import (
    ADMISSION_ALIASES,
    ALIASES_BY_SCALAR_FIELD,
    ALIASES_BY_TIMESTAMP_FIELD,
    ED_ARRIVAL_ALIASES,
    GENERIC_ALIASES_BY_COVERAGE_FIELD,
    KNOWN_ALIASES,
    MAPPABLE_FIELDS,
    NUMBERED_PATTERNS_BY_LIST_FIELD,
    PATTERNS_BY_LIST_FIELD,
    PRINCIPAL_DIAGNOSIS_PATTERN,
    SERVICE_DATE_ALIASES,
    SHARED_ID_ALIASES,
    VITAL_SIGN_BY_ALIAS,
)

type ColumnIndexes = tuple[int, ...]

ENCOUNTER_KINDS = ("emergency", "inpatient")
KIND_FROM_CLAIM_CODES = "by each claim's DRG or emergency codes"
VITAL_SIGN_FIELDS = tuple(dict.fromkeys(VITAL_SIGN_BY_ALIAS.values()))
_DETAIL_FIELDS = {
    *PATTERNS_BY_LIST_FIELD,
    *VITAL_SIGN_FIELDS,
    "value",
    "acuity",
    "cost",
    "disposition",
}
# Assigns a column named only "code" to a field, by a keyword in the file name.
_FILE_NAME_PATTERN_BY_FIELD = {
    "diagnoses": "diag|dx|condition",
    "medications": "med|drug|rx",
    "procedures": "proc",
    "orders": "order",
    "measure": "lab|vital|observation|result",
}
_HEADER_ALIASES = {name: name for name in (*KNOWN_ALIASES, "icdcode", "diagnosis", "code")}


def open_hospital_table(path: Path, options: ReadOptions) -> TableFile:
    return TableFile(path, _HEADER_ALIASES | dict(options.mapping), bool(options.day_first))


def find_mapped_columns(field: str, column: str, header: Sequence[str]) -> ColumnIndexes:
    """Resolve `column`, which can be DATE+TIME for a timestamp, or A+B+C or PREFIX* for a list."""
    if indexes := find_column_by_name(column, header):
        return indexes
    if field in PATTERNS_BY_LIST_FIELD and column.endswith("*"):
        prefix = normalize_column_name(column[:-1])
        return tuple(
            index
            for index, name in enumerate(header)
            if normalize_column_name(name).startswith(prefix)
        )
    part_indexes = [find_column_by_name(part, header) for part in column.split("+")]
    allows_multiple_columns = field in PATTERNS_BY_LIST_FIELD or (
        field in (*ALIASES_BY_TIMESTAMP_FIELD, "dispatched_at") and len(part_indexes) == 2
    )
    return sum(part_indexes, ()) if allows_multiple_columns and all(part_indexes) else ()


class HospitalTableLayout:
    """The columns of each field. Mapped columns that the table lacks are ignored."""

    def __init__(self, table: TableFile, mapping: Mapping[str, str]) -> None:
        self._table = table
        self._normalized_names = [normalize_column_name(column) for column in table.header]
        self._normalized_file_name = " ".join(re.findall("[a-z]+", table.path.name.casefold()))
        self.mapped_indexes_by_field = {
            field: indexes
            for field, column in mapping.items()
            if field in MAPPABLE_FIELDS
            and column
            and (indexes := find_mapped_columns(field, column, table.header))
        }
        self.indexes_by_field: dict[str, ColumnIndexes] = {
            field: () for field, column in mapping.items() if not column
        }
        self.indexes_by_field |= self.mapped_indexes_by_field
        self._assign_all_columns()
        self.indexes_by_field = {
            field: indexes for field, indexes in self.indexes_by_field.items() if indexes
        }
        self.has_encounter_times = self.has_any_field("arrived_at", "discharged_at")
        self.is_detail_table = (
            not self.has_encounter_times
            and self.has_any_field("encounter_id")
            and self.has_any_field(*_DETAIL_FIELDS)
        )
        self.is_member_table = not self.has_encounter_times and not self.has_any_field(
            "encounter_id"
        )
        self.is_claims_table = self.get_column_name("arrived_at") in SERVICE_DATE_ALIASES or any(
            self.get_column_name(field).startswith(("claim", "clm"))
            for field in ("encounter_id", "kind")
        )
        self.default_kind = (
            mapping["kind"]
            if mapping.get("kind") in ENCOUNTER_KINDS
            else self._infer_default_kind()
        )
        self.uses_claim_codes = self.default_kind == KIND_FROM_CLAIM_CODES or (
            self.is_claims_table and self.has_any_field("kind")
        )

    def has_any_field(self, *fields: str) -> bool:
        return any(self.indexes_by_field.get(field) for field in fields)

    def get_column_name(self, field: str) -> str:
        indexes = self.indexes_by_field.get(field)
        return self._normalized_names[indexes[0]] if indexes else ""

    def get_sample_values(self, index: int) -> list[str]:
        return [cells[index] for cells in self._table.sample_rows if index < len(cells)]

    def _find_unassigned_columns(self, aliases: Sequence[str]) -> list[int]:
        assigned_indexes = {
            index for indexes in self.indexes_by_field.values() for index in indexes
        }
        index_by_name = {
            name: index
            for index, name in reversed(list(enumerate(self._normalized_names)))
            if index not in assigned_indexes
        }
        return [index_by_name[name] for name in dict.fromkeys(aliases) if name in index_by_name]

    def _assign_column(self, field: str, aliases: Sequence[str]) -> None:
        if field not in self.indexes_by_field and (
            indexes := self._find_unassigned_columns(aliases)
        ):
            self.indexes_by_field[field] = (indexes[0],)

    def _assign_all_columns(self) -> None:
        if "gsn" in self._normalized_names:  # MIMIC medication tables
            self._assign_column("medications", ["name"])
        if "icdcode" in self._normalized_names and "proc" in self._normalized_file_name:
            self._assign_column("procedures", ["icdcode"])
        self.indexes_by_field.setdefault(
            "service", tuple(self._find_unassigned_columns(ALIASES_BY_SCALAR_FIELD["service"]))
        )
        for field, aliases in ALIASES_BY_SCALAR_FIELD.items():
            self._assign_column(field, aliases)
        if (
            self.get_column_name("mrn") in SHARED_ID_ALIASES
            and self.get_column_name("facility") != "facility"
        ):
            self.indexes_by_field["facility"] = self.mapped_indexes_by_field.get("facility", ())
        for field in PATTERNS_BY_LIST_FIELD:
            self.indexes_by_field.setdefault(field, self._find_list_columns(field))
        for field in VITAL_SIGN_FIELDS:
            aliases = [alias for alias, name in VITAL_SIGN_BY_ALIAS.items() if name == field]
            self._assign_column(field, aliases)
        self._assign_generic_code_column()
        if not self.has_any_field(*_DETAIL_FIELDS, "encounter_id"):
            for field, aliases in GENERIC_ALIASES_BY_COVERAGE_FIELD.items():
                self._assign_column(field, aliases)
        self._assign_timestamp_columns()

    def _assign_generic_code_column(self) -> None:
        if self.has_any_field("value"):
            self._assign_column("measure", ["code", "label"])
        elif not self.has_any_field(*PATTERNS_BY_LIST_FIELD):
            for field, pattern in _FILE_NAME_PATTERN_BY_FIELD.items():
                if re.search(rf"\b({pattern})", self._normalized_file_name) and (
                    indexes := self._find_unassigned_columns(["code"])
                ):
                    self.indexes_by_field[field] = (indexes[0],)
        if not (self.has_any_field("measure") and self.has_any_field("value")):
            self.indexes_by_field |= {"measure": (), "value": ()}
        if self.has_any_field("value") and self.has_any_field("encounter_id"):
            # In a measurement table, "name" is the name of the test, not of the patient.
            self.indexes_by_field["full_name"] = self.mapped_indexes_by_field.get("full_name", ())

    def _find_list_columns(self, field: str) -> ColumnIndexes:
        for pattern in NUMBERED_PATTERNS_BY_LIST_FIELD[field]:
            if indexes := [
                index
                for index in self._find_unassigned_columns(self._normalized_names)
                if pattern.fullmatch(self._normalized_names[index])
            ]:
                # If code columns exist, text columns are their descriptions and are ignored.
                code_indexes = [
                    index
                    for index in indexes
                    if not _is_description_column(self.get_sample_values(index))
                ]
                if code_indexes and field not in ("medications", "orders"):
                    indexes = code_indexes
                return tuple(sorted(indexes, key=self._get_column_sort_key))
        return ()

    def _get_column_sort_key(self, index: int) -> tuple[bool, int, int]:
        """Sort the principal diagnosis first, then by stem and number, so DX2 precedes DX10."""
        name = self._normalized_names[index]
        stem = name.rstrip(digits)
        stem_index = [column.rstrip(digits) for column in self._normalized_names].index(stem)
        is_principal = PRINCIPAL_DIAGNOSIS_PATTERN.fullmatch(name)
        return not is_principal, stem_index, int(name[len(stem) :] or 0)

    def _assign_timestamp_columns(self) -> None:
        # In a detail table, start and end times belong to the detail, not to the encounter.
        has_detail_timestamps = self.has_any_field("encounter_id") and (
            self.has_any_field("value")
            or (
                self.has_any_field("medications", "procedures", "orders")
                and not self.has_any_field("diagnoses")
            )
            or re.search(
                rf"\b({_FILE_NAME_PATTERN_BY_FIELD['diagnoses']})", self._normalized_file_name
            )
        )
        ignores_start_and_end = has_detail_timestamps and not self.has_any_field(
            "kind", "disposition", "cost"
        )
        for field, aliases in ALIASES_BY_TIMESTAMP_FIELD.items():
            if ignores_start_and_end:
                aliases = [name for name in aliases if not re.match("start|end|stop", name)]
            if field != "reported_at" or self.has_any_field("value", *VITAL_SIGN_FIELDS):
                indexes = self._find_unassigned_columns(aliases)
                self.indexes_by_field.setdefault(field, self._select_timestamp_columns(indexes))

    def _select_timestamp_columns(self, column_indexes: Sequence[int]) -> ColumnIndexes:
        """Return a timestamp column, or a date and a time column, classified by the sample rows."""
        column_names = self._normalized_names
        date_indexes = [
            index for index in column_indexes if any(map(_is_date, self.get_sample_values(index)))
        ]
        if not date_indexes:
            return tuple(
                index
                for index in column_indexes
                if re.search("(at|date|time|dt)$", column_names[index])
            )[:1]
        date_index = date_indexes[0]
        stem = re.sub("^dateof|(date|dt)$", "", column_names[date_index])
        time_index = next(
            (
                index
                for index in column_indexes
                if column_names[index] in (stem + "time", stem + "tm")
            ),
            None,
        )
        if time_index is None:
            return (date_index,)
        return (time_index,) if time_index in date_indexes else (date_index, time_index)

    def _infer_default_kind(self) -> str:
        """Infer the encounter kind for a table that has no kind column."""
        arrival_column = self.get_column_name("arrived_at")
        if arrival_column in ED_ARRIVAL_ALIASES or "keyed" in self._normalized_names:
            return "emergency"
        if re.search(r"\b(ed|er|emergency|edvisits|sedd|neds)\b", self._normalized_file_name):
            return "emergency"
        if re.search(r"\b(ip|inpatients?|admissions|sid)\b", self._normalized_file_name):
            return "inpatient"
        if self.has_any_field("acuity"):
            return "emergency"
        has_codes = self.has_any_field("service", "procedures")
        has_admission_column = arrival_column in ADMISSION_ALIASES
        if (
            self.is_claims_table
            and self.has_any_field("drg")
            and (has_codes or not has_admission_column)
        ):
            return KIND_FROM_CLAIM_CODES
        if has_admission_column or self.has_any_field("drg"):
            return "inpatient"
        if arrival_column in SERVICE_DATE_ALIASES and has_codes:
            return KIND_FROM_CLAIM_CODES
        return "emergency"


def _is_description_column(cells: Sequence[str]) -> bool:
    values = list(filter(None, map(clean_cell, cells)))
    return bool(values) and not any(re.match(r"\W*[A-Za-z]{0,2}\d", text) for text in values)


def _is_date(text: str) -> bool:
    """Accept any year after 1900, because de-identified datasets shift dates by centuries."""
    for day_first in (False, True):
        try:
            return parse_timestamp(text.strip(), day_first).year > 1900
        except ValueError, OverflowError:
            continue
    return False
