"""Builders of dispatch events in the CAD feed's format."""

import csv
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

EASTERN_TIMEZONE = ZoneInfo("America/New_York")
START_DATETIME = datetime(2025, 3, 1, 14, 5, tzinfo=EASTERN_TIMEZONE)


def make_event(incident, patient="P1", day=0, **fields):
    timestamp = (START_DATETIME + timedelta(days=day)).isoformat()
    return {
        "incident_id": str(incident),
        "patient_id": patient,
        "dispatched_at": timestamp,
    } | fields


def make_call_events(patient, days, **fields):
    return [
        make_event(f"{patient}-{index}-{day}", patient, day, **fields)
        for index, day in enumerate(days)
    ]


def write_events_csv(path, events):
    columns = list(dict.fromkeys(name for event in events for name in event))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(events)
    return path


def make_twelve_recent_calls():
    now = datetime.now(UTC)
    return [
        make_event(
            f"26-{days_ago}", "PT1", dispatched_at=(now - timedelta(days_ago)).isoformat(), age=78
        )
        | {"chief_complaint": "lift assist"}
        for days_ago in range(12, 0, -1)
    ]
