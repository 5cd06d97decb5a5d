"""Converts hospital events to records, which are identified, stored and erased like calls."""

from datetime import date, datetime, time, tzinfo

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.records.identity import MRN_PREFIX, build_id_key, normalize_name
from emsrisk_core.domain.records.record import LIVE_ORIGIN, ClinicalData, MeasurementTuple, Record
from schemas.clinical_codes import VITAL_SIGN_BY_ALIAS, normalize_code, normalize_measurement_name
from schemas.events import Encounter, HospitalEvent, Measurement, Member, convert_to_epoch_seconds


def build_hospital_incident_id(event: HospitalEvent) -> str:
    """Join the event's key fields with U+001F, which no CAD incident id contains."""
    if isinstance(event, Encounter):
        key_fields = ["encounter", event.encounter_id]
    else:
        name_and_birth_date = (
            f"{normalize_name(event.first_name, event.last_name)} {event.birth_date}"
        )
        id_key = build_id_key(event.mrn or "") or build_id_key(event.patient_id or "")
        key_fields = ["coverage", id_key or name_and_birth_date, str(event.covered_from)]
    return "\x1f".join([*key_fields, (event.facility or "").casefold()])


def parse_encounter_id(incident_id: str) -> str:
    return incident_id.split("\x1f")[1]


def build_hospital_record(
    event: HospitalEvent, timezone: tzinfo | None, has_shared_ids: bool, origin: int = LIVE_ORIGIN
) -> Record:
    """The record's `timestamp` is the time at which its demographics were valid, or 0."""
    clinical = (
        _convert_encounter(event, timezone)
        if isinstance(event, Encounter)
        else _convert_member(event, timezone)
    )
    updated_at = convert_to_epoch_seconds(event.updated_at, timezone) if event.updated_at else 0
    ended_at = clinical.ended_at if isinstance(event, Encounter) else None
    return Record(
        origin,
        updated_at,
        ended_at or clinical.started_at or int(updated_at),
        record_id="hospital",  # makes every message a revision of the same record
        void=event.void,
        disposition=event.disposition or None if isinstance(event, Encounter) else None,
        patient_id=_derive_patient_id(event, has_shared_ids),
        first_name=event.first_name or None,
        last_name=event.last_name or None,
        birth_date=event.birth_date.isoformat() if event.birth_date else None,
        address=event.address or None,
        phone=event.phone or None,
        age=None if event.age is None else int(event.age),
        gender=event.gender or None,
        race=event.race or None,
        homeless=event.homeless,
        insurance=event.insurance or None,
        zip_code=event.zip_code or None,
        clinical=clinical,
    )


def _derive_patient_id(event: HospitalEvent, has_shared_ids: bool) -> str | None:
    """Namespace an MRN by facility, since it could equal another patient's dispatch id."""
    if event.patient_id or has_shared_ids:
        return event.patient_id or event.mrn or None
    key = build_id_key(event.mrn or "")
    return key and f"{MRN_PREFIX}{event.facility or ''}:{key.partition(':')[2]}"


def _convert_encounter(event: Encounter, timezone: tzinfo | None) -> ClinicalData:
    def convert_measurements(measurements: list[Measurement]) -> list[MeasurementTuple]:
        return [
            (
                normalize_measurement_name(measurement.code),
                measurement.value,
                _convert_to_optional_timestamp(measurement.at, timezone) or 0,
            )
            for measurement in measurements
        ]

    labs = convert_measurements(event.labs)  # HL7 includes vital signs in the lab results
    start, end = event.arrived_at, event.discharged_at
    # A date without a time is treated as the end of that day, to prevent look-ahead.
    is_date_only = end.time() == time.min if end else None
    if start and start.time() == time.min and is_date_only is not False:
        start = datetime.combine(start, time.max, start.tzinfo)
    if end and is_date_only:
        end = datetime.combine(end, time.max, end.tzinfo)
    vitals = convert_measurements(event.vitals) + [
        lab for lab in labs if lab[0] in VITAL_SIGN_BY_ALIAS
    ]
    return ClinicalData(
        event.kind,
        event.facility or None,
        _convert_to_optional_timestamp(start, timezone),
        _convert_to_optional_timestamp(end, timezone),
        is_date_only,
        event.acuity,
        event.cost,
        _convert_to_end_of_day_timestamp(event.died_on, timezone),
        diagnoses=tuple(map(normalize_code, event.diagnoses)),
        medications=tuple(map(normalize_code, event.medications)),
        procedures=tuple(map(normalize_code, event.procedures)),
        orders=tuple(map(normalize_code, event.orders)),
        labs=tuple(lab for lab in labs if lab[0] not in VITAL_SIGN_BY_ALIAS),
        vitals=tuple(vitals),
        social_factors=tuple(sorted(event.social.items())),
    )


def _convert_member(event: Member, timezone: tzinfo | None) -> ClinicalData:
    start = _convert_to_end_of_day_timestamp(event.covered_from, timezone)
    return ClinicalData(
        event.kind,
        started_at=start and max(start - SECONDS_PER_DAY + 1, 1),
        ended_at=_convert_to_end_of_day_timestamp(event.covered_until, timezone),
        died_at=_convert_to_end_of_day_timestamp(event.died_on, timezone),
        social_factors=tuple(sorted(event.social.items())),
    )


def _convert_to_optional_timestamp(value: datetime | None, timezone: tzinfo | None) -> int | None:
    """Return None for years up to 1970: timestamps are unsigned, and 1970 is a placeholder."""
    return int(convert_to_epoch_seconds(value, timezone)) if value and value.year > 1970 else None


def _convert_to_end_of_day_timestamp(day: date | None, timezone: tzinfo | None) -> int | None:
    """Return None for open-ended placeholders, such as 9999-12-31 and 1900-01-01."""
    if not day or day.year >= 2090:
        return None
    return _convert_to_optional_timestamp(datetime.combine(day, time.max), timezone)
