import polars as pl
import pytest
from filelock import FileLock

from batch.jobs.model_versions import list_model_versions, roll_back_model
from batch.jobs.nightly import run_nightly_job
from emsrisk_core.storage.redis.metadata import MetadataRepository
from schemas.alerts import Lane
from schemas.errors import UserError
from tests.support.events import make_call_events, make_event


def get_live_model_state(harness):
    state = harness.db.metadata.load_state()
    return state.model, state.online_state, state.stored_thresholds


def test_model_is_independent_of_pseudonym_key(harness, county_csv, tmp_path):
    harness.import_file(county_csv[0])
    result = run_nightly_job(harness.db)
    assert result.promoted
    assert len(pl.read_parquet(tmp_path / "home/snapshot/visits.parquet")) == result.visits
    harness.reset_store(home=tmp_path / "second_home")
    harness.import_file(county_csv[0])
    assert run_nightly_job(harness.db).model == result.model


def test_rollback_restores_previous_model_version(harness, county_csv):
    harness.import_file(county_csv[0])
    first_version = run_nightly_job(harness.db).model
    with pytest.raises(UserError, match="Cannot roll back"):
        roll_back_model(harness.db, None)
    harness.send_file(county_csv[1])
    second_version = run_nightly_job(harness.db).model
    versions = list_model_versions(harness.db)
    assert [version.version for version in versions] == [first_version, second_version]
    assert [version.current for version in versions] == [False, True]
    assert versions[0].events[0].settings["seed"] == 0
    assert roll_back_model(harness.db, None) == first_version
    assert harness.db.metadata.load_state().model.version == first_version


def test_failed_or_concurrent_run_preserves_model_state(harness, county_csv, monkeypatch):
    harness.import_file(county_csv[0])
    run_nightly_job(harness.db)
    harness.send_file(county_csv[1])
    initial_state = get_live_model_state(harness)
    with (
        FileLock(harness.db.settings.home / "nightly.lock"),
        pytest.raises(UserError, match="already"),
    ):
        run_nightly_job(harness.db)
    monkeypatch.setattr(MetadataRepository, "save_thresholds", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_nightly_job(harness.db)
    assert get_live_model_state(harness) == initial_state
    assert len(list_model_versions(harness.db)) == 1


def test_rescoring_removes_inactive_patient_from_ranking(harness):
    harness.send_events(*make_call_events("P1", range(4)))
    assert harness.get_profile().patient in harness.db.rankings.list_patients(Lane.RISING)
    harness.send_events(*(make_event(day, f"other {day}", day) for day in range(40)))
    run_nightly_job(harness.db)
    assert harness.get_profile().patient not in harness.db.rankings.list_patients(Lane.RISING)


def test_coding_change_applies_to_stored_records(harness):
    harness.send_events(make_event(1, chief_complaint="Citizen Pick-Up"))
    harness.reopen_database(coding={"lift_assist_phrases": ["citizen pick up"]})
    assert harness.get_profile().lift_assists == 0
    run_nightly_job(harness.db)
    assert harness.get_profile().lift_assists == 1


def test_only_predictive_phrase_is_proposed(harness):
    events = []
    for index in range(600):
        lives_alone = index % 10 == 0
        complaint = "lives alone" if lives_alone else ("chest pain", "back pain")[index // 10 % 2]
        events += make_call_events(f"P{index}", [index % 100], chief_complaint=complaint)
        follow_up_count = 2 * lives_alone + (index % 7 == 0)
        follow_up_days = [index % 100 + 20 + offset for offset in range(follow_up_count)]
        events += make_call_events(f"P{index}", follow_up_days)
    harness.send_events(*events, make_event("end", "last", day=200))
    assert run_nightly_job(harness.db).proposed_phrases == ["lives alone"]
