from datetime import date, datetime

import pytest

from schemas.clinical_codes import classify_disposition
from tests.support.hospital_files import parse_hospital_contents, read_hospital_files
from tests.support.samples import get_sample_path

DEFAULT_PID_SEGMENT = (
    "PID|1||111223333^^^USSSA^SS~7^^^North^PI||O\\T\\Lee^Ann||19500203|F|||||||||||111223333"
)


def build_segment(name, **fields):
    """Build a segment. The keyword f3 sets field 3."""
    value_by_field_number = {int(key[1:]): value for key, value in fields.items()}
    return "|".join(
        [
            name,
            *(
                value_by_field_number.get(field_number, "")
                for field_number in range(1, max(value_by_field_number) + 1)
            ),
        ]
    )


def build_message(
    message_type,
    *extra_segments,
    sent_at="202403011200",
    pid_segment=DEFAULT_PID_SEGMENT,
    **pv1_fields,
):
    pv1_fields = {"f2": "E", "f19": "V1", "f44": "202403010805"} | pv1_fields
    header = f"MSH|^~\\&|App|North|||{sent_at}||{message_type}|1|P|2.5.1"
    return (
        "\r".join([header, pid_segment, build_segment("PV1", **pv1_fields), *extra_segments]) + "\r"
    )


def test_discharge_sample_is_parsed():
    [encounter] = read_hospital_files([get_sample_path("hospital/ADT-A03-02.hl7")])
    assert (encounter.facility, encounter.encounter_id, encounter.mrn) == (
        "GHHSFacility",
        "40007716",
        "PATID1234",
    )
    assert (encounter.first_name, encounter.last_name, encounter.gender) == (
        "ADAM",
        "EVERYMAN",
        "Male",
    )
    assert (encounter.birth_date, encounter.died_on) == (date(1988, 8, 18), date(2008, 8, 25))
    assert (encounter.address, encounter.zip_code, encounter.race) == (
        "1000 Hospital Lane",
        "99999",
        "White",
    )
    assert (encounter.kind, classify_disposition(encounter.disposition)) == (
        "inpatient",
        "admitted",
    )
    assert encounter.arrived_at.isoformat() == "2015-02-08T11:34:19+01:10"
    assert encounter.discharged_at.isoformat() == "2015-02-09T11:34:19+01:10"
    assert b"123456789" not in encounter.to_payload()
    assert b"123121234" not in encounter.to_payload()


def test_registration_sample_is_parsed():
    [encounter] = read_hospital_files([get_sample_path("hospital/ADT04-251.hl7")])
    assert (encounter.kind, encounter.mrn, encounter.last_name) == ("emergency", "MRN12345", "Doe")
    assert (encounter.birth_date, encounter.gender, encounter.race) == (
        date(1978, 1, 1),
        "Female",
        "White",
    )
    assert encounter.arrived_at.isoformat() == "2019-05-04T18:12:05+07:00"


@pytest.mark.parametrize(
    "join_messages",
    [
        lambda first_message, second_message: (first_message + second_message).replace("\r", "\n"),
        lambda first_message, second_message: (
            "\ufeff" + (first_message + "\r" + second_message).replace("\r", "\r\n")
        ),
        lambda first_message, second_message: (
            f"\x0b{first_message}\x1c\r\x0b{second_message}\x1c\r"
        ),
        lambda first_message, second_message: (
            f"FHS|^~\\&\rBHS|^~\\&\r{first_message}{second_message}BTS|2\rFTS|1"
        ),
        lambda first_message, second_message: first_message.strip() + second_message,
    ],
)
def test_framing_and_line_terminators_do_not_affect_results(tmp_path, join_messages):
    messages = build_message("ADT^A04"), build_message("ADT^A03", f36="01")
    arrival, discharge = parse_hospital_contents(tmp_path, a_txt=join_messages(*messages))
    assert [arrival, discharge] == parse_hospital_contents(tmp_path, b_hl7="".join(messages))
    assert (arrival.mrn, arrival.last_name, arrival.discharged_at) == ("7", "O&Lee", None)
    assert (discharge.discharged_at, discharge.disposition) == (datetime(2024, 3, 1, 12), "01")


def test_clinical_segments_are_parsed(tmp_path):
    clinical_segments = [
        build_segment("DG1", f3="I10^Hypertension^I10", f15="2"),
        build_segment("DG1", f3="R07.9", f15="1"),
        "PR1|1||93010",
        "OBX|1|NM|8867-4^Pulse^LN||88",
        build_segment("OBR", f4="CMP^Panel", f22="202403020900"),
        build_segment("OBX", f2="SN", f3="2345-7", f5=">^500", f14="202403010830"),
        build_segment("OBX", f2="NM", f3="2823-3", f5="9", f11="W"),
        build_segment("RXA", f5="1191^Aspirin"),
        build_segment("IN1", f4="Medicaid"),
    ]
    [encounter] = parse_hospital_contents(
        tmp_path, a_hl7=build_message("ADT^A08", *clinical_segments)
    )
    assert (encounter.diagnoses, encounter.procedures) == (["R07.9", "I10"], ["93010"])
    assert (encounter.orders, encounter.medications, encounter.insurance) == (
        ["CMP"],
        ["1191"],
        "Medicaid",
    )
    assert [(measurement.code, measurement.value) for measurement in encounter.vitals] == [
        ("8867-4", 88)
    ]
    assert [(measurement.value, measurement.at) for measurement in encounter.labs] == [
        (500, datetime(2024, 3, 2, 9))
    ]


@pytest.mark.parametrize(
    ("death_date", "death_indicator", "sent_at", "expected"),
    [
        ("", "Y", "202403021200", date(2024, 3, 2)),
        ("202403", "Y", "202403021200", date(2024, 3, 2)),
        ("19000101", "Y", "202403021200", date(2024, 3, 2)),
        ("20240301", "Y", "202403021200", date(2024, 3, 1)),
        ("", "N", "202403021200", None),
    ],
)
def test_undated_death_uses_message_timestamp(
    tmp_path, death_date, death_indicator, sent_at, expected
):
    pid_segment = build_segment("PID", f3="7", f29=death_date, f30=death_indicator)
    [encounter] = parse_hospital_contents(
        tmp_path, a_hl7=build_message("ADT^A08", pid_segment=pid_segment, sent_at=sent_at)
    )
    assert encounter.died_on == expected


@pytest.mark.parametrize("message_type", ["ADT^A31", "ADT^A08"])
def test_skipped_message_still_reports_death(tmp_path, message_type):
    pid_segment = build_segment("PID", f3="7", f29="20260301", f30="Y")
    [member] = parse_hospital_contents(
        tmp_path, a_hl7=build_message(message_type, pid_segment=pid_segment, f2="O")
    )
    assert (member.kind, member.mrn, str(member.died_on)) == ("coverage", "7", "2026-03-01")


def test_death_without_any_timestamp_is_rejected(tmp_path):
    pid_segment = build_segment("PID", f3="7", f30="Y")
    [rejection] = parse_hospital_contents(
        tmp_path, a_hl7=build_message("ADT^A08", pid_segment=pid_segment, sent_at="")
    )
    assert rejection.reason.startswith("PID-30: the patient has died")


def test_repeated_order_is_counted_twice(tmp_path):
    order = build_message("ORM^O01", "ORC|NW", build_segment("OBR", f4="TROP"))
    details = parse_hospital_contents(tmp_path, a_hl7=order * 2)
    assert [detail.orders for detail in details] == [["TROP"], ["TROP"] * 2]


def test_adt_triggers_update_void_or_skip_encounter(tmp_path):
    messages = [
        build_message("ADT^A06", f2="I"),
        build_message("ADT^A07", f2="O"),
        build_message("ADT^A03", f2="O"),
        build_message("ADT^A11"),
        build_message("ADT^A27", f2=""),
        build_message("ADT^A04", f2="O", f19="V2"),
        build_message("ADT^A31"),
    ]
    admission, class_change, discharge, cancellation, pending_cancellation, *skipped_results = (
        parse_hospital_contents(tmp_path, a_hl7="".join(messages))
    )
    assert (admission.kind, class_change.kind) == ("inpatient", None)
    assert discharge.discharged_at == datetime(2024, 3, 1, 12)
    assert (cancellation.void, pending_cancellation.void, skipped_results) == (
        True,
        True,
        [None, None],
    )


def test_missing_visit_number_is_derived_from_patient_and_admit_time(tmp_path):
    admit_times = ["202403010805", "20240301080500.0", "202403020805"]
    encounters = parse_hospital_contents(
        tmp_path,
        a_hl7="".join(
            build_message("ADT^A08", f19="", f44=admit_time) for admit_time in admit_times
        ),
    )
    assert encounters[0].encounter_id == encounters[1].encounter_id != encounters[2].encounter_id


def test_invalid_message_is_rejected_without_patient_data(tmp_path, caplog):
    invalid_escape_message = build_message("ADT^A04", pid_segment="PID|1||7||Lee\\Zed\\x^Ann")
    *rejections, encounter = parse_hospital_contents(
        tmp_path, a_hl7="MSH|\r" + build_message("ADT^A04", f44="Lee") + invalid_escape_message
    )
    assert [rejection.position for rejection in rejections] == ["a.hl7:1", "a.hl7:2"]
    assert rejections[1].reason == "PV1-44: is not a timestamp, such as 202603011405"
    assert (encounter.first_name, caplog.text) == ("Ann", "")
