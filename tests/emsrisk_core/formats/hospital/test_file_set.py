import gzip
import json
from collections import Counter
from datetime import date, datetime

import polars as pl
import pytest

from emsrisk_core.domain.records.hospital_events import build_hospital_record
from emsrisk_core.domain.records.identity import extract_identity
from emsrisk_core.formats.dispatch.reader import DispatchFileReader, ReadOptions
from emsrisk_core.formats.hospital.file_set import HospitalFileSet
from emsrisk_core.formats.hospital.format_detection import is_hospital_file
from schemas.errors import UserError
from schemas.events import Encounter, Member, Rejection
from tests.support.hospital_files import parse_hospital_contents, write_files
from tests.support.samples import get_sample_path

EMERGENCY_ENCOUNTER = Encounter(
    encounter_id="1",
    kind="emergency",
    mrn="7",
    arrived_at=datetime(2024, 3, 1, 8),
    diagnoses=["J45.901", "E11.9"],
    labs=[{"code": "2345-7", "value": 180}],
)


def get_patient_identities(events):
    records = (build_hospital_record(event, None, has_shared_ids=False) for event in events)
    return set(map(extract_identity, records))


def test_json_events_are_reiterable_with_one_result_per_line(tmp_path):
    member = Member(kind="coverage", mrn="8", covered_from="2024-01-01")
    other_lines = [b'{"encounter_id": "2", "kind": "outpatient"}', b"{invalid", b'{"kind": "ED"}']
    path = tmp_path / "feed.jsonl.gz"
    path.write_bytes(
        gzip.compress(
            b"\n".join([EMERGENCY_ENCOUNTER.to_payload(), member.to_payload(), *other_lines])
        )
    )
    file_set = HospitalFileSet([path], ReadOptions())
    assert is_hospital_file(path, ReadOptions())
    assert list(file_set) == list(file_set)
    results = [row.result for row in file_set]
    assert results[:3] == [EMERGENCY_ENCOUNTER, member, None]
    assert [result.position for result in results[3:]] == ["feed.jsonl.gz:4", "feed.jsonl.gz:5"]


def test_adt_extract_columns_are_detected(tmp_path):
    encounter, outpatient, rejection = parse_hospital_contents(
        tmp_path,
        extract_csv="Visit Number,MRN,Patient Name,DOB,Patient Class,Admit Date,Admit Time,"
        "Discharge Date/Time,DX10,DX2,Primary Diagnosis,Medications,BP,ESI,Total Cost,SSI\n"
        'V1,7,"Lee, Ann",2/3/1950,E,3/1/2024,0805,3/1/2024 1:30 PM,I10,"E11.9, N18.3",R07.9,'
        '"aspirin 81 mg; insulin, regular",120/80,3 - Urgent,"$1,200.50",Y\n'
        "V2,7,,,Outpatient,3/2/2024,0900,,,,,,,,,\nV3,7,,,E,invalid,,,,,,,,,,\n",
    )
    assert (encounter.first_name, encounter.birth_date) == ("Ann", date(1950, 2, 3))
    assert encounter.arrived_at == datetime(2024, 3, 1, 8, 5)
    assert encounter.discharged_at == datetime(2024, 3, 1, 13, 30)
    assert encounter.diagnoses == ["R07.9", "E11.9", "N18.3", "I10"]
    assert encounter.medications == ["aspirin 81 mg", "insulin, regular"]
    assert {vital.code: vital.value for vital in encounter.vitals} == {
        "systolic": 120,
        "diastolic": 80,
    }
    assert (encounter.acuity, encounter.cost, encounter.social) == (3, 1200.5, {"ssi": "Y"})
    assert outpatient is None
    assert rejection.reason.startswith("arrived_at")


def test_mimic_details_link_to_encounter_in_any_order(tmp_path):
    secondary_diagnosis, principal_diagnosis, first_dose, second_dose, vitals, encounter = (
        parse_hospital_contents(
            tmp_path,
            diagnosis_csv="subject_id,stay_id,seq_num,icd_code,icd_version,icd_title\n"
            "7,30,2,Z794,10,Insulin\n7,30,1,E119,10,Diabetes\n",
            pyxis_csv="subject_id,stay_id,charttime,med_rn,name,gsn_rn,gsn\n"
            "7,30,2180-07-22 17:00:00,1,Morphine,1,4\n7,30,2180-07-22 18:00:00,2,Morphine,1,4\n",
            vitalsign_csv="subject_id,stay_id,charttime,temperature,heartrate,resprate,o2sat,sbp,dbp\n"
            "7,30,2180-07-22 16:36:00,,83,,,,\n",
            edstays_csv="subject_id,hadm_id,stay_id,intime,outtime,gender,race,disposition\n"
            "7,20,30,2180-07-22 16:24:00,2180-07-23 05:54:00,F,WHITE,HOME\n",
        )
    )
    assert (encounter.encounter_id, encounter.kind, encounter.gender) == (
        "30",
        "emergency",
        "Female",
    )
    assert (secondary_diagnosis.diagnoses, principal_diagnosis.diagnoses) == (
        ["E119", "Z794"],
        ["E119"],
    )
    assert (first_dose.medications, second_dose.medications) == (["Morphine"], ["Morphine"] * 2)
    [pulse] = vitals.vitals
    assert (pulse.code, pulse.value, pulse.at) == ("pulse", 83, datetime(2180, 7, 22, 16, 36))


def test_details_inherit_facility_or_skip_status_of_encounter(tmp_path):
    lab, outpatient_lab, ambiguous_lab, *_ = parse_hospital_contents(
        tmp_path,
        labs_csv="encounter_id,test,result,result_time\n1,lactate,2.5,2024-03-02 09:00\n"
        "2,lactate,1,2024-03-02 09:00\n3,lactate,1,2024-03-02 09:00\n",
        visits_csv="encounter_id,hospital,mrn,kind,arrived_at\n1,North,7,ED,2024-03-01\n"
        "2,North,7,clinic,2024-03-01\n3,North,7,ED,2024-03-05\n3,South,8,ED,2024-03-05\n",
    )
    assert (lab.facility, lab.mrn, lab.labs[0].at) == ("North", "7", datetime(2024, 3, 2, 9))
    assert outpatient_lab is None
    assert "several facilities" in ambiguous_lab.reason


@pytest.mark.parametrize(
    "members_csv",
    [
        "mrn,sex,coverage_start\n7,F,2024-01-01\n",
        "mrn,first_name,last_name,dob,coverage_start\n007,Ann,Lee,1950-02-03,2024-01-01\n",
    ],
)
def test_member_and_encounters_at_two_facilities_share_identity(tmp_path, members_csv):
    visits_csv = (
        "encounter_id,hospital,mrn,admit_date\n1,North,7,2024-03-01\n1,South,7,2024-04-01\n"
    )
    north_encounter, south_encounter, member = parse_hospital_contents(
        tmp_path, visits_csv=visits_csv, members_csv=members_csv
    )
    assert len(get_patient_identities([north_encounter, south_encounter, member])) == 1
    assert (north_encounter.facility, north_encounter.encounter_id) != (
        south_encounter.facility,
        south_encounter.encounter_id,
    )


def test_shared_mrn_with_conflicting_birth_dates_is_not_linked(tmp_path):
    encounter, _ = parse_hospital_contents(
        tmp_path,
        visits_csv="encounter_id,mrn,dob,admit_date\n1,7,1990-01-01,2024-03-01\n",
        members_csv="mrn,first_name,last_name,dob\n7,Ann,Lee,1950-02-03\n",
    )
    assert encounter.last_name is None


def test_hcup_codes_are_converted_to_labels(tmp_path):
    [encounter] = parse_hospital_contents(
        tmp_path,
        core_csv="KEY_ED,VisitLink,DSHOSPID,ADATE,DDATE,FEMALE,RACE,PAY1,DISPUB04,I10_DX1,I10_DX2\n"
        "1,7,55,20240301,20240301,1,3,2,1,R079,I10\n",
    )
    assert (encounter.gender, encounter.race, encounter.insurance) == (
        "Female",
        "Hispanic",
        "Medicaid",
    )
    assert (encounter.kind, encounter.facility, encounter.diagnoses) == (
        "emergency",
        None,
        ["R079", "I10"],
    )


def test_claim_without_kind_column_is_classified_by_codes(tmp_path):
    encounter, outpatient_result = parse_hospital_contents(
        tmp_path,
        claims_csv="BENE_ID,CLM_ID,CLM_FROM_DT,HCPCS_CD_1\nA,1,20240301,99284\nA,2,20240302,85025\n",
    )
    assert (encounter.kind, outpatient_result) == ("emergency", None)


def test_parquet_and_aliased_json_are_read_as_tables(tmp_path):
    row = {"csn": 1, "mrn": "7", "ed_arrival": "2024-03-01 08:00", "dx": ["J45.901", "E11.9"]}
    pl.DataFrame([row]).write_parquet(tmp_path / "a.parquet")
    paths = [tmp_path / "a.parquet", *write_files(tmp_path, b_jsonl=json.dumps(row))]
    assert all(is_hospital_file(path, ReadOptions()) for path in paths)
    expected = EMERGENCY_ENCOUNTER.model_copy(update={"labs": []})
    assert [row.result for row in HospitalFileSet(paths, ReadOptions())] == [expected] * 2


def test_one_mapping_applies_to_dispatch_and_hospital_files(tmp_path):
    dispatch_path, hospital_path = write_files(
        tmp_path, a_csv="Ran,Who\n2024-03-01 07:00,7\n", b_csv="Came,Chart\n2024-03-01 08:00,7\n"
    )
    mapping = {"dispatched_at": "Ran", "patient_id": "Who", "arrived_at": "Came", "mrn": "Chart"}
    options = ReadOptions(mapping)
    assert [is_hospital_file(path, options) for path in (dispatch_path, hospital_path)] == [
        False,
        True,
    ]
    assert [row.result.patient_id for row in DispatchFileReader(dispatch_path, options)] == ["7"]
    assert [row.result.mrn for row in HospitalFileSet([hospital_path], options)] == ["7"]
    with pytest.raises(UserError, match="arived_at=Came specifies an unknown field"):
        HospitalFileSet([hospital_path], ReadOptions(mapping | {"arived_at": "Came"}))
    with pytest.raises(UserError, match="cost=Paid does not match any column"):
        HospitalFileSet([hospital_path], ReadOptions(mapping | {"cost": "Paid"}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("KEY_ED,VisitLink,AGE,DISPUB04,I10_DX1\n1,7,50,1,R079\n", "--map arrived_at="),
        ("admit_date,diagnosis\n2024-03-01,I10\n", "--map mrn="),
        ("mrn,admit_date\n7,25/03/2024\n", "--day-first"),
    ],
)
def test_invalid_table_error_names_option(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        parse_hospital_contents(tmp_path, a_csv=content)


@pytest.mark.parametrize(
    "header",
    [
        "dispatched_at,encounter_id,mrn,hospital,diagnosis,admit_date",
        "Call Date,Encounter ID,MRN,Destination,Diagnosis,Discharge Date",
        "Date,Encounter ID,MRN,Hospital,Diagnosis,Arrival Date",
        "Date,Encounter ID,Member ID,Destination,Impression,Other",
        "Service Date,Encounter ID,Medicaid ID,Destination,Diagnosis,Other",
        "When,Run Number,MRN,Hospital,Diagnosis,Arrival Date",
        "When,Sex,MRN,Hospital,Age,Other",
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_ems_file_with_hospital_aliases_is_not_hospital_file(tmp_path, header, suffix):
    cells = ["2024-03-01 08:00", "1", "7", "North", "I10", "2024-03-01 09:00"]
    record = json.dumps(dict(zip(header.split(","), cells, strict=True)))
    content = f"{header}\n{','.join(cells)}\n" if suffix == "csv" else record
    [path] = write_files(tmp_path, **{f"a_{suffix}": content})
    assert not is_hospital_file(path, ReadOptions())


def test_ems_samples_are_not_hospital_files():
    paths = [*get_sample_path("exports").iterdir(), *get_sample_path("nemsis").glob("*.xml")]
    paths += get_sample_path("exports").parent.glob("*.csv.gz")
    assert len(paths) > 10
    assert [path.name for path in paths if is_hospital_file(path, ReadOptions())] == []


def test_synpuf_sample_is_parsed_without_options():
    paths = sorted(get_sample_path("hospital").glob("synpuf*"))
    assert all(is_hospital_file(path, ReadOptions()) for path in paths)
    results = [row.result for row in HospitalFileSet(paths, ReadOptions())]
    kind_counts = Counter(
        result if isinstance(result, Rejection) else result.kind for result in results
    )
    assert kind_counts == {"coverage": 10_000, "inpatient": 5_775}
    member, encounter = results[0], results[10_000]
    assert (member.gender, member.race, member.birth_date) == ("Male", "White", date(1943, 1, 1))
    assert (encounter.arrived_at, encounter.discharged_at) == (
        datetime(2009, 4, 12),
        datetime(2009, 4, 18),
    )
    assert (encounter.cost, encounter.diagnoses[:2]) == (26_000, ["1970", "4019"])
    assert len(get_patient_identities(results)) == 10_000
    assert any(result.died_on for result in results[:10_000])
    segment_costs = [
        result.cost for result in results[10_000:] if result.encounter_id == "196851176990818"
    ]
    assert segment_costs == [19_000 + 12_000] * 2


@pytest.mark.parametrize(
    "content",
    [
        "encounter_id,patient_class,admit_date,cost\n1,E,2024-03-01,5\nTotal,,,5\n",
        "encounter_id,patient_class,admit_date,cost\n1,E,2024-03-01,5\nAll visits,,,5\n",
        "claim_id,line_paid\n1,5\nGrand total,5\n",
    ],
)
def test_footer_row_is_rejected(tmp_path, content):
    encounter, footer_result = parse_hospital_contents(tmp_path, a_csv=content)
    assert (encounter.cost, type(footer_result)) == (5, Rejection)


def test_mrn_mapping_does_not_reclassify_dispatch_file(tmp_path):
    dispatch_path, hospital_path = write_files(
        tmp_path,
        a_csv="Call Date,patient_id\n2024-03-01,7\n",
        b_csv="Visit Date,patient_id\n2024-03-01,7\n",
    )
    options = ReadOptions({"mrn": "patient_id"})
    assert [is_hospital_file(path, options) for path in (dispatch_path, hospital_path)] == [
        False,
        True,
    ]
    [(_, _, encounter)] = HospitalFileSet([hospital_path], options)
    assert (encounter.mrn, encounter.patient_id) == ("7", None)
