"""Builders of hospital encounter events."""

from datetime import date, timedelta

from emsrisk_core.domain.hospital.charts import ChartBuilder, build_entries_by_patient
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.hospital_events import build_hospital_record
from emsrisk_core.domain.records.incidents import merge_revisions
from schemas.events import Encounter
from tests.support.events import EASTERN_TIMEZONE, START_DATETIME

ADA_BIRTH_DATE = date(1950, 6, 1)
ADA_IDENTITY = {"first_name": "Ada", "last_name": "Quill", "birth_date": str(ADA_BIRTH_DATE)}


def make_iso_timestamp(day, hour=0):
    return (START_DATETIME + timedelta(days=day, hours=hour)).isoformat()


def make_encounter(encounter_id, day, **fields):
    """Return a four-hour emergency encounter with a discharge to home, overridden by `fields`."""
    defaults = {
        "encounter_id": encounter_id,
        "facility": "General",
        "kind": "emergency",
        **ADA_IDENTITY,
        "arrived_at": make_iso_timestamp(day),
        "discharged_at": make_iso_timestamp(day, 4),
        "disposition": "Home",
    }
    return defaults | fields


def make_hospital_history(*encounters):
    """Return the history of one patient with `encounters` and no EMS visits."""
    builder = ChartBuilder()
    for index, fields in enumerate(encounters):
        record = build_hospital_record(Encounter(**fields), EASTERN_TIMEZONE, has_shared_ids=False)
        _, entries_by_patient = build_entries_by_patient(
            [record], merge_revisions([record]), lambda _: ""
        )
        builder.add_entries(0, index, entries_by_patient[""])
    return Histories.from_packed([]).attach_charts(builder.build_charts(1))
