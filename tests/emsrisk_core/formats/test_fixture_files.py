"""Tests on the complete HL7 v2, FHIR and NEMSIS files in fixtures/."""

import gzip
from datetime import date, datetime
from pathlib import Path

import pytest

from emsrisk_core.formats.dispatch.reader import DispatchFileReader, ReadOptions
from emsrisk_core.formats.hospital.file_set import HospitalFileSet
from emsrisk_core.formats.hospital.format_detection import detect_format, is_hospital_file
from schemas.clinical_codes import classify_disposition
from schemas.events import Cause
from tests.support.hospital_files import parse_hospital_contents, read_hospital_files

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
HL7_PATH = FIXTURE_DIRECTORY / "hospital_stay.hl7"
FHIR_PATH = FIXTURE_DIRECTORY / "bulk_export.ndjson"
NEMSIS_3_4_PATH = FIXTURE_DIRECTORY / "nemsis_3_4.xml"
NEMSIS_3_5_PATH = FIXTURE_DIRECTORY / "nemsis_3_5.xml"


def read_nemsis_results(path):
    return [row.result for row in DispatchFileReader(path, ReadOptions())]


def assert_fields(event, **expected):
    assert {field: getattr(event, field) for field in expected} == expected


@pytest.mark.parametrize(
    ("path", "expected_format"),
    [
        (HL7_PATH, "hl7"),
        (FHIR_PATH, "fhir"),
        (NEMSIS_3_4_PATH, "calls"),
        (NEMSIS_3_5_PATH, "calls"),
    ],
)
def test_format_is_detected(path, expected_format):
    assert detect_format(path, ReadOptions()) == expected_format
    assert is_hospital_file(path, ReadOptions()) == (expected_format != "calls")


@pytest.mark.parametrize(
    ("path", "read_results"),
    [
        (HL7_PATH, lambda path: read_hospital_files([path])),
        (FHIR_PATH, lambda path: read_hospital_files([path])),
        (NEMSIS_3_4_PATH, read_nemsis_results),
    ],
    ids=["hl7", "fhir", "nemsis"],
)
def test_gzipped_file_gives_same_results(tmp_path, path, read_results):
    gzip_path = tmp_path / f"{path.name}.gz"
    gzip_path.write_bytes(gzip.compress(path.read_bytes()))
    assert read_results(gzip_path) == read_results(path)


@pytest.mark.parametrize(("path", "ssn"), [(HL7_PATH, b"900112222"), (FHIR_PATH, b"900-33-4444")])
def test_social_security_number_is_omitted(path, ssn):
    assert ssn in path.read_bytes()
    payloads = [event.to_payload() for event in read_hospital_files([path]) if event]
    assert payloads
    assert not any(ssn in payload for payload in payloads)


def test_hl7_patient_uses_mrn_and_legal_name():
    registration, *_ = read_hospital_files([HL7_PATH])
    assert_fields(
        registration,
        mrn="MR4417",
        first_name="Odalys",
        last_name="Tansworth",
        birth_date=date(1947, 9, 12),
        gender="Female",
        race="Black",
        address="18 Example Lane",
        zip_code="27405",
        phone="3365550142",
        insurance="Medicare",
        social={"language": "Spanish", "marital_status": "widowed"},
    )


def test_hl7_registration_has_arrival_and_triage_fields():
    registration, *_ = read_hospital_files([HL7_PATH])
    assert_fields(registration, kind="emergency", age=77, acuity=2, diagnoses=["R55"], died_on=None)
    assert registration.arrived_at.isoformat() == "2025-02-10T14:05:00-05:00"
    vital_values_by_code = {vital.code: vital.value for vital in registration.vitals}
    assert vital_values_by_code == {"systolic": 98, "diastolic": 60}


def test_hl7_result_and_discharge_update_same_encounter():
    _, lab_result, discharge = events = read_hospital_files([HL7_PATH])
    assert {(event.facility, event.encounter_id) for event in events} == {("LAKEVIEW", "V8801")}
    [lab] = lab_result.labs
    assert (lab.code, lab.value, lab.at.isoformat()) == ("2345-7", 54, "2025-02-10T15:45:00-05:00")
    assert_fields(
        discharge, kind="inpatient", diagnoses=["I21.4", "R55"], died_on=date(2025, 2, 13)
    )
    assert discharge.discharged_at.isoformat() == "2025-02-13T09:00:00-05:00"
    assert classify_disposition(discharge.disposition) == "died"


def test_fhir_patient_uses_mrn_official_name_and_current_address():
    coverage, patient, *_ = read_hospital_files([FHIR_PATH])
    assert_fields(
        patient,
        kind="coverage",
        mrn="MR7302",
        first_name="Bramwell",
        last_name="Quillfeather",
        birth_date=date(1952, 6, 30),
        gender="Male",
        race="Asian",
        address="40 Example Court",
        zip_code="27401",
        phone="336-555-0177",
        social={"language": "Vietnamese", "marital_status": "divorced"},
    )
    assert_fields(coverage, mrn="MR7302", insurance="Medicaid", covered_until=date(2025, 12, 31))


def test_fhir_mrn_is_independent_of_coverage_order(tmp_path):
    coverage_line, patient_line, *_ = FHIR_PATH.read_text().splitlines()
    members = parse_hospital_contents(tmp_path, a_ndjson=f"{patient_line}\n{coverage_line}")
    assert [member.mrn for member in members] == ["MR7302"] * 2


def test_fhir_encounters_are_classified_and_linked_to_patient():
    emergency, inpatient, outpatient, void_encounter = read_hospital_files([FHIR_PATH])[2:6]
    assert_fields(emergency, kind="emergency", diagnoses=["R06.02"], disposition="home")
    assert emergency.arrived_at.isoformat() == "2025-03-04T21:15:00-05:00"
    assert emergency.discharged_at.isoformat() == "2025-03-05T01:40:00-05:00"
    assert_fields(inpatient, kind="inpatient", discharged_at=None)
    assert (outpatient, void_encounter.void) == (None, True)
    for encounter in (emergency, inpatient):
        assert_fields(encounter, mrn="MR7302", last_name="Quillfeather", race="Asian")


def test_fhir_details_are_linked_or_skipped():
    file_set = HospitalFileSet([FHIR_PATH], ReadOptions())
    condition, procedure, medication, *skipped_results = [row.result for row in file_set][6:]
    assert_fields(condition, encounter_id="inpatient", diagnoses=["I50.9"])
    assert_fields(procedure, encounter_id="emergency", procedures=["94640"])
    assert_fields(medication, encounter_id="emergency", medications=["435"])
    # A condition of an outpatient encounter, a procedure not done, and a Practitioner.
    assert skipped_results == [None] * 3
    assert file_set.read_summaries[0].ignored == ["Practitioner"]


def test_nemsis_3_5_report_fields_are_parsed():
    event, *_ = read_nemsis_results(NEMSIS_3_5_PATH)
    assert event.model_dump(exclude_none=True) == {
        "incident_id": "25-0412",
        "record_id": "EX100/PCR-1",
        "dispatched_at": datetime.fromisoformat("2025-05-06T03:12:30-04:00"),
        "patient_id": "EP-3001",
        "first_name": "Isolde",
        "last_name": "Marrowby",
        "birth_date": date(1966, 11, 23),
        "address": "7 Example Row",
        "phone": "336-555-0119",
        "zip_code": "06810",
        "age": 58,
        "gender": "Female",
        "race": "Hispanic or Latino, White",
        "homeless": True,
        "insurance": "Medicaid",
        "call_type": "Emergency",
        "dispatch_reason": "Chest Pain",
        "chief_complaint": "Chest pressure",
        "impression": "I20.9",
        "disposition": "Transported",
        "destination": "Emergency Department",
    }


def test_nemsis_nil_elements_use_fallbacks():
    _, event, _ = read_nemsis_results(NEMSIS_3_5_PATH)
    report_uuid = "00000000-0000-4000-8000-000000000002"
    assert event.model_dump(exclude_none=True) == {
        "incident_id": report_uuid,
        "record_id": report_uuid,
        "dispatched_at": datetime.fromisoformat("2025-05-06T11:00:00-04:00"),
        "zip_code": "27406",
        "call_type": "Mutual Aid",
        "disposition": "No Patient Found",
    }


def test_nemsis_report_without_timestamp_is_rejected_with_line_number():
    *_, rejection = read_nemsis_results(NEMSIS_3_5_PATH)
    file_name, line_number = rejection.position.split(":")
    assert (rejection.cause, file_name) == (Cause.BAD_TIME, NEMSIS_3_5_PATH.name)
    assert "000000000003" in NEMSIS_3_5_PATH.read_text().splitlines()[int(line_number) - 1]


def test_nemsis_3_4_report_fields_are_parsed():
    [event] = read_nemsis_results(NEMSIS_3_4_PATH)
    assert_fields(
        event,
        incident_id="CAD-5150",
        record_id="EX200/77",
        patient_id="EP-2002",
        gender="Male",
        dispatch_reason="Cardiac Arrest",
        disposition="Dead",
    )
