"""Converts FHIR resources to partial encounter and member records.

Ids are unique across a FHIR server, so no facility is set. Setting the treating hospital would
split a patient who is identified only by id.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

from emsrisk_core.formats.dispatch.cell_values import parse_zip_code, split_full_name
from emsrisk_core.formats.hospital.coded_values import (
    OUTPATIENT_KIND,
    parse_encounter_kind,
    parse_gender,
    parse_marital_status,
    parse_race,
)
from emsrisk_core.formats.hospital.partial_records import (
    BILLED_COST_PREFIX,
    DEFAULT_DIAGNOSIS_RANK,
    PartialRecord,
    build_rejection,
    resolve_death_date,
    validate_event_fields,
)
from schemas.clinical_codes import VITAL_SIGN_BY_ALIAS, normalize_measurement_name

type JsonObject = dict[str, Any]

_VOID_STATUSES = ("cancelled", "entered-in-error", "not-done", "revoked", "refuted", "draft")
_PREFERRED_CODE_SYSTEM_PATTERN = re.compile("icd|loinc|rxnorm|cpt", re.IGNORECASE)


def is_outpatient_encounter(resource: JsonObject) -> bool:
    return (
        resource["resourceType"] == "Encounter" and _get_encounter_kind(resource) == OUTPATIENT_KIND
    )


def _get_encounter_kind(encounter: JsonObject) -> str | None:
    if encounter.get("status") == "planned":
        return OUTPATIENT_KIND
    for key in ("code", "display"):
        text = _get_nested_value(encounter, "class", key)
        with suppress(ValueError):
            return parse_encounter_kind(text or "")
    return None


def _parse_encounter(line_number: int, encounter: JsonObject) -> PartialRecord:
    fields = {
        "encounter_id": encounter.get("id"),
        "mrn": _parse_reference_id(encounter.get("subject")),
    }
    if (kind := _get_encounter_kind(encounter)) == OUTPATIENT_KIND:
        return PartialRecord(line_number, validate_event_fields(fields), is_skipped=True)
    is_void = encounter.get("status") in _VOID_STATUSES
    if not is_void and not (kind and encounter.get("period")):
        reason = "Encounter: period is missing, or class is missing or unknown"
        return PartialRecord(line_number, build_rejection(reason))
    disposition = _get_nested_value(encounter, "hospitalization", "dischargeDisposition")
    code_system = _get_nested_value(disposition, "coding", 0, "system") or ""
    is_standard_code = re.search("discharge|0112", code_system)
    get_disposition = _get_concept_code if is_standard_code else _get_concept_text
    fields |= {
        "kind": kind,
        "void": is_void or None,
        "updated_at": _get_nested_value(encounter, "meta", "lastUpdated"),
        "arrived_at": _get_nested_value(encounter, "period", "start"),
        "discharged_at": _get_nested_value(encounter, "period", "end"),
        "disposition": get_disposition(disposition),
        "diagnoses": [
            _get_concept_code(concept)
            for concept in encounter.get("reasonCode", [])
            if "coding" in concept
        ],
    }
    ranked_diagnoses = sorted(
        encounter.get("diagnosis", []),
        key=lambda diagnosis: diagnosis.get("rank", DEFAULT_DIAGNOSIS_RANK),
    )
    return PartialRecord(
        line_number,
        validate_event_fields(fields),
        diagnosis_rank=0,
        condition_id=_parse_reference_id(_get_nested_value(ranked_diagnoses, 0, "condition")),
    )


def _parse_patient(line_number: int, patient: JsonObject) -> PartialRecord:
    name = _select_preferred_element(
        patient.get("name"), lambda element: element.get("use") == "official"
    )
    address = _select_preferred_element(
        patient.get("address"), lambda element: element.get("use") != "old"
    )
    mrn_identifiers = [
        element
        for element in patient.get("identifier", [])
        if _get_concept_code(element.get("type")) == "MR"
    ]
    phones = [element for element in patient.get("telecom", []) if element.get("system") == "phone"]
    race_extensions = [
        element
        for element in patient.get("extension", [])
        if element["url"].endswith("us-core-race")
    ]
    race_extension = _get_nested_value(race_extensions, 0, "extension", 0) or {}
    first_name = _get_nested_value(name, "given", 0)
    last_name = name.get("family")
    if not last_name and name.get("text"):
        first_name, last_name = split_full_name(name["text"])
    marital_code = _get_concept_code(patient.get("maritalStatus")) or ""
    social_fields = {
        "marital_status": parse_marital_status(marital_code),
        "language": _get_concept_text(_get_nested_value(patient, "communication", 0, "language")),
    }
    fields = {
        "kind": "coverage",
        "mrn": _get_nested_value(mrn_identifiers, 0, "value") or patient["id"],
        "first_name": first_name,
        "last_name": last_name,
        "birth_date": _extract_date(patient.get("birthDate")),
        "died_on": _extract_date(patient.get("deceasedDateTime")),
        "gender": parse_gender(patient.get("gender", "")),
        "race": race_extension.get("valueString")
        or parse_race(_get_concept_text({"coding": [race_extension.get("valueCoding")]}) or ""),
        "address": _get_nested_value(address, "line", 0),
        "phone": _get_nested_value(phones, 0, "value"),
        "social": {key: value for key, value in social_fields.items() if value},
    }
    has_partial_death_date = patient.get("deceasedDateTime") and not fields["died_on"]
    if patient.get("deceasedBoolean") or has_partial_death_date:
        updated_on = _extract_date(_get_nested_value(patient, "meta", "lastUpdated"))
        reported_on = date.fromisoformat(updated_on) if updated_on else None
        try:
            fields["died_on"] = resolve_death_date(None, reported_on, "Patient.deceased")
        except ValueError as error:
            reason = f"{error}; add deceasedDateTime or meta.lastUpdated"
            return PartialRecord(line_number, build_rejection(reason))
    with suppress(ValueError):
        fields["zip_code"] = parse_zip_code(address.get("postalCode", ""))
    return PartialRecord(line_number, validate_event_fields(fields), member_alias=patient.get("id"))


def _parse_coverage(line_number: int, coverage: JsonObject) -> PartialRecord:
    fields = {
        "kind": "coverage",
        "mrn": _parse_reference_id(coverage["beneficiary"]),
        "void": coverage.get("status") in ("entered-in-error", "draft") or None,
        "covered_from": _extract_date(_get_nested_value(coverage, "period", "start")),
        "covered_until": _extract_date(_get_nested_value(coverage, "period", "end")),
        "insurance": _get_nested_value(coverage, "payor", 0, "display")
        or _get_concept_text(coverage.get("type")),
    }
    return PartialRecord(line_number, validate_event_fields(fields))


def _build_detail_record(
    line_number: int,
    resource: JsonObject,
    fields: JsonObject,
    *,
    condition_id: str | None = None,
    cost_component_id: str | None = None,
) -> PartialRecord:
    """Build a detail record. Skip `resource` if it is void, empty or has no encounter."""
    references = [resource.get("encounter") or resource.get("context")]
    references += [
        _get_nested_value(claim_item, "encounter", 0) for claim_item in resource.get("item", [])
    ]
    encounter_id = next(filter(None, map(_parse_reference_id, references)), None)
    status = _get_concept_code(resource.get("verificationStatus")) or resource.get("status")
    is_empty = all(value in (None, []) for value in fields.values())
    if not encounter_id or status in _VOID_STATUSES or is_empty:
        return PartialRecord(line_number, None)
    id_fields = {
        "encounter_id": encounter_id,
        "mrn": _parse_reference_id(resource.get("subject") or resource.get("patient")),
    }
    return PartialRecord(
        line_number,
        validate_event_fields(fields | id_fields),
        is_detail=True,
        diagnosis_rank=DEFAULT_DIAGNOSIS_RANK,
        condition_id=condition_id,
        cost_component_id=cost_component_id,
    )


def _parse_coded_resource(field: str, line_number: int, resource: JsonObject) -> PartialRecord:
    code = _get_concept_code(resource.get("code") or resource.get("medicationCodeableConcept"))
    if medication := resource.get("medicationReference"):
        medication_id = _parse_reference_id(medication)
        contained_matches = [
            contained_resource
            for contained_resource in resource.get("contained", [])
            if f"#{contained_resource.get('id')}" == medication_id
        ]
        code = (
            _get_concept_code(_get_nested_value(contained_matches, 0, "code"))
            or medication.get("display")
            or medication_id
        )
    condition_id = resource.get("id") if field == "diagnoses" else None
    fields = {field: [code[:200]] if code else []}
    return _build_detail_record(line_number, resource, fields, condition_id=condition_id)


def _parse_observation(line_number: int, observation: JsonObject) -> PartialRecord:
    effective_at = observation.get("effectiveDateTime") or observation.get("effectiveInstant")
    effective_at = effective_at or _get_nested_value(observation, "effectivePeriod", "end")
    issued_at = observation.get("issued")
    fields: JsonObject = {"labs": [], "vitals": []}
    for component in (observation, *observation.get("component", [])):
        value = component.get(
            "valueInteger", _get_nested_value(component, "valueQuantity", "value")
        )
        if value is not None and (code := _get_concept_code(component.get("code"))):
            field = "vitals" if normalize_measurement_name(code) in VITAL_SIGN_BY_ALIAS else "labs"
            fields[field].append({"code": code, "value": value, "at": issued_at or effective_at})
    return _build_detail_record(line_number, observation, fields)


def _parse_claim(line_number: int, claim: JsonObject) -> PartialRecord:
    cost = _get_nested_value(claim, "total", "value")
    component_id = BILLED_COST_PREFIX + _get_resource_key(claim)
    return _build_detail_record(line_number, claim, {"cost": cost}, cost_component_id=component_id)


def _parse_explanation_of_benefit(line_number: int, explanation: JsonObject) -> PartialRecord:
    component_id = _parse_reference_id(explanation.get("claim")) or _get_resource_key(explanation)
    if (cost := _get_nested_value(explanation, "payment", "amount", "value")) is None:
        cost = _get_nested_value(explanation, "total", 0, "amount", "value")
        component_id = BILLED_COST_PREFIX + component_id
    return _build_detail_record(
        line_number, explanation, {"cost": cost}, cost_component_id=component_id
    )


def _get_resource_key(resource: JsonObject) -> str:
    """Return a key that is equal for copies of `resource` in different files."""
    return str(resource.get("id") or hash(repr(resource)))


def _get_nested_value(value: Any, *path: str | int) -> Any:
    for key in path:
        try:
            value = value[key]
        except LookupError, TypeError:
            return None
    return value


def _select_preferred_element(
    elements: list[JsonObject] | None, is_preferred: Callable[[JsonObject], object]
) -> JsonObject:
    return next(filter(is_preferred, elements or []), _get_nested_value(elements, 0) or {})


def _parse_reference_id(reference: JsonObject | None) -> str | None:
    """Extract the id from Patient/7, a full or versioned URL, urn:uuid:7 or an identifier search.

    Return None for a search by Social Security number.
    """
    text = _get_nested_value(reference, "reference") or ""
    if re.search(r"us-ssn|113883\.4\.1\b", text):
        return None
    return re.split(r"[/:|]", text.partition("/_history")[0])[-1] or None


def _get_concept_code(concept: JsonObject | None) -> str | None:
    codings = _get_nested_value(concept, "coding")
    coding = _select_preferred_element(
        codings,
        lambda candidate: _PREFERRED_CODE_SYSTEM_PATTERN.search(candidate.get("system", "")),
    )
    return coding.get("code") or _get_concept_text(concept)


def _get_concept_text(concept: JsonObject | None) -> str | None:
    coding = _get_nested_value(concept, "coding", 0) or {}
    text: str | None = (
        _get_nested_value(concept, "text") or coding.get("display") or coding.get("code")
    )
    return text and text[:200]


def _extract_date(text: str | None) -> str | None:
    """Return the YYYY-MM-DD prefix of `text`, or None if it has only a year or a month."""
    return text[:10] if text and len(text) >= 10 else None


PARSER_BY_RESOURCE_TYPE: dict[str, Callable[[int, JsonObject], PartialRecord]] = {
    "Encounter": _parse_encounter,
    "Patient": _parse_patient,
    "Coverage": _parse_coverage,
    "Condition": partial(_parse_coded_resource, "diagnoses"),
    "MedicationRequest": partial(_parse_coded_resource, "medications"),
    "MedicationAdministration": partial(_parse_coded_resource, "medications"),
    "Procedure": partial(_parse_coded_resource, "procedures"),
    "ServiceRequest": partial(_parse_coded_resource, "orders"),
    "Observation": _parse_observation,
    "Claim": _parse_claim,
    "ExplanationOfBenefit": _parse_explanation_of_benefit,
}
