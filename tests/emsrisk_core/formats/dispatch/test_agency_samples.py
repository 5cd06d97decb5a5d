"""Tests on public agency and NEMSIS samples. They skip if the samples are absent."""

import pytest

from emsrisk_core.formats.dispatch.reader import DispatchFileReader, ReadOptions
from schemas.errors import UserError
from schemas.events import Event
from tests.support.samples import get_sample_path


def read_sample_events(file_name, **mapping):
    reader = DispatchFileReader(get_sample_path("exports") / file_name, ReadOptions(mapping))
    results = [row.result for row in reader]
    assert len(results) == 200
    return [result for result in results if isinstance(result, Event)]


@pytest.mark.parametrize(
    ("file_name", "event_count", "incident_id", "dispatched_at", "reason", "zip_code"),
    [
        ("nyc_ems_bronx.tsv", 200, "130010001", "2013-01-01 00:00:04", "RESPIR", "10472"),
        ("seattle_opendata.csv", 200, "F220009060", "2022-01-21 13:43:00", "Aid Response", None),
        (
            "south_metro_co_nfirs.csv",
            200,
            "SM-2019-39671",
            "2019-12-01 01:03:00",
            "Assist",
            "80015",
        ),
        ("virginia_beach_ems.csv", 200, "170000017", "2017-01-01 00:58:00", "", "23454"),
    ],
)
def test_agency_sample_layout_is_detected(
    file_name, event_count, incident_id, dispatched_at, reason, zip_code
):
    events = read_sample_events(file_name)
    first_event = events[0]
    assert len(events) == event_count
    assert (first_event.incident_id, str(first_event.dispatched_at)) == (incident_id, dispatched_at)
    assert (first_event.dispatch_reason or "").startswith(reason)
    assert first_event.zip_code == zip_code
    assert not any(event.patient_id or event.last_name for event in events)


@pytest.mark.parametrize(
    ("file_prefix", "expected"),
    [
        ("2020-EMS-1", (None, None, None, None, "35160", "Mutual Aid", "No Patient Found")),
        ("2020-EMS-5", ("882214764", 40, "Female", None, "36278", "Emergency", "No Transport")),
        ("2023-EMS-2", ("573NER", 62, "Male", None, "75551", "Emergency", "Dead")),
        ("2025-EMS-1", ("DF23286", 45, "Female", True, "06810", "Emergency", "Transported")),
        (
            "2025-EMS-5",
            ("DF21087", 79, None, None, "10560", "Mobile Integrated Health", "No Transport"),
        ),
        ("EMSDataset-Nils", ("v5", None, None, None, None, "Standby", None)),
    ],
)
def test_nemsis_sample_fields_are_parsed(file_prefix, expected):
    (path,) = get_sample_path("nemsis").glob(f"{file_prefix}*.xml")
    ((_, event, _),) = DispatchFileReader(path, ReadOptions())
    patient_fields = event.patient_id, event.age, event.gender, event.homeless, event.zip_code
    assert (*patient_fields, event.call_type, event.disposition) == expected


def test_table_without_dispatch_time_is_rejected():
    with pytest.raises(UserError, match="'source', 'value', 'count'"):
        DispatchFileReader(get_sample_path("exports") / "dispatch_reasons.csv", ReadOptions({}))
