"""Detects a file's format, and whether it has hospital or EMS data, from its first rows."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from emsrisk_core.formats.dispatch.column_aliases import (
    DISPATCH_TIME_ALIASES,
    normalize_column_name,
    parse_aliases,
)
from emsrisk_core.formats.dispatch.reader import ReadOptions, TableFile
from emsrisk_core.formats.dispatch.timestamps import has_date
from emsrisk_core.formats.hospital.column_aliases import (
    ALIASES_BY_COVERAGE_FIELD,
    ALIASES_BY_SOCIAL_FIELD,
    ED_ARRIVAL_ALIASES,
    HOSPITAL_ONLY_FIELDS,
    SHARED_ID_ALIASES,
    is_known_column,
)
from emsrisk_core.formats.hospital.layout import (
    ENCOUNTER_KINDS,
    VITAL_SIGN_FIELDS,
    HospitalTableLayout,
    find_mapped_columns,
    open_hospital_table,
)
from emsrisk_core.formats.tables.file_io import READ_BLOCK_BYTES, open_binary_file
from emsrisk_core.formats.tables.readers import FORMAT_BY_SUFFIX, get_format_suffix
from schemas.errors import UserError
from schemas.events import Encounter, Member

type DetectedFormat = Literal["hl7", "fhir", "events", "table", "calls"]

_HL7_HEADER_PATTERN = re.compile(r"(^|[\r\n\x0b])\W{0,8}(MSH|FHS|BHS)[^\w\s][^\w\s]{3}")
_EVENT_SCHEMA_FIELDS = {*Encounter.model_fields, *Member.model_fields}
_EXPLICIT_DISPATCH_TIME_ALIASES = {
    name for name in DISPATCH_TIME_ALIASES if re.search("dispatch|unitnotif|etimes", name)
}
# Column names specific to EMS data, unlike generic ones such as "date" or "event id".
_EMS_COLUMN_PATTERN = re.compile(
    r"incident|dispatch|unitnotif|psap|alarm|911|^(ems|cad|e?pcr|inc(?!ome)|run|call|trip|crew)"
    r"(id|number|date|time|type|rec|$)|^(date|time|datetime)(of)?call|scene|enroute"
    r"|^e(times|response|record|patient)\d"
)
_HOSPITAL_COLUMN_PATTERN = re.compile(
    r"admi?t|admission|admsn|disch|dschrg|^(clm|claim)|^(in|out)time"
)


def is_hospital_file(path: Path, options: ReadOptions) -> bool:
    """Return False for an unreadable file, so that DispatchFileReader reports the error."""
    try:
        file_format = detect_format(path, options)
        if file_format != "table":
            return file_format != "calls"
        return _is_hospital_table(open_hospital_table(path, options), options)
    except UserError:
        return False


def detect_format(path: Path, options: ReadOptions) -> DetectedFormat:
    """Detect the format from the first block. A "table" can be a hospital or a dispatch table."""
    table_format = FORMAT_BY_SUFFIX.get(get_format_suffix(path), "delimited")
    if table_format not in ("delimited", "json_records"):
        return "calls" if table_format == "nemsis" else "table"
    with open_binary_file(path) as stream:
        # The format markers are ASCII in every supported encoding.
        leading_text = stream.read(READ_BLOCK_BYTES).decode("ascii", "ignore").replace("\0", "")
    if get_format_suffix(path) in (".hl7", ".adt") or _HL7_HEADER_PATTERN.search(leading_text):
        return "hl7"
    if table_format == "json_records":
        return _detect_json_format(leading_text, options)
    header = re.split(r"[,;\t|]", re.split(r"[\r\n]", leading_text, maxsplit=1)[0])
    return "calls" if len(header) > 2 and _has_dispatch_time(header, options) else "table"


def _detect_json_format(leading_text: str, options: ReadOptions) -> DetectedFormat:
    if '"resourceType"' in leading_text:
        return "fhir"
    keys = set(re.findall(r'"([^"\\]{1,80})"\s*:', leading_text))
    with suppress(msgspec.DecodeError, RecursionError):
        first_record = msgspec.json.decode(leading_text.partition("\n")[0], type=dict)
        keys = set(first_record) | (keys & _EVENT_SCHEMA_FIELDS)
    if _has_dispatch_time(list(keys), options):
        return "calls"
    if options.mapping.keys().isdisjoint(HOSPITAL_ONLY_FIELDS) and any(
        _EMS_COLUMN_PATTERN.search(normalize_column_name(key)) for key in keys
    ):
        return "calls"  # avoids scanning the full file for keys
    extra_keys = keys - _EVENT_SCHEMA_FIELDS - {"code", "value", "at", *ALIASES_BY_SOCIAL_FIELD}
    matches_event_schema = "encounter_id" in keys or re.search(
        r'"kind"\s*:\s*"coverage"', leading_text
    )
    has_table_aliases = any(
        is_known_column(key) or normalize_column_name(key) in DISPATCH_TIME_ALIASES
        for key in extra_keys
    )
    is_mapped = not extra_keys.isdisjoint(options.mapping.values())
    return "events" if matches_event_schema and not has_table_aliases and not is_mapped else "table"


def _has_dispatch_time(header: list[str], options: ReadOptions) -> bool:
    column = options.mapping.get("dispatched_at")
    if column and find_mapped_columns("dispatched_at", column, header):
        return True
    return column != "" and not _EXPLICIT_DISPATCH_TIME_ALIASES.isdisjoint(
        map(normalize_column_name, filter(None, header))
    )


def _is_hospital_table(table: TableFile, options: ReadOptions) -> bool:
    if _has_dispatch_time(table.header, options):
        return False
    layout = HospitalTableLayout(table, options.mapping)
    normalized_names = [normalize_column_name(name) for name in table.header]
    ems_columns = set(filter(_EMS_COLUMN_PATTERN.search, normalized_names))
    if not layout.mapped_indexes_by_field.keys().isdisjoint(HOSPITAL_ONLY_FIELDS):
        # The mapping can apply to another file, so check for an unmapped EMS time column.
        mapped_indexes = {*indexes for indexes in layout.mapped_indexes_by_field.values()}
        mapped_names = {normalized_names[index] for index in mapped_indexes}
        return DISPATCH_TIME_ALIASES.isdisjoint(ems_columns - mapped_names)
    if ems_columns:
        return False
    if options.mapping.get("kind") in ENCOUNTER_KINDS or _has_hospital_specific_columns(layout):
        return True
    # A date column that is usable as a dispatch time, by alias or --map, indicates EMS data.
    used_indexes = {*indexes for indexes in layout.indexes_by_field.values()}
    date_indexes = [
        index
        for index in range(len(normalized_names))
        if any(map(has_date, layout.get_sample_values(index)[:20]))
    ]
    if any(normalized_names[index] in DISPATCH_TIME_ALIASES for index in date_indexes):
        return False
    if layout.has_encounter_times:
        return layout.has_any_field("encounter_id", "mrn", "diagnoses", "acuity", "discharged_at")
    has_unused_date_column = any(
        index not in used_indexes and not layout.get_sample_values(index)[0].isdigit()
        for index in date_indexes
    )
    if has_unused_date_column and layout.get_column_name("mrn") not in SHARED_ID_ALIASES:
        return False
    return layout.is_detail_table or (
        layout.has_any_field("mrn") and len(layout.indexes_by_field) > 1
    )


def _has_hospital_specific_columns(layout: HospitalTableLayout) -> bool:
    kind_column = layout.get_column_name("kind")
    arrival_column = layout.get_column_name("arrived_at")
    encounter_columns = map(layout.get_column_name, ("encounter_id", "arrived_at", "discharged_at"))
    return (
        any(map(_HOSPITAL_COLUMN_PATTERN.search, encounter_columns))
        or layout.get_column_name("covered_from") in ALIASES_BY_COVERAGE_FIELD["covered_from"]
        or kind_column in parse_aliases("patient_class encounter_class claim_type")
        or (kind_column, arrival_column) == ("kind", "arrivedat")
        or (arrival_column in ED_ARRIVAL_ALIASES and layout.has_any_field("encounter_id"))
        or (layout.is_detail_table and layout.has_any_field("value"))
        or (layout.is_detail_table and _has_only_clinical_fields(layout))
    )


def _has_only_clinical_fields(layout: HospitalTableLayout) -> bool:
    """Return whether `layout` has clinical details but no demographic or outcome fields."""
    is_clinical = layout.has_any_field("medications", "orders", "procedures", *VITAL_SIGN_FIELDS)
    return is_clinical and not layout.has_any_field(
        "age", "birth_date", "gender", "address", "zip_code", "disposition", "diagnoses"
    )
