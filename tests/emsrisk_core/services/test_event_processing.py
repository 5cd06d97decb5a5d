from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from batch.jobs.nightly import run_nightly_job
from emsrisk_core.storage.errors import OffsetMismatchError
from emsrisk_core.storage.redis.kafka_state import OffsetRange
from schemas.errors import UserError
from tests.support.events import make_call_events, make_event, write_events_csv


def test_profile_counts_calls_in_every_window(harness):
    harness.send_events(*make_call_events("P1", [-1200, -400, -100, -40, -20, -5, -1, 0]))
    profile = harness.get_profile().model_dump()
    expected = {
        "calls_total": 8, "calls_3y": 7, "calls_365d": 6, "calls_90d": 5, "calls_30d": 4,
        "calls_7d": 3, "repeats_48h": 1, "repeats_7d": 2, "repeats_30d": 4,
        "days_since_last": 0, "days_between_last_two": 1, "super_user": False,
    }  # fmt: skip
    assert {name: profile[name] for name in expected} == expected


def test_profile_reads_all_clinical_fields_and_latest_demographics(harness):
    harness.send_events(
        make_event(3, day=2, impression="LIFT ASSIST", age=79),
        make_event(
            1, day=0, dispatch_reason="Lift-Assist", age=78, zip_code="27405", homeless=True
        ),
        make_event(2, day=1, chief_complaint="lift assist, sickle cell pain", homeless=False),
    )
    profile = harness.get_profile()
    assert (profile.lift_assists, profile.sickle_cell_calls) == (3, 1)
    assert (profile.age, profile.zip_code, profile.homeless) == (79, "27405", False)


def test_threshold_crossing_raises_one_alert_with_reasons(harness):
    for call in make_call_events("P1", range(12), chief_complaint="lift assist") * 2:
        harness.send_events(call)
    (alert,) = harness.get_alerts()
    assert (alert.kind, alert.lane, alert.model, alert.risk) == (
        "referral", "rising", "call counts", None,
    )  # fmt: skip
    assert alert.reasons[0] == "5 calls in 30 days, 5 of them lift assists"
    assert alert.patient == harness.get_profile().patient


def test_batch_and_single_events_raise_same_alert(harness):
    for call in make_call_events("P1", range(0, 120, 10)):
        harness.send_events(call)
    single_event_alerts = harness.get_alerts()
    harness.reset_store()
    harness.send_events(*make_call_events("P1", range(0, 120, 10)))
    assert harness.get_alerts() == single_event_alerts != []


def test_import_raises_no_alert_and_next_call_enters_established_lane(harness, tmp_path):
    harness.import_file(
        write_events_csv(tmp_path / "history.csv", make_call_events("P1", range(12)))
    )
    assert harness.get_alerts() == []
    harness.send_events(make_event("live_call", day=12))
    assert [alert.lane for alert in harness.get_alerts()] == ["established"]


@pytest.mark.parametrize("fields", [{"age": 17}, {"disposition": "Dead at Scene"}])
def test_minors_and_deceased_are_not_referred(harness, fields):
    harness.send_events(*make_call_events("P1", range(8), **fields))
    assert harness.get_alerts() == []


def test_stale_backlog_raises_no_referral_on_wall_clock(harness):
    harness.reset_store(clock="wall")
    harness.send_events(*make_call_events("P1", range(8)))
    assert harness.get_alerts() == []


def test_death_withdraws_referral(harness):
    harness.send_events(*make_call_events("P1", range(5)))
    harness.send_events(make_event("death", day=6, disposition="Dead at Scene"))
    assert [alert.kind for alert in harness.get_alerts()] == ["referral", "withdrawn"]
    assert not harness.get_profile().referred


def test_later_calls_override_recorded_death(harness):
    harness.send_events(
        make_event("incorrect_death", disposition="Dead at Scene"),
        *make_call_events("P1", range(1, 7)),
    )
    assert harness.get_alerts() == []
    harness.send_events(make_event("after_death_record", day=40))
    assert [alert.kind for alert in harness.get_alerts()] == ["referral"]


def test_reassigning_call_withdraws_referral(harness):
    harness.send_events(
        *make_call_events("P1", range(4)), make_event("reassigned", day=4, record_id="r")
    )
    harness.send_events(
        make_event("reassigned", "P2", day=4, record_id="r", updated_at="2025-03-06T00:00:00Z")
    )
    assert [alert.kind for alert in harness.get_alerts()] == ["referral", "withdrawn"]
    assert harness.get_visit_counts() == [1, 4]


def test_referral_expires_after_inactivity_but_not_during_feed_gap(harness):
    harness.send_events(*make_call_events("P1", range(5)))
    harness.send_events(make_event("after_feed_gap", "P2", day=200))
    run_nightly_job(harness.db)
    assert harness.get_profile().referred
    harness.send_events(*(make_event(day, f"other {day}", day) for day in range(200, 300)))
    run_nightly_job(harness.db)
    assert not harness.get_profile().referred


def test_invalid_events_become_dead_letters_and_valid_ones_are_stored(harness):
    future_timestamp = (datetime.now(UTC) + timedelta(hours=25)).isoformat()
    result = harness.send_events(
        b"{not json",
        None,
        b"null",
        b"\xff\xfe",
        b"[" * 5_000,
        {"incident_id": "Zebedee"},
        make_event(1, dispatched_at=future_timestamp),
        make_event(2, dispatched_at=2025),
        make_event(3, impression="x" * 70_000),
        make_event(4, age="Zebedee"),
        make_event(5, unknown_field=1, age="", gender=""),
    )
    reasons = [rejection.reason for rejection in result.rejections.values()]
    assert list(result.rejections) == list(range(10))
    assert "dispatched_at: Field required" in reasons
    assert "dispatched_at: is over a day in the future" in reasons
    assert "Zebedee" not in str(reasons)
    assert (harness.db.dead_letters.count_dead_letters(), harness.get_visit_counts()) == (10, [1])


def test_offset_mismatch_writes_nothing(harness):
    harness.send_events(make_event(1), offset_ranges=[OffsetRange("topic", 0, 0, 1, "test")])
    for start in (0, 5):
        with pytest.raises(OffsetMismatchError):
            harness.send_events(
                make_event(2), offset_ranges=[OffsetRange("topic", 0, start, start + 1, "test")]
            )
    assert harness.get_visit_counts() == [1]


def test_concurrent_writers_store_all_visits_and_raise_one_alert(harness):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(harness.send_events, make_call_events("P1", [day / 10 for day in range(80)])))
    assert harness.get_visit_counts() == [80]
    assert len(harness.get_alerts()) == 1
    assert harness.db.counters.get_totals()["emsrisk_events_total|visit"] == 80


def test_different_key_is_refused(harness, tmp_path):
    harness.send_events(make_event(1))
    with pytest.raises(UserError, match="another key"):
        harness.reopen_database(home=tmp_path / "other_home")
    assert (tmp_path / "home" / "secret.key").stat().st_mode & 0o077 == 0


def test_timezone_change_is_refused_once_data_exists(harness):
    harness.reopen_database(timezone="America/Denver")
    harness.send_events(make_event(1))
    with pytest.raises(UserError, match="America/Denver"):
        harness.reopen_database(timezone="America/Chicago")


def test_newer_format_is_refused(harness):
    harness.db.redis.hincrby("meta", "format", 1)
    with pytest.raises(UserError, match="Upgrade"):
        harness.reopen_database()
