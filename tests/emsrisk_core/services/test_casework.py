from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from batch.jobs.nightly import run_nightly_job
from emsrisk_core.domain.referrals.cases import get_censoring_timestamps, transition_case
from emsrisk_core.services.casework import (
    StaleRevisionError,
    list_case_history,
    undo_case_change,
    update_case,
)
from emsrisk_core.services.decisions import record_decisions
from schemas.alerts import Lane
from schemas.cases import Case, CaseStatus
from schemas.decisions import TeamSettingsChange
from tests.support.events import make_call_events, make_event


def set_case_status(harness, status, patient="P1", revision=None):
    state = harness.db.metadata.load_state()
    update_case(
        harness.db,
        "test",
        harness.get_profile(patient).patient,
        revision,
        lambda case: transition_case(case, status, state.now, state.settings.team),
    )


def get_alert_kinds(harness):
    return [alert.kind for alert in harness.get_alerts()]


def get_ranked_lanes(harness):
    return [
        lane
        for lane in Lane
        if harness.get_profile().patient in harness.db.rankings.list_patients(lane)
    ]


def test_client_call_raises_alert_and_relapse_enters_established_lane(harness):
    harness.send_events(*make_call_events("P1", range(5)))
    set_case_status(harness, CaseStatus.ENROLLED)
    assert get_ranked_lanes(harness) == []
    harness.send_events(make_event("client_call", day=6))
    harness.send_events(make_event("client_call", day=6))
    assert get_alert_kinds(harness) == ["referral", "client_called"]
    patient = harness.get_profile().patient
    assert (
        get_censoring_timestamps(harness.db.cases.load_all(), [patient])[0]
        < harness.db.metadata.load_state().now
    )

    set_case_status(harness, CaseStatus.DISCHARGED)
    harness.send_events(*make_call_events("P1", [20, 21]))
    assert get_ranked_lanes(harness) == []
    harness.send_events(*make_call_events("P1", [22]))
    assert get_ranked_lanes(harness) == ["established"]
    harness.send_events(*make_call_events("P1", [23]))
    assert get_alert_kinds(harness)[2:] == ["referral"]
    assert harness.get_alerts()[-1].lane == "established"


def test_dismissal_blocks_referral_until_cooldown_ends(harness):
    harness.send_events(*make_call_events("P1", range(5)))
    set_case_status(harness, CaseStatus.DECLINED)
    harness.send_events(make_event("during_cooldown", day=80))
    assert (get_alert_kinds(harness), get_ranked_lanes(harness)) == (["referral", "withdrawn"], [])
    harness.send_events(make_event("after_cooldown", day=100))
    assert get_alert_kinds(harness)[2:] == ["referral"]
    assert len({alert.alert_id for alert in harness.get_alerts()}) == 3


def test_referral_in_progress_does_not_expire(harness):
    harness.send_events(*make_call_events("P1", range(5)))
    set_case_status(harness, CaseStatus.OUTREACH_ATTEMPTED)
    harness.send_events(*(make_event(day, f"other {day}", day) for day in range(120)))
    run_nightly_job(harness.db)
    assert get_alert_kinds(harness) == ["referral"]


def test_undo_reverts_one_change_at_a_time(harness):
    harness.send_events(*make_call_events("P1", range(4)))
    patient = harness.get_profile().patient
    set_case_status(harness, CaseStatus.IN_REVIEW)
    set_case_status(harness, CaseStatus.DIED)
    undo_case_change(harness.db, "test", patient, 2)
    assert harness.db.cases.get_case(patient).status is CaseStatus.IN_REVIEW
    undo_case_change(harness.db, "test", patient, 3)
    assert harness.db.cases.get_case(patient) == Case(revision=4)
    assert get_ranked_lanes(harness) == ["rising"]


def test_only_one_concurrent_update_of_a_revision_succeeds(harness):
    harness.send_events(make_event(1))

    def try_set_status(status):
        with suppress(StaleRevisionError):
            set_case_status(harness, status, revision=0)
            return status

    with ThreadPoolExecutor(4) as pool:
        (saved_status,) = filter(None, pool.map(try_set_status, list(CaseStatus)[1:9]))
    assert harness.db.cases.get_case(harness.get_profile().patient).status is saved_status
    with pytest.raises(StaleRevisionError):
        set_case_status(harness, CaseStatus.DIED, revision=0)


def test_case_and_notes_move_when_name_is_linked_to_id(harness):
    identity = {"first_name": "Al", "last_name": "Quill", "birth_date": "1950-02-03"}
    harness.send_events(*make_call_events(None, range(2), **identity))
    (name_pseudonym,) = harness.get_packed_histories()
    update_case(
        harness.db,
        "test",
        name_pseudonym,
        0,
        lambda _: Case(status=CaseStatus.ENROLLED),
        "Has a dog",
    )
    harness.send_events(make_event("with id", day=3, **identity))
    patient = harness.get_profile().patient
    assert harness.db.cases.get_case(patient).status is CaseStatus.ENROLLED
    assert list_case_history(harness.db, patient)[0].decision.text == "Has a dog"


def test_team_settings_change_applies_immediately(harness):
    record_decisions(harness.db, "test", TeamSettingsChange(settings={"minimum_age": 65}))
    harness.send_events(
        *make_call_events("P1", range(6), age=40), *make_call_events("P2", range(6), age=70)
    )
    assert [alert.patient for alert in harness.get_alerts()] == [harness.get_profile("P2").patient]
