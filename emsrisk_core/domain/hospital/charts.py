"""Converts hospital records to chart entries, and packs those into `Charts`.

Each entry's timestamp is the time at which its information became available.
"""

import re
import struct
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from typing import Any

import numpy as np

from emsrisk_core.domain.primitives import (
    MAX_TIMESTAMP,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    SECONDS_PER_YEAR,
)
from emsrisk_core.domain.records.chart_entry import CHART_ENTRY_DTYPE, ChartEntry, ChartEntryKind
from emsrisk_core.domain.records.coding import is_public_payer, parse_zip_code
from emsrisk_core.domain.records.history import Charts
from emsrisk_core.domain.records.identity import (
    MRN_PREFIX,
    build_id_key,
    extract_identity,
    normalize_birth_date,
)
from emsrisk_core.domain.records.record import (
    EMPTY_IDENTITY,
    ClinicalData,
    MergedRecord,
    PatientIdentity,
    Record,
)
from schemas.clinical_codes import NOT_RELEASED_DISPOSITIONS, classify_disposition
from schemas.events import HospitalProcessingResult

_pack_entry = struct.Struct("<IIBfIQ").pack
_RACE_FIELD_PATTERN = re.compile(
    "race|racial|ethnic|hispanic|latin|ancestr|trib(e|al)|colou?r", re.I
)
_EPOCH_DATE = date(1970, 1, 1)
_SCALAR_FIELDS = ClinicalData.__struct_fields__[: ClinicalData.__struct_fields__.index("diagnoses")]
_LIST_FIELDS = ClinicalData.__struct_fields__[len(_SCALAR_FIELDS) :]


class ChartBuilder:
    """Packs entries incrementally, because millions of Python objects would use gigabytes."""

    def __init__(self) -> None:
        self._packed_entries = bytearray()
        self._patient_indexes = array("q")
        self._index_by_code: dict[str, int] = {}

    def add_entries(self, patient: int, encounter: int, entries: Iterable[ChartEntry]) -> None:
        index_by_code = self._index_by_code
        rows = [
            _pack_entry(
                timestamp,
                end_timestamp,
                kind,
                value,
                index_by_code.setdefault(code, len(index_by_code)),
                encounter,
            )
            for timestamp, end_timestamp, kind, value, code in entries
        ]
        self._packed_entries += b"".join(rows)
        self._patient_indexes.extend([patient] * len(rows))

    def build_charts(self, patient_count: int) -> Charts:
        """Return the charts, sorted by content so that insertion order has no effect."""
        codes = sorted(self._index_by_code)
        entries = np.frombuffer(self._packed_entries, CHART_ENTRY_DTYPE).copy()
        patients = np.array(self._patient_indexes, np.int64)
        entries["code"] = np.argsort([self._index_by_code[code] for code in codes])[entries["code"]]
        content_keys = entries["kind"].astype(np.int64) << 32 | entries["code"]
        order = np.lexsort((entries["value"], content_keys, patients << 32 | entries["at"]))
        row_offsets = np.searchsorted(patients[order], np.arange(patient_count + 1))
        return Charts(entries[order], row_offsets, codes)


def build_entries_by_patient(
    records: Sequence[Record],
    merged_records: Sequence[MergedRecord],
    resolve_patient: Callable[[PatientIdentity], str],
) -> tuple[HospitalProcessingResult, dict[str, list[ChartEntry]]]:
    """Return the processing result of one encounter or coverage period, and its entries."""
    if not merged_records:
        return "skipped", {}
    [merged_record] = merged_records
    if merged_record.identity == EMPTY_IDENTITY or (
        len(records) > 1 and _has_identity_conflict(records)
    ):
        return "unidentified", {}
    if not (entries := _build_entries(merged_record)):
        return "skipped", {}
    is_encounter = entries[0][2] in (ChartEntryKind.EMERGENCY, ChartEntryKind.INPATIENT)
    return "encounter" if is_encounter else "member", {
        resolve_patient(merged_record.identity): entries
    }


def _has_identity_conflict(records: Sequence[Record]) -> bool:
    """Return whether the latest revisions identify different patients (an id collision)."""
    identified_records = [
        record for record in records if extract_identity(record) != EMPTY_IDENTITY
    ]
    latest_updated_at = max(record.updated_at for record in identified_records)
    keys_by_id_type = defaultdict(set)
    for record in identified_records:
        if record.updated_at == latest_updated_at:
            is_mrn = record.patient_id and record.patient_id.startswith(MRN_PREFIX)
            id_key = build_id_key(record.patient_id or "")
            keys_by_id_type[is_mrn].add(id_key or extract_identity(record).name_key)
    return any(len(keys) > 1 for keys in keys_by_id_type.values())


def _build_entries(merged_record: MergedRecord) -> list[ChartEntry]:
    """Return `[]` if an encounter lacks `kind`, or both `started_at` and `ended_at`."""
    clinical = merge_clinical_data(merged_record)
    started_at = clinical.started_at or clinical.ended_at or 0
    entries: list[ChartEntry]
    if clinical.kind == "coverage":
        started_at = clinical.started_at or int(merged_record.record.updated_at)
        end_timestamp = clinical.ended_at or MAX_TIMESTAMP
        entries = [(clinical.started_at or 0, end_timestamp, ChartEntryKind.COVERAGE, 0.0, "")]
    elif clinical.kind and started_at:
        kinds = {
            revision.clinical.kind
            for revision in merged_record.revisions
            if revision.clinical and revision.clinical.kind
        }
        entries = list(
            _build_encounter_entries(clinical, kinds, started_at, merged_record.record.disposition)
        )
    else:
        return []
    if clinical.died_at:
        entries.append((clinical.died_at, 0, ChartEntryKind.DEATH, 0.0, ""))
    return entries + list(_build_demographic_entries(merged_record.record, clinical, started_at))


def merge_clinical_data(merged: MergedRecord) -> ClinicalData:
    """Merge the clinical data of all revisions.

    For a scalar, the maximum (updated_at, value) is used. For a list, the result is the multiset
    union, starting with the items of the latest revision that has a `kind`.
    """
    revisions = [
        (record.updated_at, record.clinical) for record in merged.revisions if record.clinical
    ]
    if len(revisions) == 1:
        return revisions[0][1]
    values_by_field: dict[str, Any] = {}
    for name in _SCALAR_FIELDS:
        candidates = [
            (updated_at, value)
            for updated_at, clinical in revisions
            if (value := getattr(clinical, name)) is not None
        ]
        values_by_field[name] = max(candidates)[1] if candidates else None
    # An admission with the same encounter id has a later start; keep the emergency arrival.
    arrivals = [
        (updated_at, clinical.started_at)
        for updated_at, clinical in revisions
        if clinical.kind == "emergency" and clinical.started_at
    ]
    if arrivals:
        values_by_field["started_at"] = max(arrivals)[1]
    for name in _LIST_FIELDS:
        value_counts: Counter[Any] = Counter()
        ranked_lists = (
            (bool(clinical.kind), updated_at, getattr(clinical, name))
            for updated_at, clinical in revisions
        )
        for *_, values in sorted(ranked_lists, reverse=True):
            value_counts |= Counter(values)
        values_by_field[name] = tuple(value_counts.elements())
    return ClinicalData(**values_by_field)


def _build_encounter_entries(
    clinical: ClinicalData, kinds: set[str], started_at: int, disposition_text: str | None
) -> Iterator[ChartEntry]:
    disposition = classify_disposition(disposition_text)
    ended_at = max(clinical.ended_at, started_at) if clinical.ended_at else None
    # An arrival at or before `end_timestamp` belongs to the same episode.
    if ended_at is None:
        end_timestamp = started_at + 12 * SECONDS_PER_HOUR
    elif clinical.is_date_only or disposition in NOT_RELEASED_DISPOSITIONS:
        end_timestamp = ended_at + SECONDS_PER_DAY + SECONDS_PER_HOUR
    else:
        end_timestamp = ended_at + SECONDS_PER_HOUR
    available_at = ended_at or started_at
    # The time at which a visit became an admission is unknown, so the end time is used.
    for kind_name, timestamp in zip(sorted(kinds), (started_at, available_at), strict=False):
        kind = ChartEntryKind[kind_name.upper()]
        yield timestamp, end_timestamp, kind, clinical.acuity or 0, clinical.facility or ""
    if ended_at:
        stay_hours = (ended_at - started_at) / SECONDS_PER_HOUR
        yield ended_at, 0, ChartEntryKind.DISCHARGE, stay_hours, disposition
    if disposition == "died":
        yield available_at, 0, ChartEntryKind.DEATH, 0, ""
    if clinical.cost is not None:
        yield available_at, 0, ChartEntryKind.COST, clinical.cost, ""
    for index, code in enumerate(dict.fromkeys(clinical.diagnoses)):
        yield available_at, 0, ChartEntryKind.DIAGNOSIS, float(index == 0), code
    codes_by_kind = {
        ChartEntryKind.MEDICATION: clinical.medications,
        ChartEntryKind.PROCEDURE: clinical.procedures,
        ChartEntryKind.ORDER: clinical.orders,
    }
    for kind, codes in codes_by_kind.items():
        for code in codes:
            yield available_at, 0, kind, 0, code
    for kind, measurements in (
        (ChartEntryKind.LAB, clinical.labs),
        (ChartEntryKind.VITAL, clinical.vitals),
    ):
        for code, value, reported_at in measurements:
            yield reported_at or available_at, 0, kind, value, code


def _build_demographic_entries(
    record: Record, clinical: ClinicalData, timestamp: int
) -> Iterator[ChartEntry]:
    if birth_date := normalize_birth_date(record.birth_date):
        birth_timestamp = (date.fromisoformat(birth_date) - _EPOCH_DATE).days * SECONDS_PER_DAY
        yield timestamp, 0, ChartEntryKind.BORN, round(birth_timestamp / SECONDS_PER_YEAR, 1), ""
    elif record.age is not None and timestamp:
        birth_year_offset = round(timestamp / SECONDS_PER_YEAR - record.age - 0.5, 1)
        yield timestamp, 0, ChartEntryKind.BORN, birth_year_offset, ""
    if zip_code := parse_zip_code(record.zip_code):
        yield timestamp, 0, ChartEntryKind.ZIP, zip_code, ""
    if record.race:
        yield timestamp, 0, ChartEntryKind.RACE, 0, record.race
    if record.gender:
        yield timestamp, 0, ChartEntryKind.GENDER, 0, record.gender
    if record.insurance:
        yield timestamp, 0, ChartEntryKind.INSURANCE, float(is_public_payer(record.insurance)), ""
    if record.homeless is not None:
        yield timestamp, 0, ChartEntryKind.HOMELESS, float(record.homeless), ""
    for name, value in dict(reversed(clinical.social_factors)).items():
        if not _RACE_FIELD_PATTERN.search(name):
            yield timestamp, 0, ChartEntryKind.SOCIAL, 0, f"{name}={value}".casefold()
