"""Converts events to records, merges their revisions, and builds an incident's visits.

The visits do not depend on the order in which the records arrive.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import tzinfo
from typing import Any, cast, get_args

from msgspec.structs import astuple, replace

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.records.coding import (
    CallDisposition,
    VisitEncoder,
    is_emergency,
    parse_call_disposition,
)
from emsrisk_core.domain.records.hospital_events import (
    build_hospital_incident_id,
    build_hospital_record,
)
from emsrisk_core.domain.records.identity import (
    MRN_PREFIX,
    RECORD_TRANSFORMS_BY_IDENTITY_RULE,
    build_id_key,
    extract_identity,
    normalize_birth_date,
    normalize_name,
)
from emsrisk_core.domain.records.record import (
    EMPTY_IDENTITY,
    LIVE_ORIGIN,
    PERSONAL_FIELDS,
    RECORD_FIELDS,
    MergedRecord,
    PatientIdentity,
    Record,
)
from schemas.events import (
    AnyEvent,
    Event,
    HospitalEvent,
    ProcessingResult,
    convert_to_epoch_seconds,
)
from schemas.settings.county import IdentityRule

_FIRST_MERGED_FIELD_INDEX = RECORD_FIELDS.index("timestamp")
_DISPATCH_FIELDS = ("call_type", "dispatch_reason")
_CARE_FIELDS = RECORD_FIELDS[
    RECORD_FIELDS.index("chief_complaint") : RECORD_FIELDS.index("patient_id")
]
_DEMOGRAPHIC_FIELDS = RECORD_FIELDS[RECORD_FIELDS.index("address") :]


def convert_event(
    event: AnyEvent,
    timezone: tzinfo | None,
    identity_rule: IdentityRule,
    has_shared_ids: bool,
    origin: int = LIVE_ORIGIN,
) -> tuple[str, Record]:
    """Return the incident id and the record of a valid dispatch or hospital `event`."""
    if type(event) is Event:
        incident_id, record = event.incident_id, build_dispatch_record(event, timezone, origin)
    else:
        hospital_event = cast(HospitalEvent, event)
        incident_id = build_hospital_incident_id(hospital_event)
        record = build_hospital_record(hospital_event, timezone, has_shared_ids, origin)
    return incident_id, RECORD_TRANSFORMS_BY_IDENTITY_RULE[identity_rule](record)


def build_dispatch_record(
    event: Event, timezone: tzinfo | None, origin: int = LIVE_ORIGIN
) -> Record:
    return Record(
        origin,
        convert_to_epoch_seconds(event.updated_at, timezone) if event.updated_at else 0,
        int(convert_to_epoch_seconds(event.dispatched_at, timezone)),
        event.record_id or None,
        event.void,
        event.call_type or None,
        event.dispatch_reason or None,
        event.chief_complaint or None,
        event.impression or None,
        event.disposition or None,
        event.destination or None,
        event.lift_assist,
        event.sickle_cell,
        event.patient_id or None,
        event.first_name or None,
        event.last_name or None,
        event.birth_date.isoformat() if event.birth_date else None,
        event.address or None,
        event.phone or None,
        None if event.age is None else int(event.age),
        event.gender or None,
        event.race or None,
        event.homeless,
        event.insurance or None,
        event.zip_code or None,
    )


def merge_fields(revisions: Sequence[Record]) -> Record:
    """Take each field's non-null value from the revision with the highest precedence."""
    if len(revisions) == 1:
        return revisions[0]
    rows = [astuple(revision) for revision in revisions]
    source_indexes = _select_source_revisions(revisions)
    values: list[Any] = [
        None if source_index is None else rows[source_index][field_index]
        for field_index, source_index in enumerate(source_indexes, _FIRST_MERGED_FIELD_INDEX)
    ]
    return Record(LIVE_ORIGIN, max(revision.updated_at for revision in revisions), *values)


def merge_latest_values(visits: Sequence[Record]) -> Record:
    """Return the latest non-null value of each field across one patient's visits."""
    return merge_fields([replace(visit, updated_at=visit.timestamp) for visit in visits])


def add_revision(records: Sequence[Record], new_record: Record) -> list[Record]:
    """Append `new_record`, and drop the revisions that no longer supply any merged field."""
    if not records:
        return [new_record]
    if new_record in records:
        return list(records)
    if new_record.clinical:  # any revision may contain a code that the others lack
        return [*records, new_record]
    revision_key = _get_revision_key(new_record)
    revisions = [record for record in records if _get_revision_key(record) == revision_key] + [
        new_record
    ]
    source_indexes = set(_select_source_revisions(revisions))
    other_records = [record for record in records if _get_revision_key(record) != revision_key]
    return other_records + [
        revision for index, revision in enumerate(revisions) if index in source_indexes
    ]


def _get_revision_key(record: Record) -> tuple[object, ...]:
    return (
        record.origin,
        record.record_id,
        record.patient_id,
        record.first_name,
        record.last_name,
        record.birth_date,
    )


def _select_source_revisions(revisions: Sequence[Record]) -> list[int | None]:
    """Return, per merged field, the index of the revision that supplies its value."""
    columns = zip(*map(astuple, revisions), strict=True)
    source_indexes = []
    for name, column in list(zip(RECORD_FIELDS, columns, strict=False))[_FIRST_MERGED_FIELD_INDEX:]:
        candidates = [(i, value) for i, value in enumerate(column) if value is not None]
        if len(candidates) > 1:
            candidates.sort(
                key=lambda candidate: (
                    *_get_field_precedence(name, revisions[candidate[0]]),
                    candidate[1],
                    -candidate[0],
                )
            )
        source_indexes.append(candidates[-1][0] if candidates else None)
    return source_indexes


def _get_field_precedence(field: str, record: Record) -> tuple[float, ...]:
    """Return the sort key of `record` as the source of `field`.

    A valid identity takes precedence over a placeholder. At equal `updated_at`, the unit that
    reached the patient takes precedence.
    """
    match field:
        case "patient_id":
            patient_id = record.patient_id or ""
            is_mrn = patient_id.startswith(MRN_PREFIX)
            return bool(build_id_key(patient_id)), not is_mrn, record.updated_at
        case "first_name" | "last_name":
            name = normalize_name(record.first_name or "a", record.last_name or "a")
            return bool(name), record.updated_at
        case "birth_date":
            return bool(normalize_birth_date(record.birth_date)), record.updated_at
        case "disposition":
            return record.updated_at, parse_call_disposition(record.disposition)
        case "call_type" | "dispatch_reason":
            return record.updated_at, is_emergency(getattr(record, field))
    return (record.updated_at,)


def merge_revisions(records: Sequence[Record]) -> list[MergedRecord]:
    """Return the incident's merged records, excluding those voided by `record_id`."""
    if len(records) == 1:
        merged_records = [MergedRecord(extract_identity(records[0]), records[0], records)]
    else:
        revisions_by_record_key = defaultdict(list)
        for record in records:
            identity = record.patient_id, record.first_name, record.last_name, record.birth_date
            revisions_by_record_key[record.record_id or identity].append(record)
        merged_records = [
            _build_merged_record(revisions) for revisions in revisions_by_record_key.values()
        ]
    return [
        merged for merged in merged_records if not (merged.record.void and merged.record.record_id)
    ]


def build_visits(
    merged_records: Sequence[MergedRecord],
    resolve_patient: Callable[[PatientIdentity], str],
    encoder: VisitEncoder,
) -> dict[str, Record]:
    """Return one record for each patient who had an emergency contact at the incident."""
    records_by_patient: dict[str, list[MergedRecord]] = {}
    unidentified_records = []
    for merged in merged_records:
        if merged.identity == EMPTY_IDENTITY:
            unidentified_records.append(merged.record)
        else:
            records_by_patient.setdefault(resolve_patient(merged.identity), []).append(merged)
    visits_by_patient = {}
    for patient, unit_records in records_by_patient.items():
        visit = (
            unit_records[0].record
            if len(unit_records) == 1
            else _merge_unit_records(unit_records, encoder)
        )
        if unidentified_records:
            visit = _fill_missing_fields(
                visit, unidentified_records, encoder, is_only_patient=len(records_by_patient) == 1
            )
        if encoder.is_emergency_contact(visit):
            visits_by_patient[patient] = visit
    return visits_by_patient


def classify_added_records(
    added_records: Sequence[Record], visit_count: int, new_visit_count: int, encoder: VisitEncoder
) -> list[ProcessingResult]:
    """Return the results of `added_records`, sorted by result and not by record."""
    if new_visit_count >= len(added_records):
        return ["visit"] * len(added_records)
    results: list[ProcessingResult] = []
    for record in added_records:
        if not encoder.is_emergency_contact(record):
            results.append("skipped")
        elif extract_identity(record) == EMPTY_IDENTITY and (
            not visit_count or _has_identifying_fields(record)
        ):
            results.append("unidentified")
        else:
            results.append("duplicate" if visit_count else "skipped")
    results.sort(key=get_args(ProcessingResult).index)
    for index in range(new_visit_count):
        results[index] = "visit"
    return results


def get_unidentified_call_day(
    merged_records: Sequence[MergedRecord], encoder: VisitEncoder
) -> int | None:
    """Return the day number of an emergency call without an identified patient, or None."""
    if not merged_records or any(merged.identity != EMPTY_IDENTITY for merged in merged_records):
        return None
    call = _merge_unit_records(merged_records, encoder)
    return call.timestamp // SECONDS_PER_DAY if encoder.is_emergency_contact(call) else None


def _build_merged_record(revisions: Sequence[Record]) -> MergedRecord:
    # If a revision identifies another patient, clear the previous patient's personal fields.
    accepted_id_keys = (None, build_id_key(merge_fields(revisions).patient_id or ""))
    revisions = [
        record
        if build_id_key(record.patient_id or "") in accepted_id_keys
        else replace(record, **dict.fromkeys(PERSONAL_FIELDS))
        for record in revisions
    ]
    merged_record = merge_fields(revisions)
    return MergedRecord(extract_identity(merged_record), merged_record, revisions)


def _merge_unit_records(merged_records: Sequence[MergedRecord], encoder: VisitEncoder) -> Record:
    """Merge several units' records of one patient. A cancelled unit does not void the visit."""
    attending_units = [
        unit for unit in merged_records if not encoder.is_unit_cancelled(unit.record)
    ]
    if not any(unit.record.disposition for unit in attending_units):
        attending_units = list(merged_records)
    merged_record = merge_fields(
        [revision for unit in attending_units for revision in unit.revisions]
    )
    death_dispositions = [
        unit.record.disposition
        for unit in attending_units
        if encoder.get_disposition(unit.record) is CallDisposition.DIED
    ]
    is_void = merge_fields(
        [revision for unit in merged_records for revision in unit.revisions]
    ).void
    return replace(
        merged_record,
        void=is_void,
        disposition=max(filter(None, death_dispositions), default=merged_record.disposition),
    )


def _fill_missing_fields(
    visit: Record,
    unidentified_records: Sequence[Record],
    encoder: VisitEncoder,
    *,
    is_only_patient: bool,
) -> Record:
    has_treatment = visit.disposition or visit.impression or visit.destination
    shared_records = [
        # Another unit's cancellation does not apply to this patient.
        _extract_shared_fields(
            replace(record, **dict.fromkeys(_get_cancellation_fields(record)))
            if encoder.is_unit_cancelled(record) and (record.record_id or has_treatment)
            else record,
            is_only_patient=is_only_patient,
        )
        for record in unidentified_records
    ]
    shared_record = merge_fields(shared_records)
    missing_values = {
        name: getattr(shared_record, name) for name in RECORD_FIELDS if getattr(visit, name) is None
    }
    return replace(visit, **missing_values)


def _get_cancellation_fields(record: Record) -> list[str]:
    return [
        "disposition",
        *(field for field in _DISPATCH_FIELDS if not is_emergency(getattr(record, field))),
    ]


def _extract_shared_fields(record: Record, *, is_only_patient: bool) -> Record:
    """Return the fields of an unidentified `record` that apply to an identified patient."""
    is_other_patient = _has_identifying_fields(record)
    fields = list(_DISPATCH_FIELDS)
    if not is_other_patient and not record.record_id:
        fields.append("void")
    if not is_other_patient and is_only_patient:
        fields += _CARE_FIELDS + _DEMOGRAPHIC_FIELDS
        if record.record_id:  # another unit's record, whose disposition may differ
            fields.remove("disposition")
    shared_values = {name: getattr(record, name) for name in fields}
    return Record(record.origin, record.updated_at, record.timestamp, **shared_values)


def _has_identifying_fields(record: Record) -> bool:
    return bool(record.patient_id or record.first_name or record.last_name or record.birth_date)
