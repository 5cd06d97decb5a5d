import pytest

from batch.simulator.county import simulate_county
from benchmarks.duplicates import measure_duplicate_detection
from emsrisk_core.domain.records.duplicates import extract_match_attributes, find_duplicate_pairs
from emsrisk_core.domain.records.record import LIVE_ORIGIN, Record

ADDRESS_FIELDS = {"address": "12 Elm St."}


def make_patient_record(name="Robert Quill", birth_date="1950-02-03", **fields):
    first_name, last_name = name.split(" ", 1)
    return Record(
        LIVE_ORIGIN,
        0,
        0,
        first_name=first_name,
        last_name=last_name,
        birth_date=birth_date,
        **fields,
    )


def find_match_reasons(*records):
    patients = [extract_match_attributes(record) for record in records]
    return [reason for *_, reason in find_duplicate_pairs(patients)]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("Tobert Quill", "a typo in the first name"),
        ("Robert Qiull", "a typo in the last name"),
        ("Robrt Quilll", "a typo in each name"),
        ("Quill Robert", "first and last names swapped"),
        ("Bob Quill", "a nickname"),
        ("Robert Quill-Lopez", "part of the last name"),
    ],
)
def test_name_variant_is_proposed(name, reason):
    reasons = find_match_reasons(make_patient_record(), make_patient_record(name))
    assert reasons == [f"Same birth date; {reason}"]


@pytest.mark.parametrize("birth_date", ["1950-02-08", "1950-03-02", "1905-02-03", None])
def test_birth_date_mismatch_requires_matching_contact(birth_date):
    assert find_match_reasons(
        make_patient_record(phone="(336) 555-0101"),
        make_patient_record(birth_date=birth_date, phone="1-336-555-0101"),
    )
    assert not find_match_reasons(make_patient_record(), make_patient_record(birth_date=birth_date))
    assert not find_match_reasons(
        make_patient_record(address="Homeless"),
        make_patient_record(birth_date=birth_date, address="Homeless"),
    )


@pytest.mark.parametrize(
    ("left_record", "right_record"),
    [
        (
            make_patient_record(**ADDRESS_FIELDS),
            make_patient_record("Susan Quill", **ADDRESS_FIELDS),
        ),
        (
            make_patient_record("Larry Quill", **ADDRESS_FIELDS),
            make_patient_record("Harry Quill", **ADDRESS_FIELDS),
        ),
        (
            make_patient_record("Mario Quill", gender="M", **ADDRESS_FIELDS),
            make_patient_record("Maria Quill", gender="F", **ADDRESS_FIELDS),
        ),
        (
            make_patient_record(**ADDRESS_FIELDS),
            make_patient_record("Robert Quill Jr", "1975-06-20", **ADDRESS_FIELDS),
        ),
        (
            make_patient_record("John Doe", **ADDRESS_FIELDS),
            make_patient_record("Jon Doe", **ADDRESS_FIELDS),
        ),
    ],
)
def test_relatives_and_placeholders_are_not_duplicates(left_record, right_record):
    assert not find_match_reasons(left_record, right_record)


def test_distinct_ids_require_matching_contact():
    assert find_match_reasons(
        make_patient_record(patient_id="1"), make_patient_record("Robert Quil")
    )
    assert not find_match_reasons(
        make_patient_record(patient_id="1"), make_patient_record("Robert Quil", patient_id="2")
    )
    assert find_match_reasons(
        make_patient_record(patient_id="1", **ADDRESS_FIELDS),
        make_patient_record("Robert Quil", patient_id="2", **ADDRESS_FIELDS),
    )


@pytest.mark.slow
@pytest.mark.parametrize("per_patient", [False, True])
def test_recall_and_precision_without_contact_fields(per_patient):
    result = measure_duplicate_detection(
        simulate_county(seed=3, scale=0.05), per_patient, include_contact_fields=False
    )
    assert result.split_identity_count > 50
    assert min(result.recall, result.precision) >= 0.95
