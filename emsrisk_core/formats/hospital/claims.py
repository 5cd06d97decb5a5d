"""Classifies claim lines by their codes, and generates line ids that are stable across files."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from emsrisk_core.formats.hospital.coded_values import OUTPATIENT_KIND
from emsrisk_core.formats.hospital.partial_records import (
    HospitalParseResult,
    derive_encounter_id,
    validate_event_fields,
)

type FieldValues = Mapping[str, Any]

# Codes of emergency visits. The service pattern matches revenue and place-of-service codes.
_EMERGENCY_PROCEDURE_PATTERN = re.compile(r"9928[1-5]|G038[0-4]")
_EMERGENCY_SERVICE_PATTERN = re.compile(r"(0?45\d|0?981|23)(\.0+)?")
_NONZERO_DRG_PATTERN = re.compile("[1-9]")  # payers use 000 for no DRG
_ENCOUNTER_LEVEL_FIELDS = ("kind", "arrived_at", "discharged_at", "void")


def has_emergency_code(fields: FieldValues) -> bool:
    if any(map(_EMERGENCY_SERVICE_PATTERN.fullmatch, fields.get("service", ()))):
        return True
    return any(map(_EMERGENCY_PROCEDURE_PATTERN.match, fields.get("procedures", ())))


def infer_encounter_kind(fields: FieldValues) -> str:
    if _NONZERO_DRG_PATTERN.search(fields.get("drg", "")):
        return "inpatient"
    return "emergency" if has_emergency_code(fields) else OUTPATIENT_KIND


def build_claim_detail(fields: FieldValues) -> HospitalParseResult:
    """Convert an ancillary line, such as imaging, to a detail without encounter-level fields."""
    timestamp = fields.get("arrived_at") or fields.get("discharged_at")
    claim_id = fields.get("encounter_id") or (timestamp and derive_encounter_id(fields, timestamp))
    detail_fields = {
        name: value for name, value in fields.items() if name not in _ENCOUNTER_LEVEL_FIELDS
    }
    return validate_event_fields(detail_fields | {"encounter_id": claim_id}) if claim_id else None


class ClaimLineIdGenerator:
    """Generates line ids for one pass over a file. Identical lines get sequence numbers."""

    def __init__(self) -> None:
        self._count_by_content_hash: Counter[int] = Counter()

    def generate_id(self, fields: FieldValues) -> str:
        if line_number := fields.get("claim_line"):
            return f"{fields.get('segment', '1')}:{line_number.lstrip('0')}"
        content_hash = hash(
            repr([item for item in sorted(fields.items()) if item[0] != "updated_at"])
        )
        self._count_by_content_hash[content_hash] += 1
        return f"{content_hash}#{self._count_by_content_hash[content_hash]}"
