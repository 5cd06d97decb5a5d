from datetime import datetime

import pytest

from tests.support.hospital_files import parse_hospital_contents

HEADER_LINE = "claim_id,member_id,service_date,cpt,revenue_code,line_paid"
EMERGENCY_CLAIM_LINE = "C1,M1,2024-03-01,99284,0450,400"
IMAGING_CLAIM_LINE = "C1,M1,2024-03-02,70450,0351,1200"
LAB_CLAIM_LINE = "C1,M1,2024-03-01,80053,0301,100"
CLINIC_CLAIM_LINE = "C2,M1,2024-03-01,99213,0510,90"


def build_claims_csv(*rows, header=HEADER_LINE):
    return "\n".join([header, *rows])


def get_encounter_kinds(results):
    return [result and result.kind for result in results]


def test_outpatient_claim_with_emergency_code_is_emergency(tmp_path):
    codes = ["99284,22,", ",22,0450", ",23,0301", "99213,22,0510"]
    rows = [
        f"C{index},M1,Outpatient,2024-03-01,{code_cells}" for index, code_cells in enumerate(codes)
    ]
    header = "claim_id,member_id,claim_type,service_date,cpt,pos,revenue_code"
    results = parse_hospital_contents(tmp_path, claims_csv=build_claims_csv(*rows, header=header))
    assert get_encounter_kinds(results) == ["emergency"] * 3 + [None]


@pytest.mark.parametrize("date_column", ["service_date", "admit_date"])
def test_claim_is_inpatient_only_with_nonzero_drg(tmp_path, date_column):
    codes = ["99213,", "99213,000", "99284,", "99284,291"]
    rows = [f"C{index},M1,2024-03-01,{code_cells}" for index, code_cells in enumerate(codes)]
    header = f"claim_id,member_id,{date_column},cpt,drg"
    results = parse_hospital_contents(tmp_path, claims_csv=build_claims_csv(*rows, header=header))
    assert get_encounter_kinds(results) == [None, None, "emergency", "inpatient"]


def test_drg_on_one_line_makes_claim_inpatient(tmp_path):
    claims = build_claims_csv(
        EMERGENCY_CLAIM_LINE + ",",
        IMAGING_CLAIM_LINE + ",291",
        LAB_CLAIM_LINE + ",",
        header=HEADER_LINE + ",drg",
    )
    results = parse_hospital_contents(tmp_path, claims_csv=claims)
    assert get_encounter_kinds(results) == ["inpatient", "inpatient", None]
    assert [result.cost for result in results] == [1700] * 3


def test_ancillary_lines_of_emergency_claim_become_details(tmp_path):
    other_patient_line = LAB_CLAIM_LINE.replace("M1", "M2")
    *line_results, clinic_result, other_patient_result = parse_hospital_contents(
        tmp_path,
        a_csv=build_claims_csv(IMAGING_CLAIM_LINE, EMERGENCY_CLAIM_LINE),
        b_csv=build_claims_csv(LAB_CLAIM_LINE, CLINIC_CLAIM_LINE, other_patient_line),
    )
    assert [result.procedures for result in line_results] == [["70450"], ["99284"], ["80053"]]
    assert [result.cost for result in line_results] == [1700] * 3
    assert [result.arrived_at for result in line_results] == [None, datetime(2024, 3, 1), None]
    assert (clinic_result, other_patient_result) == (None, None)


def test_claim_lines_are_deduplicated_across_files_only(tmp_path):
    results = parse_hospital_contents(
        tmp_path,
        a_csv=build_claims_csv(
            IMAGING_CLAIM_LINE, EMERGENCY_CLAIM_LINE, LAB_CLAIM_LINE, LAB_CLAIM_LINE
        ),
        b_csv=build_claims_csv(EMERGENCY_CLAIM_LINE, LAB_CLAIM_LINE, IMAGING_CLAIM_LINE),
    )
    assert {result.cost for result in results} == {1800}
    assert [result.procedures for result in results[-3:]] == [["99284"], ["80053"] * 2, ["70450"]]


def test_line_number_identifies_claim_line(tmp_path):
    header = HEADER_LINE + ",line_number"
    results = parse_hospital_contents(
        tmp_path,
        a_csv=build_claims_csv(EMERGENCY_CLAIM_LINE + ",1", LAB_CLAIM_LINE + ",2", header=header),
        b_csv=build_claims_csv(LAB_CLAIM_LINE + ",3", EMERGENCY_CLAIM_LINE + ",01", header=header),
    )
    assert {result.cost for result in results} == {600}
