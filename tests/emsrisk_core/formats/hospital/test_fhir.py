import json
from collections import Counter
from datetime import date

import pytest

from tests.support.hospital_files import parse_hospital_contents, read_hospital_files
from tests.support.samples import get_sample_path

SUBJECT_REFERENCE = {"subject": {"reference": "Patient/p"}}
PATIENT_RESOURCE = {
    "resourceType": "Patient",
    "id": "p",
    "identifier": [{"type": {"coding": [{"code": "MR"}]}, "value": "7"}],
    "name": [{"family": "Lee", "given": ["Ann"]}],
    "birthDate": "1950-02-03",
}
ENCOUNTER_RESOURCE = SUBJECT_REFERENCE | {
    "resourceType": "Encounter",
    "id": "e",
    "class": {"code": "EMER"},
    "period": {"start": "2024-03-01T08:00:00-05:00"},
    "diagnosis": [{"condition": {"reference": "Condition/main"}, "rank": 1}],
}


def build_codeable_concept(code):
    return {"coding": [{"code": code}]}


def build_detail_resource(resource_type, **fields):
    return {
        "resourceType": resource_type,
        "encounter": {"reference": "Encounter/e"},
        **SUBJECT_REFERENCE,
        **fields,
    }


def convert_to_ndjson(*resources):
    return "\n".join(map(json.dumps, resources))


def test_synthea_sample_is_parsed():
    results = read_hospital_files(sorted(get_sample_path("hospital").glob("*.ndjson")))
    kind_counts = Counter(event and event.kind for event in results)
    assert kind_counts == {"emergency": 23, "inpatient": 49, "coverage": 13, None: 1_143}
    patients = {(event.last_name, event.birth_date) for event in results[-13:]}
    assert {(event.last_name, event.birth_date) for event in results if event} == patients
    encounter_event = next(event for event in results if event and event.last_name == "O'Keefe54")
    assert (encounter_event.birth_date, encounter_event.zip_code, encounter_event.race) == (
        date(2002, 7, 30),
        "67501",
        "White",
    )
    assert encounter_event.arrived_at.isoformat() == "2022-03-27T01:16:46-04:00"


def test_linking_is_independent_of_resource_order(tmp_path):
    pressure_components = [
        {"code": build_codeable_concept("8480-6"), "valueQuantity": {"value": 120}}
    ]
    lab_fields = {"valueQuantity": {"value": 2.5}, "effectiveDateTime": "2024-03-01T09:00:00Z"}
    condition, _, vitals, lab, medication, _, order, encounter_event, coverage, _ = (
        parse_hospital_contents(
            tmp_path,
            a_ndjson=convert_to_ndjson(
                build_detail_resource(
                    "Condition", id="other", code=build_codeable_concept("Z79.4")
                ),
                build_detail_resource("Condition", id="main", code=build_codeable_concept("E11.9")),
                build_detail_resource(
                    "Observation",
                    code=build_codeable_concept("85354-9"),
                    component=pressure_components,
                ),
                build_detail_resource(
                    "Observation",
                    code=build_codeable_concept("2524-7"),
                    issued="2024-03-03T09:00:00Z",
                    **lab_fields,
                ),
                build_detail_resource(
                    "MedicationRequest", medicationCodeableConcept=build_codeable_concept("1191")
                ),
                *[build_detail_resource("ServiceRequest", code=build_codeable_concept("TROP"))] * 2,
            ),
            b_ndjson=convert_to_ndjson(ENCOUNTER_RESOURCE),
            c_ndjson=convert_to_ndjson(
                {
                    "resourceType": "Coverage",
                    "beneficiary": SUBJECT_REFERENCE["subject"],
                    "period": {"start": "2024-01-01"},
                },
                PATIENT_RESOURCE,
            ),
        )
    )
    assert (condition.diagnoses, medication.medications) == (["E11.9", "Z79.4"], ["1191"])
    assert (vitals.vitals[0].value, lab.labs[0].at.day, order.orders) == (120, 3, ["TROP"] * 2)
    assert {(event.mrn, event.last_name) for event in (condition, encounter_event, coverage)} == {
        ("7", "Lee")
    }
    assert coverage.covered_from == date(2024, 1, 1)


def test_payments_are_summed_and_override_billed_amount(tmp_path):
    claim_item_fields = {"item": [{"sequence": 1, "encounter": [{"reference": "Encounter/e"}]}]}
    payment = claim_item_fields | {
        "resourceType": "ExplanationOfBenefit",
        "payment": {"amount": {"value": 40}},
    }
    claim = claim_item_fields | {"resourceType": "Claim", "id": "c", "total": {"value": 900}}
    _, *cost_details = parse_hospital_contents(
        tmp_path,
        a_ndjson=convert_to_ndjson(
            ENCOUNTER_RESOURCE, claim, payment | {"id": "1"}, payment | {"id": "2"}
        ),
    )
    assert [event.cost for event in cost_details] == [80] * 3


def test_bundle_references_are_resolved(tmp_path):
    entries = [
        {"resource": ENCOUNTER_RESOURCE | {"subject": {"reference": "urn:uuid:abc"}}},
        {"fullUrl": "urn:uuid:abc", "resource": PATIENT_RESOURCE},
        {"resource": {"resourceType": "Organization"}},
    ]
    bundle = json.dumps({"resourceType": "Bundle", "entry": entries}, indent=2)
    encounter_event, _, organization_result = parse_hospital_contents(tmp_path, a_json=bundle)
    assert (encounter_event.last_name, organization_result) == ("Lee", None)


def test_bundle_nested_beyond_recursion_limit_is_flattened(tmp_path):
    prefix = '{"resourceType": "Bundle", "entry": [{"resource": '
    content = prefix * 1_100 + json.dumps(PATIENT_RESOURCE) + "}]}" * 1_100
    [member] = parse_hospital_contents(tmp_path, a_json=content)
    assert member.mrn == "7"


@pytest.mark.parametrize("patient_reference", ["Patient/p", "urn:uuid:abc"])
@pytest.mark.parametrize("encounter_reference", ["Encounter/e", "urn:uuid:def"])
def test_reference_resolves_by_id_or_full_url(tmp_path, patient_reference, encounter_reference):
    condition = build_detail_resource(
        "Condition",
        code=build_codeable_concept("I10"),
        encounter={"reference": encounter_reference},
    )
    entries = [
        {"resource": condition},
        {
            "fullUrl": "urn:uuid:def",
            "resource": ENCOUNTER_RESOURCE | {"subject": {"reference": patient_reference}},
        },
        {"fullUrl": "urn:uuid:abc", "resource": PATIENT_RESOURCE},
    ]
    *events, _ = parse_hospital_contents(
        tmp_path, a_json=json.dumps({"resourceType": "Bundle", "entry": entries})
    )
    assert [(event.encounter_id, event.last_name) for event in events] == [("e", "Lee")] * 2


@pytest.mark.parametrize(
    "death_fields", [{"deceasedBoolean": True}, {"deceasedDateTime": "2024-03"}]
)
def test_undated_death_uses_last_updated_or_is_rejected(tmp_path, death_fields):
    past_metadata, future_metadata = (
        {"meta": {"lastUpdated": f"{year}-04-02T08:00:00Z"}} for year in (2024, 2080)
    )
    deceased_patient = PATIENT_RESOURCE | death_fields
    living_patient = PATIENT_RESOURCE | past_metadata | {"id": "q", "deceasedBoolean": False}
    content = convert_to_ndjson(
        deceased_patient | past_metadata,
        deceased_patient | future_metadata,
        living_patient,
        deceased_patient,
    )
    *members, rejection = parse_hospital_contents(tmp_path, a_ndjson=content)
    assert [event.died_on for event in members] == [date(2024, 4, 2), date.today(), None]
    assert rejection.reason.startswith("Patient.deceased: the patient has died")


def test_invalid_resource_is_rejected_without_patient_data(tmp_path):
    content = convert_to_ndjson(
        PATIENT_RESOURCE | {"birthDate": "Ann's birthday"},
        ENCOUNTER_RESOURCE | {"period": "Lee"},
        ENCOUNTER_RESOURCE,
    )
    patient_rejection, period_rejection, encounter_event, json_rejection = parse_hospital_contents(
        tmp_path, a_ndjson=content + '\n{"name": "Lee'
    )
    assert patient_rejection.reason == "Patient.birthDate: is not valid FHIR R4"
    assert "Lee" not in period_rejection.reason + json_rejection.reason
    assert (encounter_event.mrn, encounter_event.last_name) == ("p", None)
