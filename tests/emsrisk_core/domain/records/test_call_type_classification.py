import csv

import pytest

from emsrisk_core.domain.records.coding import (
    expects_no_patient,
    is_emergency,
    match_complaint_flags,
)
from emsrisk_core.domain.records.visit import VisitFlag
from tests.support.samples import get_sample_path

EXCLUDED_CALL_TYPES = """611 | STNDBY | Cancelled en route | 33C2T | Discharged | Special Event
| Auto Fire Alarm | 743 | Wrong location
| Smoke detector activation | Public assist, water problem | Lock-out | Tree down"""
INCLUDED_CALL_TYPES = """Medical Alarm | Structure fire | Carbon monoxide alarm | EMS: FIRE ALARM
| Public assist | 3A1
| Trans to AMR | Vaginal discharge | Fall, lock out | Fire alarm with injury | Person down"""


def is_included_call_type(text):
    return is_emergency(text) and not expects_no_patient(text)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [(EXCLUDED_CALL_TYPES, False), (INCLUDED_CALL_TYPES, True)],
    ids=["excluded", "included"],
)
def test_call_type_is_included_if_it_may_have_emergency_patient(texts, expected):
    assert [text for text in texts.split("|") if is_included_call_type(text) != expected] == []


def test_sample_call_types_are_classified():
    with get_sample_path("exports/dispatch_reasons.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 1_096
    lift_assist_values = [
        row["value"][:8]
        for row in rows
        if match_complaint_flags(row["value"]) & VisitFlag.LIFT_ASSIST
    ]
    assert lift_assist_values == ["554 - As", "LIFTASST", "17A4G", "17A4", "Invalid "]
    excluded_rows = [row for row in rows if not is_included_call_type(row["value"])]
    assert len(excluded_rows) == 105
    excluded_medical_values = [
        row["value"][:8] for row in excluded_rows if row["source"].startswith("indiana")
    ]
    assert excluded_medical_values == ["Transfer", "Standby", "Discharg"]
