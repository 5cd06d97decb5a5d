import json
import time

import polars as pl

from batch.jobs.nightly import run_nightly_job
from batch.jobs.retention import complete_pending_erasures, enforce_retention
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.services.casework import update_case
from emsrisk_core.services.decisions import apply_pending_decisions
from emsrisk_core.services.duplicates import merge_patients
from emsrisk_core.services.privacy import (
    erase_patient,
    get_access_log,
    is_erased,
    record_opt_out,
    resolve_patient,
    revoke_opt_out,
)
from emsrisk_core.services.retention import IMPORT_GRACE_DAYS, delete_expired_data
from emsrisk_core.services.search import search_patients
from schemas.alerts import Lane
from schemas.cases import Case, CaseStatus
from tests.support.events import make_call_events, make_event, write_events_csv
from tests.support.web_client import WebClient, serve_web_app

ADA_IDENTITY = {"first_name": "Ada", "last_name": "Quillfeather", "birth_date": "1950-03-04"}
ERASED_PATIENT_EVENTS = [
    make_event("single_patient", None, 0, address="9 Quillfeather Row"),
    make_event("single_patient", "P1", 0, **ADA_IDENTITY),
    *make_call_events("P1", range(1, 6), **ADA_IDENTITY),
    make_event("name_only", None, 6, **ADA_IDENTITY),
    make_event("cancelled", "P1", 6, disposition="Cancelled", phone="Quillfeather"),
    make_event("void", "P1", 6, record_id="v", void=True, **ADA_IDENTITY),
    make_event("multi_patient", "P1", 6, record_id="a", **ADA_IDENTITY),
    make_event("multi_patient", None, 6, record_id="a", phone="Quillfeather"),
    make_event(
        "reassigned", "P1", 6, record_id="m", updated_at="2025-03-08T10:00:00Z", **ADA_IDENTITY
    ),
    make_event("invalid", "P1", dispatched_at="never"),
    make_event("invalid", None, dispatched_at="never", **ADA_IDENTITY),
    json.dumps({"Last": "Quillfeather", "First": "Ada", "DOB": "3/4/1950"}).encode()[:-1],
]
OTHER_PATIENT_EVENTS = [
    make_event("multi_patient", "P2", 6, record_id="b"),
    make_event("reassigned", "P2", 6, record_id="m", updated_at="2025-03-08T11:00:00Z"),
    make_event("invalid", "P2", dispatched_at="never"),
]


def erase_and_purge_patient(harness, identifier="P1"):
    erasure = erase_patient(harness.db, "test", resolve_patient(harness.db, identifier))
    complete_pending_erasures(harness.db)
    return erasure


def read_all_records(harness):
    return [
        record
        for incidents in harness.db.incidents.scan_batches()
        for incident in incidents.values()
        for record in incident.records
    ]


def dump_redis_keys(harness):
    return {key: harness.db.redis.dump(key) for key in harness.db.redis.scan_iter()}


def restore_redis_keys(harness, dumps_by_key):
    harness.db.redis.flushall()
    for key, dump in dumps_by_key.items():
        harness.db.redis.restore(key, 0, dump)
    apply_pending_decisions(harness.db)
    complete_pending_erasures(harness.db)


def add_case_note(harness, identifier, status=CaseStatus.IN_REVIEW):
    patient = resolve_patient(harness.db, identifier)
    update_case(harness.db, "test", patient, None, lambda _: Case(status=status), "A note")
    return patient


def assert_only_other_patients_remain(harness):
    assert "Quillfeather" not in repr(read_all_records(harness))
    assert {record.patient_id for record in read_all_records(harness)} <= {"P2", None}
    assert (harness.get_visit_counts(), harness.db.dead_letters.count_dead_letters()) == ([2], 1)
    assert search_patients(harness.db, "quillfeather", 5) == []


def test_erasure_leaves_pseudonym_only_in_tombstone_and_withdrawal(harness):
    harness.send_events(*ERASED_PATIENT_EVENTS, *OTHER_PATIENT_EVENTS)
    patient = add_case_note(harness, "P1")
    run_nightly_job(harness.db)
    harness.send_events(make_event("after_nightly_job", "P1", 7))
    snapshot_paths = list((harness.db.settings.home / "snapshot").iterdir())
    assert [patient in pl.read_parquet(path)["patient"] for path in snapshot_paths] == [True, True]

    harness.db.sqlite.connection.execute("INSERT INTO seen VALUES ('kim', ?, 0)", [patient])

    erase_and_purge_patient(harness)
    assert_only_other_patients_remain(harness)
    assert harness.db.sqlite.connection.execute("SELECT * FROM seen").fetchall() == []
    assert not any(patient in pl.read_parquet(path)["patient"] for path in snapshot_paths)
    assert [(alert.kind, alert.score) for alert in harness.get_alerts()] == [("withdrawn", 0)]
    add_case_note(harness, "P1")
    assert [entry.decision.kind for entry in harness.db.journal.list_patient_entries(patient)] == [
        "erasure"
    ]
    assert bytes.fromhex(patient) not in (harness.db.settings.home / "search.db").read_bytes()
    redis = harness.db.redis
    readers_by_type = {b"hash": redis.hgetall, b"zset": lambda key: redis.zrange(key, 0, -1)}
    readers_by_type |= {b"list": lambda key: redis.lrange(key, 0, -1), b"stream": redis.xrange}
    matching_keys = {
        key for key in redis.scan_iter() if patient in repr(readers_by_type[redis.type(key)](key))
    }
    assert matching_keys - {b"changed_patients"} == {b"tombstones", b"alerts"}


def test_erasure_persists_through_replay_reimport_and_restore(harness, tmp_path):
    harness.send_events(ERASED_PATIENT_EVENTS[0])
    early_dump = dump_redis_keys(harness)
    harness.send_events(*ERASED_PATIENT_EVENTS, *OTHER_PATIENT_EVENTS)
    full_dump = dump_redis_keys(harness)
    erase_and_purge_patient(harness)
    for dumps_by_key in (full_dump, early_dump):
        restore_redis_keys(harness, dumps_by_key)
        assert "Quillfeather" not in repr(read_all_records(harness))
        harness.import_file(write_events_csv(tmp_path / "reimport.csv", ERASED_PATIENT_EVENTS[:10]))
        for event in [
            *ERASED_PATIENT_EVENTS,
            make_event("new_patient_id", "P7", 8, **ADA_IDENTITY),
            *OTHER_PATIENT_EVENTS,
        ]:
            harness.send_events(event)
        assert "Quillfeather" not in repr(read_all_records(harness))
        assert (harness.get_visit_counts(), harness.get_profile("P2").calls_total) == ([2], 2)


def test_erasure_includes_merged_identities_and_excludes_same_name_patient(harness):
    harness.send_events(
        *make_call_events("P1", [0, 1], **ADA_IDENTITY),
        *make_call_events("P3", [2]),
        *make_call_events("P4", [3], **ADA_IDENTITY),
    )
    merged_patient = harness.get_profile("P3").patient
    harness.db.audit.record_access("kim", "opened", [merged_patient])
    merge_patients(harness.db, "test", harness.get_profile("P1").patient, merged_patient)
    erasure = erase_and_purge_patient(harness, "P3")
    harness.send_events(
        *make_call_events("P1", [4]),
        *make_call_events("P3", [5]),
        *make_call_events("P4", [6], **ADA_IDENTITY),
    )
    assert harness.get_visit_counts() == [2]
    assert erasure.spared == [harness.get_profile("P4").patient]
    assert [entry.actor for entry in get_access_log(harness.db, erasure.patient)] == ["test", "kim"]


def test_patient_without_records_can_be_erased_or_opted_out(harness):
    empty_dump = dump_redis_keys(harness)
    erase_and_purge_patient(harness, "P1")
    record_opt_out(harness.db, "test", patient := resolve_patient(harness.db, "P2"))
    restore_redis_keys(harness, empty_dump)
    harness.send_events(*make_call_events("P1", range(6)), *make_call_events("P2", range(6)))
    assert harness.get_visit_counts() == [6]
    assert harness.get_alerts() == []
    assert harness.db.rankings.list_patients(Lane.RISING) == []
    revoke_opt_out(harness.db, "test", patient)
    assert harness.db.rankings.list_patients(Lane.RISING) == [patient]


def test_retention_deletes_expired_data_and_defers_recent_imports(harness, tmp_path):
    harness.send_events(*make_call_events("P1", range(-3000, -2994)))
    harness.import_file(write_events_csv(tmp_path / "expired.csv", make_call_events("P2", [-3000])))
    harness.send_events(*make_call_events("P1", [-2500, 0]))
    assert enforce_retention(harness.db) == (6, 1)
    assert harness.get_visit_counts() == [1, 2]
    assert all(alert.kind != "referral" for alert in harness.get_alerts())
    assert len(pl.read_parquet(harness.db.settings.home / "snapshot/scores.parquet")) == 2
    harness.clock.advance_time(days=IMPORT_GRACE_DAYS + 1)
    assert (run_nightly_job(harness.db).incidents_expired, harness.get_visit_counts()) == (1, [2])


def test_retention_deletes_closed_cases_and_audit_log_but_retains_opt_outs(harness):
    statuses = [CaseStatus.DISCHARGED, CaseStatus.ENROLLED, CaseStatus.OPTED_OUT]
    patients = [
        add_case_note(harness, f"P{number}", status) for number, status in enumerate(statuses, 1)
    ]
    erased_patient = erase_and_purge_patient(harness, "P9").patient

    def count_journal_entries():
        return [len(harness.db.journal.list_patient_entries(patient)) for patient in patients]

    delete_expired_data(harness.db, int(time.time() - SECONDS_PER_DAY))
    assert count_journal_entries() == [2, 2, 2]
    assert len(harness.db.audit.list_actor_entries("test")) == 1
    delete_expired_data(harness.db, int(time.time() + SECONDS_PER_DAY))
    assert (count_journal_entries(), harness.db.audit.list_actor_entries("test")) == ([0, 2, 1], [])
    assert harness.db.cases.load_all().keys() == set(patients[1:])
    assert is_erased(harness.db, erased_patient)


def test_supervisor_can_view_access_log_opt_out_and_erase(harness):
    harness.send_events(
        *make_call_events("P1", range(6), **ADA_IDENTITY | {"first_name": "<b>Ada"})
    )
    page_path = f"/patients/{harness.get_profile().patient}/privacy"
    with serve_web_app(harness.db) as url:
        supervisor, worker = WebClient(harness.db, url, "supervisor"), WebClient(harness.db, url)
        assert worker.get(page_path).status_code == 403
        assert worker.submit_form(f"{page_path}/erase", confirm="erase").status_code == 403
        assert supervisor.get("/patients/nonexistent/privacy").status_code == 404
        html = supervisor.submit_form(f"{page_path}/opt-out").text
        assert all(
            fragment in html for fragment in ("Opted out on", "recorded an opt-out", "&lt;b&gt;Ada")
        )
        assert harness.get_alerts()[-1].kind == "withdrawn"
        assert (
            "Record an opt-out" in supervisor.submit_form(f"{page_path}/opt-out", undo="true").text
        )
        assert supervisor.submit_form(f"{page_path}/erase", confirm="no").status_code == 400
        assert harness.get_visit_counts() == [6]
        html = supervisor.submit_form(f"{page_path}/erase", confirm="Erase").text
        assert "was erased" in html
        assert "Quillfeather" not in html
        assert harness.get_visit_counts() == []
