"""Converts an HL7 v2 message to a partial encounter or member record."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from emsrisk_core.formats.dispatch.cell_values import parse_age, parse_zip_code
from emsrisk_core.formats.hospital.coded_values import (
    OUTPATIENT_KIND,
    parse_acuity,
    parse_encounter_kind,
    parse_gender,
    parse_marital_status,
    parse_measurements,
    parse_race,
)
from emsrisk_core.formats.hospital.hl7.segments import Hl7Message, Hl7Segment
from emsrisk_core.formats.hospital.partial_records import (
    PartialRecord,
    build_rejection,
    derive_encounter_id,
    resolve_death_date,
    validate_event_fields,
)
from schemas.clinical_codes import (
    VITAL_SIGN_BY_ALIAS,
    classify_disposition,
    normalize_measurement_name,
)
from schemas.events import Cause, HospitalEvent, Rejection

ORDER_MESSAGE_TYPES = ("ORM", "OMG", "OML", "OMI", "RAS", "RDE")
_ARRIVAL_TRIGGERS = ("A01", "A04")
_CANCELLATION_TRIGGERS = ("A11", "A23", "A27")
_UPDATE_TRIGGERS = ("A02", "A03", "A06", "A07", "A08", "A12", "A13")
_SUPPORTED_TRIGGERS = (*_ARRIVAL_TRIGGERS, *_CANCELLATION_TRIGGERS, *_UPDATE_TRIGGERS)
_SSN_ID_TYPE_PATTERN = re.compile(r"\bSSN?\b|USSSA|^2\.16\.840\.1\.113883\.4\.1$")
_ACUITY_LOINC_CODES = ("11283-9", "75636-1")
_AGE_LOINC_CODES = ("21612-7", "30525-0")
_DRUG_FIELD_BY_SEGMENT_NAME = {"RXA": 5, "RXE": 2, "RXO": 1}

type FieldValues = dict[str, Any]


def parse_hl7_message(
    line_number: int,
    text: str,
    tracked_encounter_keys: set[tuple[str, str]],
    invalid_value_counts: Counter[str],
) -> PartialRecord:
    """Parse one message, and add its encounter to `tracked_encounter_keys`.

    Outpatient messages are skipped unless their encounter is already tracked.
    """
    try:
        message = Hl7Message(text)
    except ValueError as error:
        return PartialRecord(line_number, build_rejection(str(error)))
    message_type = message["MSH"].get_text(9)
    trigger = message["MSH"].get_text(9, 2) or message["EVN"].get_text(1)
    if not message_type:
        return PartialRecord(line_number, build_rejection("MSH-9: the message has no type"))
    is_supported_adt = message_type == "ADT" and trigger in _SUPPORTED_TRIGGERS
    is_order_or_result = message_type in (*ORDER_MESSAGE_TYPES, "ORU")
    if not is_supported_adt and not (is_order_or_result and message["PV1"].name):
        if message_type == "ADT":
            return PartialRecord(line_number, _extract_death_event(message, invalid_value_counts))
        return PartialRecord(line_number, None)
    try:
        fields = _extract_patient_fields(message, invalid_value_counts)
        fields |= _extract_encounter_fields(message, trigger)
    except ValueError as error:
        return PartialRecord(line_number, Rejection(cause=Cause.BAD_TIME, reason=str(error)))
    encounter_key = fields["facility"], fields["encounter_id"]
    if fields["kind"] == OUTPATIENT_KIND:
        fields["kind"] = None
        is_tracked = encounter_key in tracked_encounter_keys
        if not is_tracked and trigger not in ("A07", *_CANCELLATION_TRIGGERS):
            if fields.get("died_on"):
                return PartialRecord(
                    line_number, _extract_death_event(message, invalid_value_counts)
                )
            result = validate_event_fields(fields) if fields["encounter_id"] else None
            return PartialRecord(line_number, result, is_skipped=True)
    if validation_error := _get_validation_error(message, fields, trigger):
        return PartialRecord(line_number, build_rejection(validation_error))
    tracked_encounter_keys.add(encounter_key)
    fields |= _extract_code_lists(message) | _extract_observations(message, invalid_value_counts)
    return PartialRecord(
        line_number, validate_event_fields(fields), is_detail=message_type in ORDER_MESSAGE_TYPES
    )


def _extract_death_event(
    message: Hl7Message, invalid_value_counts: Counter[str]
) -> HospitalEvent | Rejection | None:
    """Return a member event if `message`, which is otherwise skipped, sets `died_on`."""
    try:
        fields = _extract_patient_fields(message, invalid_value_counts)
    except ValueError as error:
        return Rejection(cause=Cause.BAD_TIME, reason=str(error))
    if not fields.get("died_on"):
        return None
    facility = message["MSH"].get_code(4) or message["EVN"].get_code(7)
    return validate_event_fields(fields | {"kind": "coverage", "facility": facility})


def _get_validation_error(message: Hl7Message, fields: FieldValues, trigger: str) -> str | None:
    if not message["PV1"].name:
        return "the message has no PV1 segment"
    if not fields["encounter_id"]:
        return "PV1-19: is blank, and deriving it requires a patient identity and an admit time"
    if not fields["kind"] and trigger in _ARRIVAL_TRIGGERS:
        return "PV1-2: the patient class is not E, I or O"
    return None


def _extract_encounter_fields(message: Hl7Message, trigger: str) -> FieldValues:
    header, event, visit = message["MSH"], message["EVN"], message["PV1"]
    is_arrival = trigger in _ARRIVAL_TRIGGERS
    sent_at = _try_parse_timestamp(header, 7)
    occurred_at = _try_parse_timestamp(event, 6) or _try_parse_timestamp(event, 2) or sent_at
    arrived_at = visit.parse_timestamp(44) or (occurred_at if is_arrival else None)
    discharged_at = visit.parse_timestamp(45) or (occurred_at if trigger == "A03" else None)
    identity = {"mrn": _extract_mrn(message["PID"]), **_extract_name_fields(message["PID"])}
    encounter_id = visit.get_text(19) or (arrived_at and derive_encounter_id(identity, arrived_at))
    return {
        "facility": header.get_code(4) or event.get_code(7),
        "encounter_id": encounter_id,
        "kind": _extract_encounter_kind(visit, trigger),
        "updated_at": sent_at,
        "void": False if is_arrival else trigger in _CANCELLATION_TRIGGERS or None,
        "arrived_at": arrived_at,
        "discharged_at": None if trigger == "A13" else discharged_at,
        "disposition": _extract_disposition(visit),
    }


def _extract_disposition(visit: Hl7Segment) -> str:
    """Return the PV1-36 code, or its display text if the code is not a standard one."""
    code = visit.get_text(36)
    return visit.get_display_text(36) if classify_disposition(code) == "other" else code


def _extract_encounter_kind(visit: Hl7Segment, trigger: str) -> str | None:
    """Read PV1-2, but prefer PV1-18 if the class is blank, unknown or a stale pre-admit (P)."""
    patient_class = visit.get_text(2)
    candidates = [patient_class, visit.get_text(2, 2)]
    if patient_class in ("", "P", "U"):
        candidates.insert(0, visit.get_display_text(18))
    for text in candidates:
        with suppress(ValueError):
            return parse_encounter_kind(text)
    return "inpatient" if trigger in ("A01", "A06") else None


def _extract_patient_fields(message: Hl7Message, invalid_value_counts: Counter[str]) -> FieldValues:
    patient, insurance = message["PID"], message["IN1"]
    fields: FieldValues = {}
    parser_by_field: dict[str, Callable[[], object]] = {
        "birth_date": lambda: (timestamp := patient.parse_timestamp(7)) and timestamp.date(),
        "died_on": lambda: (timestamp := patient.parse_timestamp(29)) and timestamp.date(),
        "zip_code": lambda: (text := patient.get_text(11, 5)) and parse_zip_code(text),
    }
    for field, parse_field in parser_by_field.items():
        try:
            fields[field] = parse_field()
        except ValueError:
            invalid_value_counts[field] += 1
    if patient.get_text(30).upper() in ("Y", "YES"):
        sent_at = _try_parse_timestamp(message["MSH"], 7) or _try_parse_timestamp(message["EVN"], 2)
        reported_on = sent_at.date() if sent_at else None
        fields["died_on"] = resolve_death_date(fields.get("died_on"), reported_on, "PID-30")
    social_fields = {
        "language": patient.get_display_text(15),
        "marital_status": parse_marital_status(patient.get_code(16)),
    }
    return fields | {
        "mrn": _extract_mrn(patient),
        **_extract_name_fields(patient),
        "gender": parse_gender(patient.get_text(8)),
        "race": parse_race(patient.get_display_text(10)),
        "address": f"{patient.get_text(11)} {patient.get_text(11, subcomponent=2)}".strip(),
        "phone": patient.get_text(13) or patient.get_text(13, 6) + patient.get_text(13, 7),
        "insurance": insurance.get_text(4)
        or insurance.get_display_text(2)
        or message["PV1"].get_text(20),
        "social": {name: value for name, value in social_fields.items() if value},
    }


def _extract_mrn(patient: Hl7Segment) -> str:
    """Return the identifier of type MR, or else the first that is not a Social Security number."""
    ranked_identifiers = [
        (patient.get_text(field, 5, repetition) != "MR", identifier)
        for field in (3, 2)
        for repetition in patient.get_repetition_indexes(field)
        if (identifier := patient.get_text(field, 1, repetition))
        and not _SSN_ID_TYPE_PATTERN.search(patient.get_text(field, 4, repetition))
        and not _SSN_ID_TYPE_PATTERN.search(patient.get_text(field, 5, repetition))
    ]
    return (
        min(ranked_identifiers, key=lambda candidate: candidate[0])[1] if ranked_identifiers else ""
    )


def _extract_name_fields(patient: Hl7Segment) -> FieldValues:
    """Return the first legal name (type L) that has a given name, or else the first name listed."""
    legal_name_indexes = (
        index
        for index in patient.get_repetition_indexes(5)
        if patient.get_text(5, 7, index) == "L" and patient.get_text(5, 2, index)
    )
    index = next(legal_name_indexes, 0)
    return {"last_name": patient.get_text(5, 1, index), "first_name": patient.get_text(5, 2, index)}


def _extract_code_lists(message: Hl7Message) -> FieldValues:
    def get_diagnosis_sort_key(diagnosis: Hl7Segment) -> tuple[bool, bool]:
        return diagnosis.get_text(6) != "F", diagnosis.get_text(15).lstrip("0") != "1"

    diagnoses = [
        segment.get_code(3)
        for segment in sorted(message.get_segments("DG1"), key=get_diagnosis_sort_key)
    ]
    admit_reason = (
        message["PV2"].get_text(3) if message["PV2"].get_text(3, 3).startswith("I") else ""
    )
    drug_segment_name = next(filter(message.get_segments, _DRUG_FIELD_BY_SEGMENT_NAME), "RXA")
    is_order = message["MSH"].get_text(9) in ORDER_MESSAGE_TYPES
    is_new_order = not is_order or message["ORC"].get_text(1) in ("", "NW", "SN")
    codes_by_field = {
        "diagnoses": diagnoses or [admit_reason],
        "procedures": [segment.get_code(3) for segment in message.get_segments("PR1")],
        "orders": [segment.get_code(4) for segment in message.get_segments("OBR") if is_new_order],
        "medications": [
            segment.get_code(_DRUG_FIELD_BY_SEGMENT_NAME[drug_segment_name])
            for segment in message.get_segments(drug_segment_name)
            if is_new_order or drug_segment_name == "RXA"
        ],
    }
    return {field: list(filter(None, code_list)) for field, code_list in codes_by_field.items()}


def _extract_observations(message: Hl7Message, invalid_value_counts: Counter[str]) -> FieldValues:
    fields: FieldValues = {"labs": [], "vitals": []}
    # The send time of a result message is an upper bound of its report time.
    is_result = message["MSH"].get_text(9) == "ORU"
    reported_at = sent_at = _try_parse_timestamp(message["MSH"], 7) if is_result else None
    for segment in message.segments:
        if segment.name == "OBR":
            reported_at = _try_parse_timestamp(segment, 22) or sent_at
        elif segment.name == "OBX" and segment.get_text(11) not in ("D", "W", "X"):
            try:
                _add_observation(fields, segment, reported_at)
            except ValueError:
                invalid_value_counts["labs"] += 1
    return fields


def _add_observation(
    fields: FieldValues, segment: Hl7Segment, reported_at: datetime | None
) -> None:
    code = segment.get_code(3)
    text = segment.get_text(5)
    if segment.get_text(2) == "SN":
        text = "".join(segment.get_text(5, component) for component in (2, 3, 4))
    if not code or not text:
        return
    if code in _ACUITY_LOINC_CODES:
        fields["acuity"] = parse_acuity(text)
    elif code in _AGE_LOINC_CODES:
        fields["age"] = parse_age(f"{text} {re.sub('^a$', 'y', segment.get_text(6))}".strip())
    elif segment.get_text(2) in ("NM", "SN", "ST", ""):
        if (
            normalize_measurement_name(code) not in VITAL_SIGN_BY_ALIAS
            and normalize_measurement_name(segment.get_display_text(3)) in VITAL_SIGN_BY_ALIAS
        ):
            code = segment.get_display_text(3)  # the identifier is a local code
        observed_at = _try_parse_timestamp(segment, 14)
        for name, value in parse_measurements(code, text):
            if normalize_measurement_name(name) in VITAL_SIGN_BY_ALIAS:
                field = "vitals"
                timestamp = observed_at or reported_at
            else:
                field = "labs"
                timestamp = reported_at or _try_parse_timestamp(segment, 19) or observed_at
            fields[field].append({"code": name, "value": value, "at": timestamp})


def _try_parse_timestamp(segment: Hl7Segment, field: int) -> datetime | None:
    with suppress(ValueError):
        return segment.parse_timestamp(field)
    return None
