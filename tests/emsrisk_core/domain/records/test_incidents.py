"""Building visits from an incident's records, checked for every arrival order."""

from functools import reduce
from itertools import permutations

import numpy as np
import pytest

from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.incidents import (
    add_revision,
    build_dispatch_record,
    build_visits,
    classify_added_records,
    merge_revisions,
)
from emsrisk_core.domain.records.visit import VISIT_DTYPE, VisitFlag
from schemas.events import Event
from schemas.settings.county import CodingSettings
from tests.support.events import make_event

EARLIER_UPDATED_AT = "2025-03-02T00:00:00Z"
LATER_UPDATED_AT = "2025-03-03T00:00:00Z"
NAME_AND_BIRTH_DATE_FIELDS = {"first_name": "Al", "last_name": "Quill", "birth_date": "1950-02-03"}


def make_record(patient="A", **fields):
    return build_dispatch_record(Event(**make_event(1, patient, **fields)), None)


def get_identity_key(identity):
    return identity.id_key or identity.name_key


def build_visits_in_every_order(*records, **coding):
    encoder = VisitEncoder(CodingSettings(**coding))
    results = [
        build_visits(merge_revisions(reduce(add_revision, order, [])), get_identity_key, encoder)
        for order in permutations(records)
    ]
    assert all(result == results[0] for result in results)
    return results[0]


def encode_flags(record, **coding):
    packed_visit = VisitEncoder(CodingSettings(**coding)).encode_visit(1, record)
    return VisitFlag(int(np.frombuffer(packed_visit, VISIT_DTYPE)["flags"][0]))


def test_unidentified_dispatch_fills_later_identified_record():
    dispatch = make_record(None, dispatch_reason="Lift assist")
    assert build_visits_in_every_order(dispatch) == {}
    visits_by_patient = build_visits_in_every_order(dispatch, make_record())
    assert visits_by_patient["id:a"].dispatch_reason == "Lift assist"


def test_visits_are_per_patient_not_per_unit():
    unit_records = make_record(record_id="medic"), make_record(record_id="engine")
    assert list(build_visits_in_every_order(*unit_records)) == ["id:a"]
    visits_by_patient = build_visits_in_every_order(
        make_record("A"), make_record("B"), make_record(None, disposition="Dead at Scene", age=9)
    )
    assert [(visit.disposition, visit.age) for visit in visits_by_patient.values()] == [
        (None, None)
    ] * 2


def test_latest_revision_takes_precedence_and_null_never_overwrites():
    original_record = make_record(updated_at=EARLIER_UPDATED_AT, impression="Weakness", age=70)
    revision = make_record(updated_at=LATER_UPDATED_AT, impression="Stroke")
    visit = build_visits_in_every_order(original_record, revision)["id:a"]
    assert (visit.impression, visit.age) == ("Stroke", 70)


def test_patient_correction_moves_visit_without_personal_fields():
    original_record = make_record(
        "B",
        record_id="r",
        updated_at=EARLIER_UPDATED_AT,
        chief_complaint="fell",
        **NAME_AND_BIRTH_DATE_FIELDS,
    )
    visits_by_patient = build_visits_in_every_order(
        original_record, make_record("A", record_id="r", updated_at=LATER_UPDATED_AT)
    )
    assert list(visits_by_patient) == ["id:a"]
    assert (visits_by_patient["id:a"].last_name, visits_by_patient["id:a"].chief_complaint) == (
        None,
        "fell",
    )


@pytest.mark.parametrize("void_fields", [{"record_id": "r"}, {"patient": "A"}, {}])
def test_void_removes_visit(void_fields):
    void_record = make_record(
        **{"patient": None} | void_fields, void=True, updated_at=LATER_UPDATED_AT
    )
    original_record = make_record(record_id="r", updated_at=EARLIER_UPDATED_AT)
    assert build_visits_in_every_order(original_record, void_record) == {}


@pytest.mark.parametrize(
    "cancellation_fields",
    [
        {"record_id": "b", "disposition": "Unit cancelled", "updated_at": LATER_UPDATED_AT},
        {"record_id": "b", "call_type": "Standby"},
        {"record_id": "b", "dispatch_reason": "611 - Dispatched & cancelled en route"},
        {"record_id": "b", "call_type": "Standby", "patient": None},
        {"disposition": "Unit cancelled", "patient": None},
    ],
)
def test_cancelled_unit_does_not_remove_visit(cancellation_fields):
    transport = make_record(record_id="a", disposition="Transported")
    assert list(build_visits_in_every_order(transport, make_record(**cancellation_fields))) == [
        "id:a"
    ]


def test_call_cancelled_after_dispatch_has_no_visit():
    crew_cancellation = make_record(record_id="crew", disposition="Cancelled")
    assert build_visits_in_every_order(make_record(record_id="cad"), crew_cancellation) == {}
    unidentified_cancellation = make_record(None, disposition="Cancelled")
    assert build_visits_in_every_order(make_record(), unidentified_cancellation) == {}
    assert (
        build_visits_in_every_order(make_record(), make_record(None, disposition="Cancelled")) == {}
    )


@pytest.mark.parametrize(
    ("fields", "is_visit"),
    [
        ({"disposition": "Canceled (Prior to Arrival At Scene)"}, False),
        ({"disposition": "No Patient Found"}, False),
        ({"call_type": "Standby"}, False),
        ({"dispatch_reason": "Transfer/Interfacility/Palliative Care"}, False),
        ({"call_type": "Mobile Integrated Health Care Encounter"}, False),
        ({"call_type": "Adult Resource Team visit"}, False),
        ({"disposition": "Cancelled en route", "dispatch_reason": "Lift assist"}, False),
        ({"disposition": "No Patient Contact", "dispatch_reason": "Lift assist"}, True),
        ({"disposition": "Patient Treated, Transferred Care to Another EMS Unit"}, True),
        ({"disposition": "Transported BLS, ALS cancelled"}, True),
        ({"dispatch_reason": "Fire alarm"}, False),
        ({"dispatch_reason": "Fire alarm", "disposition": "Transported"}, True),
        ({"dispatch_reason": "Fall during transfer"}, True),
        ({"dispatch_reason": "EMS: TRANSFERRED CALL"}, True),
    ],
)
def test_only_emergency_contacts_are_visits(fields, is_visit):
    assert bool(build_visits_in_every_order(make_record(**fields))) is is_visit


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        *(
            (text, VisitFlag.LIFT_ASSIST)
            for text in ("LIFTASST", "Invalid Assist", "NFIRS 554", "554")
        ),
        *(
            (text, VisitFlag.LIFT_ASSIST)
            for text in ("17A4", "17-A-04G", "Assist invalid", "lift_assist")
        ),
        *(
            (text, VisitFlag.SICKLE_CELL)
            for text in ("D57.00", "D57219", "26C3", "Sickle-cell crisis")
        ),
        *((text, 0) for text in ("Public assist, water problem", "Forklift accident", "17A3")),
        *(
            (text, 0)
            for text in ("D57.3", "sickle cell trait", "Cardiac Arrest/Death", "no lift assist")
        ),
    ],
)
def test_complaint_text_sets_flags(text, flag):
    assert encode_flags(make_record(dispatch_reason=text)) & ~VisitFlag.FALL == flag


def test_death_flag_requires_disposition_or_impression():
    death_record = make_record(disposition="Patient Dead at Scene-No Resuscitation")
    assert encode_flags(death_record) == VisitFlag.DEATH
    assert encode_flags(make_record(impression="OBVIOUS DEATH")) == VisitFlag.DEATH
    assert encode_flags(make_record(impression="Cardiac arrest", disposition="Transported")) == 0


def test_coding_settings_override_built_in_patterns():
    coding = {
        "call_types": {"Transfer": "count", "TEST": "skip", "CITASST": "lift_assist"},
        "dispositions": {"87": "cancelled", "83": "died"},
    }
    assert build_visits_in_every_order(make_record(call_type="transfer"), **coding)
    assert not build_visits_in_every_order(make_record(dispatch_reason="Test"), **coding)
    assert not build_visits_in_every_order(make_record(disposition="87"), **coding)
    assert encode_flags(make_record(call_type="CITASST", disposition="83"), **coding) == (
        VisitFlag.LIFT_ASSIST | VisitFlag.DEATH
    )


def test_name_formatting_variants_are_one_patient():
    variant_fields = {
        "first_name": " ÁL J.",
        "last_name": "quill, Jr.",
        "birth_date": "1950-02-03T05:00:00Z",
    }
    records = make_record(None, **NAME_AND_BIRTH_DATE_FIELDS), make_record(None, **variant_fields)
    assert len(build_visits_in_every_order(*records)) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"patient": "UNKNOWN"},
        {"patient": "000000"},
        NAME_AND_BIRTH_DATE_FIELDS | {"patient": None, "first_name": "John", "last_name": "Doe"},
        NAME_AND_BIRTH_DATE_FIELDS | {"patient": None, "last_name": "Unknown"},
        NAME_AND_BIRTH_DATE_FIELDS | {"patient": None, "birth_date": "1900-01-01"},
        NAME_AND_BIRTH_DATE_FIELDS | {"patient": None, "birth_date": None},
    ],
)
def test_placeholder_is_unidentified_and_never_overwrites_identity(fields):
    placeholder = make_record(**fields, record_id="r", updated_at=LATER_UPDATED_AT)
    assert build_visits_in_every_order(placeholder) == {}
    encoder = VisitEncoder(CodingSettings())
    assert classify_added_records([placeholder], 0, 0, encoder) == ["unidentified"]
    record_with_id = make_record("A", record_id="r")
    assert list(build_visits_in_every_order(placeholder, record_with_id)) == ["id:a"]
    record_with_name = make_record(None, record_id="r", **NAME_AND_BIRTH_DATE_FIELDS)
    visits_by_patient = build_visits_in_every_order(placeholder, record_with_name)
    assert list(visits_by_patient) == ["name:alquill|1950-02-03"]


def test_unknown_value_tokens_parse_as_null():
    record = make_record(age=999, homeless="Unknown", birth_date="0000-00-00")
    assert (record.age, record.homeless, record.birth_date) == (None, None, None)
