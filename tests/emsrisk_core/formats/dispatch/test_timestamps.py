from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from schemas.errors import UserError
from schemas.events import Cause

INPUTS_BY_ISO_TIMESTAMP = {
    "2024-01-15T14:05:00": [
        *["1/15/2024 2:05 PM", "01/15/24 14:05", "1-15-2024 02:05:00 p.m.", "2024/01/15 14:05"],
        *["15-Jan-24 14:05", "Monday, January 15th, 2024 at 2:05pm", "15JAN2024:14:05:00"],
        *["Mon Jan 15 14:05:00 2024", "20240115140500", "01/15/2024 1405", "45306.586805556"],
    ],
    "2024-01-15T00:05:00": ["1/15/2024 12:05 AM"],
    "2024-01-15T14:05:07.250000": ["1/15/2024 14:05:07.25", "2024-01-15 14:05:07.2500000"],
    "2024-01-02T00:00:00": ["1/2/2024", "2024-01-02", "20240102", "01022024", "45293"],
    "2024-01-15T14:05:00-05:00": [
        *["1/15/2024 2:05 PM EST", "2024-01-15 14:05:00-05", "1/15/2024 14:05 GMT-5"],
    ],
    "2024-01-15T19:05:00+00:00": ["2024-01-15 19:05:00 UTC", "1705345500", "1705345500000"],
    "2024-03-10T02:30:00": ["3/10/2024 2:30"],  # in the daylight-saving gap
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (text, iso_timestamp)
        for iso_timestamp, texts in INPUTS_BY_ISO_TIMESTAMP.items()
        for text in texts
    ],
)
def test_common_timestamp_formats_are_parsed(read_events, text, expected):
    [event] = read_events(f'incident_id,dispatched_at\nA1,"{text}"\n')
    assert event.dispatched_at.isoformat() == expected


@pytest.mark.parametrize(
    "text",
    [
        *["", "NULL", "14:05", "2024", "Jan 2024", "1/15", "1/15 14:05", "2/30/2024", "05:07.0"],
        *["1/15/2024 25:00", "1/15/2024 14:05 XYZ", "2024-01-15 14.05", "1/15/2024 14:05:99"],
    ],
)
def test_ambiguous_timestamp_rejects_row(read_events, text):
    event, rejection = read_events(f"incident_id,dispatched_at\nA0,2024-01-01\nA1,{text}\n")
    assert (event.incident_id, rejection.cause) == ("A0", Cause.BAD_TIME)


@pytest.mark.parametrize(
    "time_text", ["09:05", "9:05 AM", "905", "1899-12-30 09:05:00", "0.37847222"]
)
@pytest.mark.parametrize("header", ["Dispatch Date,Dispatch Time", "Incident Date,Time"])
def test_date_and_time_columns_are_combined(make_dispatch_reader, header, time_text):
    reader = make_dispatch_reader(f"Run #,{header}\nA1,1/15/2024 0:00,{time_text}\n")
    assert reader.column_names_by_field["dispatched_at"] == header.replace(",", " + ")
    assert [row.result.dispatched_at for row in reader] == [datetime(2024, 1, 15, 9, 5)]


def test_utc_column_suffix_sets_timezone(read_events):
    [event] = read_events("Run #,Dispatch Time (UTC)\nA1,2024-01-15 19:05\n")
    assert event.dispatched_at.isoformat() == "2024-01-15T19:05:00+00:00"


def test_day_first_dates_require_option(read_events):
    text = "incident_id,dispatched_at\nA1,02/01/2024\nA2,13/01/2024\nA3,2024-01-03\n"
    with pytest.raises(UserError, match=r"calls\.csv:3: .*Add --day-first"):
        read_events(text)
    timestamps = [event.dispatched_at for event in read_events(text, day_first=True)]
    assert timestamps == [datetime(2024, 1, day) for day in (2, 13, 3)]


def test_month_first_date_with_day_first_option_is_rejected(read_events):
    with pytest.raises(UserError, match="Leave out --day-first"):
        read_events("incident_id,dispatched_at\nA1,01/13/2024\n", day_first=True)


def build_birth_date_csv(*texts):
    return "dispatched_at,dob\n" + "".join(f"2024-01-15,{text}\n" for text in texts)


def test_swapped_birth_dates_reject_file_only_above_threshold(read_events):
    with pytest.raises(UserError, match="birth dates are day-first"):
        read_events(build_birth_date_csv("25/03/1948", "02/11/1990"))
    events = read_events(build_birth_date_csv("25/03/1948", *["02/11/1990"] * 9))
    assert [event.birth_date for event in events] == [None, *[date(1990, 2, 11)] * 9]


def test_two_digit_birth_year_is_not_in_future(read_events):
    events = read_events(build_birth_date_csv("3/25/48", "3/25/24", "1/2/24", "3/25/99"))
    assert [event.birth_date.year for event in events] == [1948, 1924, 2024, 1999]


def test_age_determines_century_of_birth_year(read_events):
    [event] = read_events("dispatched_at,dob,age\n2024-06-01,3/25/22,102\n")
    assert event.birth_date == date(1922, 3, 25)


def test_derived_incident_id_depends_only_on_patient_and_instant(read_events):
    equivalent_rows = ["7,2024-01-15 14:05", "007,1/15/24 2:05 PM", "7.0,2024-01-15T19:05:00Z"]
    distinct_rows = ["8,2024-01-15 14:05", "7,2024-01-15 14:06"]
    text = "\n".join(["patient_id,dispatched_at", *equivalent_rows, *distinct_rows])
    events = read_events(text, timezone=ZoneInfo("America/New_York"))
    incident_ids = [event.incident_id for event in events]
    assert incident_ids[0] == incident_ids[1] == incident_ids[2]
    assert len(set(incident_ids)) == 3


def test_four_digit_birth_date_is_parsed_as_serial_unless_year(read_events):
    events = read_events("date,dob\n2026-03-01,9133\n2026-03-01,1948\n")
    assert [str(event.birth_date) for event in events] == ["1925-01-01", "None"]
