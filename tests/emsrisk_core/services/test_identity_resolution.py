import math
from datetime import date
from unittest.mock import patch

import pytest

from batch.datasets.file_source import FileSource
from batch.jobs.backups import create_backup
from batch.jobs.retention import complete_pending_erasures
from emsrisk.cli.file_loading import import_files
from emsrisk.runtime.recovery import restore_database
from emsrisk_core.services.decisions import record_decisions
from emsrisk_core.services.imports import list_imports, undo_import
from emsrisk_core.services.privacy import erase_patient, record_opt_out, resolve_patient
from emsrisk_core.services.referrals import reload_alerts
from emsrisk_core.services.search import search_patients, update_search_index
from schemas.cases import Case, CaseStatus
from schemas.decisions import CaseChange, PatientMerge
from schemas.errors import UserError
from tests.support.events import make_call_events, make_event, write_events_csv

AL_IDENTITY = {"first_name": "Al", "last_name": "Quill", "birth_date": "1950-02-03"}


def test_later_id_inherits_history_and_referral(harness):
    harness.send_events(*make_call_events(None, range(5), **AL_IDENTITY))
    harness.send_events(make_event("sixth", "P1", day=5, **AL_IDENTITY))
    harness.send_events(make_event("seventh", None, day=6, **AL_IDENTITY))
    assert harness.get_visit_counts() == [7]
    assert [alert.kind for alert in harness.get_alerts()] == ["referral"]
    assert harness.get_profile("P1").referred


def test_redis_round_trips_do_not_increase_with_linked_patient_count(harness):
    def count_round_trips(last_names):
        identities_by_last_name = {name: AL_IDENTITY | {"last_name": name} for name in last_names}
        harness.send_events(
            *(
                make_event(last_name, None, **fields)
                for last_name, fields in identities_by_last_name.items()
            )
        )
        events = [
            make_event(f"{last_name} with id", last_name, 1, **fields)
            for last_name, fields in identities_by_last_name.items()
        ]
        redis = harness.db.redis
        with patch.object(redis, "execute_command", wraps=redis.execute_command) as command_spy:
            harness.send_events(*events)
        return command_spy.call_count

    assert count_round_trips(["Quill"]) == count_round_trips(["Vega", "Young", "Moss"]) > 0
    assert harness.get_visit_counts() == [2] * 4


def test_same_name_with_different_ids_remains_two_patients(harness):
    harness.send_events(make_event(1, "P1", **AL_IDENTITY), make_event(2, "P2", **AL_IDENTITY))
    assert harness.get_visit_counts() == [1, 1]


def test_merge_applies_to_later_events_and_can_be_undone(harness):
    harness.send_events(*make_call_events("P1", range(2)), *make_call_events("P2", [3]))
    target, source = harness.get_profile("P1").patient, harness.get_profile("P2").patient
    record_decisions(harness.db, "test", PatientMerge(patient=source, into=target))
    harness.send_events(make_event("after_merge", "P2", day=9))
    assert harness.get_visit_counts() == [4]
    assert harness.get_profile("P2").patient == target
    record_decisions(harness.db, "test", PatientMerge(patient=source, into=None))
    assert harness.get_visit_counts() == [2, 2]


def test_decisions_are_reapplied_after_redis_data_loss(harness):
    events = [*make_call_events("P1", range(3)), *make_call_events("P2", range(3))]
    harness.send_events(*events)
    target, source = harness.get_profile("P1").patient, harness.get_profile("P2").patient
    record_decisions(
        harness.db, "test", CaseChange(patient=source, case=Case(status=CaseStatus.DIED))
    )
    record_decisions(harness.db, "test", PatientMerge(patient=source, into=target))
    restore_database(harness.db.settings, None, replace=True)
    harness.send_events(*events)
    assert harness.get_visit_counts() == [6]
    assert harness.get_alerts() == []
    assert harness.get_profile("P1").dead


def test_undoing_import_retains_records_from_other_sources(harness, tmp_path):
    harness.import_file(
        write_events_csv(tmp_path / "correct.csv", make_call_events("P1", range(3), impression="A"))
    )
    harness.send_events(make_event("live", "P1", day=5))
    original_histories = harness.get_packed_histories()
    incorrect_events = [
        *make_call_events("P1", range(3), impression="lift assist"),
        make_event("live", "P1", 5),
        make_event(9, "P2"),
    ]
    harness.import_file(write_events_csv(tmp_path / "incorrect.csv", incorrect_events))
    assert harness.get_packed_histories() != original_histories
    undo_import(harness.db, "test", None)
    assert harness.get_packed_histories() == original_histories
    assert [summary.undone for summary in list_imports(harness.db)] == [False, True]


def test_import_without_stable_patient_ids_is_refused(harness, tmp_path):
    events = [
        make_event(index, None, index / 9, first_name="Al", last_name="Quill" + "abc"[index % 3])
        for index in range(300)
    ]
    names_only_path = write_events_csv(tmp_path / "names.csv", events)
    with pytest.raises(UserError, match="--identity name"):
        harness.import_file(names_only_path)
    per_report_ids_path = write_events_csv(
        tmp_path / "pcr.csv", [make_event(index, f"R{index}", index / 9) for index in range(1_500)]
    )
    with pytest.raises(UserError, match="per report"):
        harness.import_file(per_report_ids_path)
    assert harness.get_visit_counts() == []
    import_files(harness.db, FileSource([names_only_path], identity="name"))
    assert harness.get_profile("Al Quilla").calls_total == 100


def test_unmatched_live_events_raise_alarm(harness, county_csv):
    harness.import_file(county_csv[0])
    assert math.isnan(harness.db.feed_health.get_matched_ratio(harness.db.metadata.load_state()))
    assert harness.send_file(county_csv[1]).faults == []
    harness.send_events(
        *(
            make_event(f"new {index}", f"MRN{index % 250}", day=306 + index / 200)
            for index in range(300)
        )
    )
    assert (
        "match a patient" in harness.db.feed_health.list_alarms(harness.db.metadata.load_state())[0]
    )


def test_unidentified_ratio_decreases_when_patient_is_identified(harness):
    harness.send_events(
        make_event(1, None), make_event(2, "P1"), make_event(3, None, disposition="Cancelled")
    )
    assert harness.db.feed_health.get_unidentified_ratio(harness.db.metadata.load_state()) == 0.5
    harness.send_events(make_event(1, "P2"))
    assert harness.db.feed_health.get_unidentified_ratio(harness.db.metadata.load_state()) == 0


def test_opt_out_by_name_ignores_first_and_last_name_boundary(harness):
    with pytest.raises(UserError, match="--born"):
        resolve_patient(harness.db, "Mary Ann De La Cruz")
    record_opt_out(
        harness.db, "test", resolve_patient(harness.db, "Mary Ann De La Cruz", date(1950, 2, 3))
    )
    harness.send_events(
        *make_call_events(
            None, range(6), **AL_IDENTITY | {"first_name": "Mary Ann", "last_name": "De La Cruz"}
        )
    )
    assert (harness.get_visit_counts(), harness.get_alerts()) == ([6], [])


def test_opt_out_applies_to_both_patients_after_split(harness):
    harness.send_events(make_event(1, "P1", **AL_IDENTITY))
    record_opt_out(harness.db, "test", harness.get_profile("P1").patient)
    harness.send_events(make_event(2, "P2", **AL_IDENTITY))
    harness.send_events(*make_call_events(None, range(6), **AL_IDENTITY))
    assert (harness.get_visit_counts(), harness.get_alerts()) == ([1, 1, 6], [])


def test_restore_excludes_erased_patients_and_rebuilds_search_index(harness):
    harness.send_events(*make_call_events("P1", range(6)), make_event("other", "P2", **AL_IDENTITY))
    published_alerts = harness.get_alerts()
    update_search_index(harness.db)
    erase_patient(harness.db, "test", published_alerts[0].patient)
    complete_pending_erasures(harness.db)
    restore_database(harness.db.settings, create_backup(harness.db), replace=True)
    assert reload_alerts(harness.db, published_alerts) == 0
    assert search_patients(harness.db, "quill", 5) == [harness.get_profile("P2").patient]
