import pytest

from schemas.errors import UserError


def build_single_value_csv(column, text):
    return f'dispatched_at,{column}\n2024-01-15,"{text}"\n'


def test_guilford_report_columns_are_detected(make_dispatch_reader):
    reader = make_dispatch_reader(
        "incident_number,pt_full_name,time_dispatched,type_of_call,type_destination,gender_clean,"
        "race_clean,homeless2,public_insurance,bigram_lift_assist,bigram_sickle_cell,shift\n"
        "24-1,PT0000001,2024-01-15,Transported,Hospital,Female,Asian,Not homeless,1,1,0,B\n"
    )
    [row] = reader
    assert row.result.model_dump(exclude_none=True, exclude={"dispatched_at"}) == {
        "incident_id": "24-1",
        "patient_id": "PT0000001",
        "disposition": "Transported",
        "destination": "Hospital",
        "gender": "Female",
        "race": "Asian",
        "homeless": False,
        "insurance": "Public",
        "lift_assist": True,
        "sickle_cell": False,
    }
    assert (reader.column_names_by_field["insurance"], reader.ignored_columns) == (
        "public_insurance",
        ["shift"],
    )


def test_preferred_alias_takes_precedence(make_dispatch_reader):
    reader = make_dispatch_reader(
        "CAD No.,INCIDENT  #,Call Time,Dispatch Date/Time\n1,2,1/2/24 9:00,1/2/24 9:01\n"
    )
    assert reader.column_names_by_field == {
        "incident_id": "INCIDENT  #",
        "dispatched_at": "Dispatch Date/Time",
        "dispatched_at, if blank": "Call Time",
    }


@pytest.mark.parametrize(
    ("column", "text", "expected"),
    [
        ("Patient Name", "Roe, Ann B.", {"first_name": "Ann", "last_name": "Roe"}),
        ("Patient Name", "Al B Roe, Jr.", {"first_name": "Al", "last_name": "Roe"}),
        ("pt_full_name", "Ana de la Cruz", {"first_name": "Ana", "last_name": "de la Cruz"}),
        ("Last Name", "Null", {"last_name": "Null"}),
        ("Last Name", "NULL", {}),
        ("Address", "1 Example St", {"address": "1 Example St"}),
        ("MRN", "12345.0", {"patient_id": "12345"}),
        ("MRN", "1.044083E+06", {"patient_id": "1044083"}),
        ("MRN", "24E105", {"patient_id": "24E105"}),
        ("MRN", '=""0012""', {"patient_id": "0012"}),
        ("ZIP", "27405-1234", {"zip_code": "27405"}),
        ("ZIP", "2134.0", {"zip_code": "02134"}),
        ("ZIP", "27,405", {"zip_code": "27405"}),
        ("ZIP", "21341234", {"zip_code": "02134"}),
        ("Age", "6 months", {"age": 0.5}),
        ("Age (years)", "78", {"age": 78}),
        ("Age (months)", "6", {}),
        ("Payer", "None", {"insurance": "None"}),
        ("TRANSFER_INDICATOR", "Y", {"call_type": "Transfer"}),
    ],
)
def test_cell_values_are_normalized(read_events, column, text, expected):
    [event] = read_events(build_single_value_csv(column, text))
    assert event.model_dump(exclude_none=True, exclude={"incident_id", "dispatched_at"}) == expected


def test_age_is_converted_to_years(read_events):
    [event] = read_events("dispatched_at,Age,Age Units\n2024-01-15,18,Months\n")
    assert event.age == 1.5


def test_rounded_id_is_rejected_without_its_value_in_reason(read_events):
    [rejection] = read_events(build_single_value_csv("patient_id", "1.23457E+11"))
    assert rejection.reason.startswith("patient_id: a spreadsheet rounded")
    assert "23457" not in rejection.reason


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("age", "999"),
        ("birth_date", "unknown"),
        ("birth_date", "2030-01-01"),
        ("birth_date", "1948"),
        ("homeless", "invalid"),
        ("zip_code", "12"),
        ("updated_at", "invalid"),
    ],
)
def test_invalid_optional_value_is_counted_and_row_is_kept(make_dispatch_reader, field, text):
    reader = make_dispatch_reader(build_single_value_csv(field, text))
    [row] = reader
    assert getattr(row.result, field) is None
    assert reader.invalid_value_counts == {field: 1}


def test_mapping_overrides_column_detection(read_events):
    mapping = {"patient_id": "address", "dispatched_at": "Tag+Uhr", "age": ""}
    [event] = read_events("Address,Tag,Uhr,Age\n1 Example St,1/2/24,9:00,7\n", mapping=mapping)
    assert (event.patient_id, event.address, event.age) == ("1 Example St", "1 Example St", None)
    assert event.dispatched_at.isoformat() == "2024-01-02T09:00:00"


@pytest.mark.parametrize(
    ("mapping", "expected_hint"),
    [
        ({}, "--map dispatched_at=COLUMN"),
        ({"dispatched_at": "Whn"}, "--map dispatched_at=COLUMN"),
        ({"unknown_field": "When"}, "--map FIELD=COLUMN"),
    ],
)
def test_missing_column_error_lists_available_columns(make_dispatch_reader, mapping, expected_hint):
    with pytest.raises(UserError) as error:
        make_dispatch_reader("Who,When\nAlarm,1/2/24\nAlarm,\n", mapping=mapping)
    assert "'Who', 'When'" in str(error.value)
    assert expected_hint in str(error.value)
