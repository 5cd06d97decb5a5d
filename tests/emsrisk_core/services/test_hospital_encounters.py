"""Ingestion, linking and erasure of hospital encounters, and outcome alerts."""

import json
import random
import time

import pytest

from batch.datasets.file_source import FileSource
from batch.datasets.snapshot import load_snapshot
from batch.jobs.nightly import run_nightly_job
from emsrisk.cli.file_loading import send_files
from emsrisk_core.domain.models.prediction import LinearPredictor
from emsrisk_core.domain.outcomes.events import select_active_patients
from emsrisk_core.domain.outcomes.model import OutcomeModel, OutcomeModelBundle
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.services.imports import undo_import
from emsrisk_core.services.privacy import erase_patient, record_opt_out, resolve_patient
from emsrisk_core.services.profile import load_profile
from emsrisk_core.services.retention import delete_expired_data, get_retention_cutoff
from emsrisk_core.services.search import search_patients
from schemas.clinical_codes import Codebook
from schemas.errors import UserError
from schemas.settings.outcomes import BUILT_IN_OUTCOMES
from tests.support.encounters import (
    ADA_BIRTH_DATE,
    ADA_IDENTITY,
    make_encounter,
    make_iso_timestamp,
)
from tests.support.events import START_DATETIME, make_call_events
from tests.support.web_client import WebClient, serve_web_app

MRN_ONLY_IDENTITY = {"mrn": "77", "first_name": None, "last_name": None, "birth_date": None}


def get_ada_profile(harness):
    return load_profile(harness.db, "Ada Quill", ADA_BIRTH_DATE)


def read_stored_charts(harness):
    snapshot = load_snapshot(harness.db, harness.db.metadata.load_state())
    charts = snapshot.all_histories.charts
    return charts and (snapshot.all_patients, charts.entries.tolist(), charts.code_table)


def test_encounter_links_to_caller_by_name_and_is_not_counted_as_call(harness):
    harness.send_events(make_encounter("E1", 1, diagnoses=["I50.9", "E11.9"]))
    harness.send_events(*(call | ADA_IDENTITY for call in make_call_events("P1", [0, 2])))
    harness.send_events(
        make_encounter("E2", 3),
        make_encounter("E3", 3.2, kind="inpatient", arrived_at=make_iso_timestamp(3, 4)),
    )
    profile = harness.get_profile("P1")
    assert (profile.calls_total, harness.get_visit_counts()) == (2, [2])
    assert profile.hospital == {
        "emergency_30d": 2,
        "emergency_365d": 2,
        "admissions_365d": 1,
        "chronic_conditions": 2,
    }


def test_mrn_matches_patient_id_only_with_shared_ids(harness):
    mrn_only_fields = {"mrn": "P1", "first_name": None, "last_name": None, "birth_date": None}
    harness.send_events(*make_call_events("P1", [0]), make_encounter("E1", 0, **mrn_only_fields))
    assert harness.get_profile("P1").hospital["emergency_365d"] == 0
    harness.reset_store(hospital={"shared_ids": True})
    harness.send_events(*make_call_events("P1", [0]), make_encounter("E1", 0, **mrn_only_fields))
    assert harness.get_profile("P1").hospital["emergency_365d"] == 1


def test_result_with_only_mrn_preserves_name_link(harness):
    result = {"encounter_id": "E1", "facility": "General", "mrn": "77"}
    harness.send_events(
        *(call | ADA_IDENTITY for call in make_call_events("P1", [0])),
        make_encounter("E1", 1, mrn="77"),
    )
    harness.send_events(result | {"labs": [{"code": "lactate", "value": 4}]})
    assert harness.get_profile("P1").hospital["emergency_365d"] == 1


def test_mrn_linked_to_name_resolves_to_patient_and_is_erased(harness, tmp_path):
    events = [make_encounter("E1", 1, **MRN_ONLY_IDENTITY), make_encounter("E2", 5, mrn="77")]
    harness.send_events(*(call | ADA_IDENTITY for call in make_call_events("P1", [0])), events[0])
    harness.send_events(events[1])
    assert harness.get_profile("P1").hospital["emergency_365d"] == 2
    (path := tmp_path / "hospital.jsonl").write_text("\n".join(map(json.dumps, events)))
    assert len(FileSource([path]).load_files(harness.db.settings).dataset.all_patients) == 1

    erase_patient(harness.db, "test", harness.get_profile("P1").patient)
    harness.send_events(
        make_encounter("E2", 5, **MRN_ONLY_IDENTITY), make_encounter("E3", 9, **MRN_ONLY_IDENTITY)
    )
    assert read_stored_charts(harness) is None


def test_conflicting_or_placeholder_id_does_not_merge_patients(harness):
    other_name = {"first_name": "Bo", "last_name": "Young"}
    harness.send_events(
        make_encounter("1", 0, mrn="1"), make_encounter("1", 0, mrn="2", **other_name)
    )
    assert read_stored_charts(harness) is None
    harness.send_events(
        *(
            {"kind": "coverage", "mrn": "UNKNOWN"} | ADA_IDENTITY | name_fields
            for name_fields in ({}, other_name)
        )
    )
    assert len(read_stored_charts(harness)[0]) == 2


def test_active_coverage_is_retained_and_later_call_overrides_its_details(harness):
    member = {"kind": "coverage", "covered_from": "2010-01-01", "zip_code": "27401"} | ADA_IDENTITY
    ended_coverage = member | {"first_name": "Bo", "covered_until": "2011-01-01"}
    active_coverage = member | {"covered_from": "2020-01-01", "covered_until": "2030-01-01"}
    harness.send_events(
        member,
        ended_coverage,
        active_coverage,
        *(
            call_event | ADA_IDENTITY
            for call_event in make_call_events("P1", [0], zip_code="27405")
        ),
    )
    assert (
        delete_expired_data(
            harness.db, get_retention_cutoff(harness.db.metadata.load_state())
        ).deleted_incident_count
        == 1
    )
    assert harness.get_profile("P1").zip_code == "27405"


def test_dated_coverage_overrides_undated_coverage(harness):
    undated_coverage = {"kind": "coverage"} | ADA_IDENTITY
    coverage_date_fields = {"covered_from": "2020-01-01", "covered_until": "2020-06-30"}
    harness.send_events(
        undated_coverage,
        undated_coverage | coverage_date_fields,
        undated_coverage | {"first_name": "Bo"},
    )
    histories = load_snapshot(harness.db, harness.db.metadata.load_state()).all_histories
    assert len(histories) == 2
    assert len(select_active_patients(histories, int(START_DATETIME.timestamp()))) == 1


def test_encounter_update_preserves_admission_time_and_primary_diagnosis(harness):
    harness.send_events(
        make_encounter("E1", 0, diagnoses=["I21.4"]),
        make_encounter("E1", 0, kind="inpatient", arrived_at=make_iso_timestamp(0, 3)),
    )
    harness.send_events({"encounter_id": "E1", "facility": "General", "diagnoses": ["Z87.891"]})
    charts = load_snapshot(harness.db, harness.db.metadata.load_state()).all_histories.charts
    assert (
        charts.select_kinds(ChartEntryKind.INPATIENT).timestamps.tolist()
        == charts.select_kinds(ChartEntryKind.DISCHARGE).timestamps.tolist()
    )
    assert charts.select_kinds(ChartEntryKind.EMERGENCY).timestamps.tolist() == [
        START_DATETIME.timestamp()
    ]
    diagnoses = charts.select_kinds(ChartEntryKind.DIAGNOSIS)
    assert charts.code_table[diagnoses.code_indexes[diagnoses.entry_values == 1].item()] == "I214"


@pytest.fixture
def get_alerted_outcomes(harness):
    """Store models whose scores always exceed both thresholds. Return an alert getter."""
    predictor = LinearPredictor(intercept=1, weights=[])
    models_by_outcome = {
        name: OutcomeModel(
            outcome=BUILT_IN_OUTCOMES[name].model_copy(update={"threshold": 0.5}),
            inputs={},
            line=predictor,
        )
        for name in ("return_72h", "emergency_6m")
    }
    bundle = OutcomeModelBundle(
        version="1", has_hospital=True, codebook=Codebook(), models=models_by_outcome
    )
    harness.db.models.save_outcome_models(bundle)
    return lambda: sorted(alert.outcome for alert in harness.get_alerts() if alert.outcome)


def test_outcome_alert_is_not_repeated_after_identity_link(harness, get_alerted_outcomes):
    harness.send_events(make_encounter("E1", 0))
    harness.send_events(
        *(call | ADA_IDENTITY for call in make_call_events("P1", [1])), make_encounter("E1", 0)
    )
    assert get_alerted_outcomes() == ["emergency_6m", "return_72h"]


def test_outcome_alert_links_to_patient_page_with_encounter(harness, get_alerted_outcomes):
    harness.send_events(
        *make_call_events("P1", [0]),
        make_encounter("E1", 0, facility="<b>General", diagnoses=["N39.0"]),
    )
    with serve_web_app(harness.db) as url:
        worker, path = WebClient(harness.db, url), f"/patients/{get_ada_profile(harness).patient}"
        assert path in worker.get("/").text.partition("Latest risk alerts")[2]
        page = worker.get(path).text
    assert "About 73% chance of an emergency visit that ends in admission within 72 hours" in page
    assert "&lt;b&gt;General · N390" in page


def test_no_outcome_alert_for_deceased_opted_out_or_stale_encounter(harness, get_alerted_outcomes):
    harness.send_events(
        *(call | ADA_IDENTITY for call in make_call_events("P1", [1], disposition="Dead on scene"))
    )
    harness.send_events(make_encounter("E1", 0))
    record_opt_out(harness.db, "test", resolve_patient(harness.db, "Bo Quill", ADA_BIRTH_DATE))
    harness.send_events(make_encounter("E2", 1, first_name="Bo"))
    harness.send_events(
        make_encounter("E3", -400, first_name="Cy", cost=10, updated_at=make_iso_timestamp(1))
    )
    assert get_alerted_outcomes() == []


def test_reordered_and_repeated_events_produce_same_charts_as_file(harness, tmp_path):
    partial_encounter = {"encounter_id": "E1", "facility": "General"}
    events = [
        make_encounter(
            "E1", 1, discharged_at=None, diagnoses=["R07.9"], updated_at=make_iso_timestamp(1, 1)
        ),
        make_encounter(
            "E1", 1, diagnoses=["I21.4"], orders=["ECG", "ECG"], updated_at=make_iso_timestamp(1, 5)
        ),
        partial_encounter
        | {"labs": [{"code": "troponin", "value": 9, "at": make_iso_timestamp(1, 2)}]},
        make_encounter("E2", 9),
        make_encounter("E2", 9, void=True, updated_at=make_iso_timestamp(10)),
        {"kind": "coverage", "covered_from": "2024-01-01", **ADA_IDENTITY},
        *(call | ADA_IDENTITY for call in make_call_events("P1", [0])),
    ]
    harness.send_events(*events)
    expected = read_stored_charts(harness)
    for seed in range(3):
        harness.reset_store()
        for event in random.Random(seed).sample(events * 2, len(events) * 2):
            harness.send_events(event)
        assert read_stored_charts(harness) == expected

    (path := tmp_path / "hospital.jsonl").write_text("\n".join(map(json.dumps, events[:-1])))
    offline_charts = FileSource([path]).load_files(harness.db.settings).dataset.all_histories.charts
    assert [entry[:-1] for entry in offline_charts.entries.tolist()] == [
        entry[:-1] for entry in expected[1]
    ]
    diagnoses = offline_charts.select_kinds(ChartEntryKind.DIAGNOSIS)
    assert {
        offline_charts.code_table[code_index]: is_primary
        for code_index, is_primary in zip(
            diagnoses.code_indexes, diagnoses.entry_values, strict=True
        )
    } == {
        "I214": 1,
        "R079": 0,
    }
    assert len(offline_charts.select_kinds(ChartEntryKind.ORDER).timestamps) == 2


def test_hospital_death_withdraws_referral(harness):
    harness.send_events(*(call | ADA_IDENTITY for call in make_call_events("P1", range(6))))
    harness.send_events(make_encounter("E1", 7, disposition="20"))
    assert [alert.kind for alert in harness.get_alerts()] == ["referral", "withdrawn"]
    assert harness.get_profile("P1").dead


def test_invalid_encounter_rejection_includes_field_name(harness):
    result = harness.send_events(
        make_encounter("E1", 0, acuity=9),
        make_encounter("E2", 0, arrived_at="2999-01-01"),
        make_encounter("E3", 0, died_on="2062-01-01"),
    )
    assert [rejection.reason.partition(":")[0] for rejection in result.rejections.values()] == [
        "acuity",
        "arrived_at",
        "died_on",
    ]


def test_encounters_before_1971_are_skipped(harness, tmp_path):
    events = [
        make_encounter(f"E{year}", 0, arrived_at=f"{year}-06-01T08:00", discharged_at=None)
        for year in (1925, 1970, 1971, 1989)
    ]
    events[-1]["labs"] = [{"code": "lactate", "value": 4, "at": "1900-01-01T00:00"}]
    (path := tmp_path / "hospital.jsonl").write_text("\n".join(map(json.dumps, events)))
    report = harness.send_file(path).hospital
    assert (report.encounters, report.skipped, report.rejected) == (2, 2, 0)
    charts = load_snapshot(harness.db, harness.db.metadata.load_state()).all_histories.charts
    years = [
        [
            time.gmtime(timestamp).tm_year
            for timestamp in charts.select_kinds(kind).timestamps.tolist()
        ]
        for kind in (ChartEntryKind.EMERGENCY, ChartEntryKind.LAB)
    ]
    assert years == [[1971, 1989], [1989]]


def test_name_identity_rule_links_encounters_to_calls(harness, tmp_path):
    name_fields = ADA_IDENTITY | {"birth_date": None}
    events_by_file_stem = {
        "calls": make_call_events("P1", [0])[0] | name_fields,
        "hospital": make_encounter("E1", 0, mrn="77", **name_fields),
    }
    paths = [tmp_path / f"{name}.jsonl" for name in events_by_file_stem]
    for path, event in zip(paths, events_by_file_stem.values(), strict=True):
        path.write_text(json.dumps(event))
    send_files(harness.db, FileSource(paths, identity="name"))
    profile = harness.get_profile("ada quill")
    assert (profile.calls_total, profile.hospital["emergency_365d"]) == (1, 1)


def test_hospital_only_patient_is_searchable_encrypted_and_erasable(harness):
    harness.send_events(make_encounter("E1", 0, diagnoses=["B20"]))
    profile = get_ada_profile(harness)
    assert (profile.calls_total, profile.age, harness.db.histories.count_patients()) == (0, 74, 0)
    assert search_patients(harness.db, "quill", 5) == [profile.patient]
    redis_dump = b"".join(harness.db.redis.dump(key) for key in harness.db.redis.scan_iter())
    assert not any(plaintext in redis_dump for plaintext in (b"Quill", b"B20", b"General"))

    erase_patient(harness.db, "test", profile.patient)
    harness.send_events(make_encounter("E1", 0), make_encounter("E2", 1))
    assert read_stored_charts(harness) is None
    with pytest.raises(UserError, match="No patient"):
        get_ada_profile(harness)


def test_encounter_import_can_be_undone(harness, tmp_path):
    (path := tmp_path / "hospital.jsonl").write_text(json.dumps(make_encounter("E1", 0)))
    assert harness.import_file(path).hospital.encounters == 1
    assert get_ada_profile(harness).hospital["emergency_365d"] == 1
    undo_import(harness.db, "test", None)
    assert read_stored_charts(harness) is None


def test_outcome_without_hospital_data_predicts_next_call_and_alerts_once(harness, county_csv):
    outcome_settings = {"emergency_6m": {"threshold": 0.6}, "return_72h": {}, "cost_6m": {}}
    harness.reopen_database(outcomes=outcome_settings)
    harness.import_file(county_csv[0])
    training_results = run_nightly_job(harness.db).outcomes
    assert training_results["emergency_6m"].startswith("Trained")
    assert "needs hospital encounters" in training_results["cost_6m"]

    newest_dispatch_at = harness.db.metadata.load_state().newest_dispatch_at
    for index in range(14):
        harness.send_events(
            {
                "incident_id": index,
                "dispatched_at": newest_dispatch_at + index * 86_400,
                "patient_id": "P1",
            }
        )
    [alert] = [alert for alert in harness.get_alerts() if alert.kind == "outcome"]
    assert (alert.outcome, alert.lane) == ("emergency_6m", None)
    assert alert.risk >= alert.threshold == 0.6
    assert alert.reasons[0].endswith("chance of another ambulance call within six months")
    scores_by_outcome = {score.outcome: score.score for score in harness.get_profile().outcomes}
    assert scores_by_outcome["emergency_6m"] > max(scores_by_outcome["return_72h"], 0.6)

    harness.send_events(make_encounter("E1", 0))
    assert "EMS data only" in run_nightly_job(harness.db).outcomes["emergency_6m"]
    assert harness.get_profile().outcomes

    harness.reopen_database()
    run_nightly_job(harness.db)
    assert harness.get_profile().outcomes == []
