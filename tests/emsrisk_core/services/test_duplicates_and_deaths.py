import json
from datetime import date

import pytest
from typer.testing import CliRunner

from batch.datasets.snapshot import load_snapshot
from batch.jobs.duplicate_search import propose_duplicates
from emsrisk.cli.app import app
from emsrisk_core.services.decisions import record_decisions
from emsrisk_core.services.duplicates import (
    list_merges,
    list_proposals,
    merge_patients,
    undo_merge,
)
from emsrisk_core.services.patient_lists import import_deaths, undo_deaths
from emsrisk_core.storage.catalogue import RedisKey
from schemas.cases import Case, CaseStatus
from schemas.decisions import CaseChange
from schemas.errors import UserError
from schemas.patients import PatientListRow
from tests.support.events import make_call_events, make_event

AL_IDENTITY = {"first_name": "Al", "last_name": "Quill", "birth_date": "1950-02-03"}


def make_calls_with_last_name(last_name, days):
    return [
        make_event(f"{last_name}{day}", None, day, **AL_IDENTITY | {"last_name": last_name})
        for day in days
    ]


def compute_duplicate_proposals(harness):
    propose_duplicates(harness.db, load_snapshot(harness.db, harness.db.metadata.load_state()))
    return list_proposals(harness.db)


def get_proposal_pseudonyms(proposal):
    return proposal.other.patient, proposal.kept.patient


@pytest.fixture
def invoke_cli(harness, monkeypatch):
    monkeypatch.setenv("EMSRISK_REDIS_URL", harness.db.settings.redis_url)
    monkeypatch.setenv("EMSRISK_CLOCK", "events")
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_merged_pair_is_not_proposed_after_unmerge(harness, invoke_cli):
    harness.send_events(
        *make_calls_with_last_name("Quill", range(3)), *make_calls_with_last_name("Qwill", [4])
    )
    compute_duplicate_proposals(harness)
    (proposal,) = json.loads(invoke_cli("duplicates", "--json"))
    assert (proposal["kept"]["calls"], proposal["other"]["last_name"]) == (3, "Qwill")
    assert "Al Qwill, born 1950-02-03" in invoke_cli("duplicates")
    invoke_cli("merge", "Al Quill", "Al Qwill", "--born", "1950-02-03")
    assert list(harness.get_packed_histories()) == [proposal["kept"]["patient"]]
    assert harness.get_visit_counts() == [4]
    assert list_proposals(harness.db) == []
    assert proposal["other"]["patient"] in invoke_cli("duplicates", "merged", "--json")
    with pytest.raises(UserError, match="No patient with that identifier was merged"):
        invoke_cli("unmerge", "Al Quill", "--born", "1950-02-03")
    invoke_cli("unmerge", "Al Qwill", "--born", "1950-02-03")
    assert harness.get_visit_counts() == [1, 3]
    assert compute_duplicate_proposals(harness) == []
    assert list_merges(harness.db) == []


def test_rejection_applies_to_merge_target(harness, invoke_cli):
    harness.send_events(
        *make_calls_with_last_name("Quill", range(5, 9)),
        *make_calls_with_last_name("Qwill", [1, 2]),
        *make_calls_with_last_name("Qbill", [3]),
    )
    largest_proposal, _, smallest_proposal = compute_duplicate_proposals(harness)
    assert list_proposals(harness.db, 2, 1) == [smallest_proposal]
    invoke_cli("duplicates", "reject", *get_proposal_pseudonyms(smallest_proposal))
    assert len(list_proposals(harness.db)) == 2
    merge_patients(harness.db, "test", *get_proposal_pseudonyms(largest_proposal))
    assert compute_duplicate_proposals(harness) == []


def test_proposal_uses_earlier_name_without_storing_it(harness):
    harness.send_events(
        make_event(1, "P1", **AL_IDENTITY),
        make_event(2, "P1", 1),
        *make_calls_with_last_name("Qwill", [2]),
    )
    assert compute_duplicate_proposals(harness)[0].kept.last_name == "Quill"
    assert b"ill" not in repr(harness.db.redis.hgetall(RedisKey.MERGE_REASONS)).encode()


def test_unmerge_reverts_inherited_death(harness):
    harness.send_events(*make_call_events("P1", range(3)), *make_call_events("P2", [4]))
    import_deaths(harness.db, "test", [PatientListRow(patient_id="P2")])
    merge = merge_patients(harness.db, "test", *harness.get_packed_histories())
    assert harness.get_profile("P1").dead
    undo_merge(harness.db, "test", merge.patient)
    assert (harness.get_profile("P1").dead, harness.get_profile("P2").dead) == (False, True)


def test_death_list_is_idempotent_and_can_be_undone(harness, invoke_cli, tmp_path):
    harness.send_events(*make_call_events("P1", range(7), **AL_IDENTITY))
    (path := tmp_path / "deaths.csv").write_text(
        "MRN,Name,DOB,Date of death\n,Al Quill,2/3/1950,3/9/2025\nP9,,,\n,Al Quill,,\n"
    )
    result = json.loads(invoke_cli("deaths", str(path), "--json"))
    assert (result["matched"], result["changed"]) == (1, 1)
    assert (result["unmatched"], result["unidentified"]) == (["deaths.csv:3"], ["deaths.csv:4"])
    entries = harness.db.journal.list_entries_after(0)
    assert "newly recorded: 0" in invoke_cli("deaths", str(path))
    assert harness.db.journal.list_entries_after(0) == entries
    harness.send_events(*make_call_events("P9", range(7)))
    assert [alert.kind for alert in harness.get_alerts()] == ["referral", "withdrawn"]
    invoke_cli("deaths", str(path), "--undo")
    assert (harness.get_profile("P1").dead, harness.get_profile("P9").dead) == (False, False)


def test_death_listed_by_name_applies_to_later_id(harness):
    rows = [PatientListRow(first_name="Al", last_name="Quill", birth_date=date(1950, 2, 3))]
    import_deaths(harness.db, "test", rows)
    harness.send_events(*make_call_events("P1", range(7), **AL_IDENTITY))
    assert (harness.get_profile().dead, harness.get_alerts()) == (True, [])
    undo_deaths(harness.db, "test", rows)
    assert not harness.get_profile().dead


@pytest.mark.parametrize("status", [CaseStatus.ENROLLED, CaseStatus.DIED, CaseStatus.OPTED_OUT])
def test_undoing_death_list_preserves_team_decision(harness, status):
    harness.send_events(make_event(1))
    patient, rows = harness.get_profile().patient, [PatientListRow(patient_id="P1")]
    record_decisions(harness.db, "worker", CaseChange(patient=patient, case=Case(status=status)))
    import_deaths(harness.db, "test", rows)
    undo_deaths(harness.db, "test", rows)
    assert harness.db.cases.load_all()[patient].status is status


@pytest.mark.parametrize(("identity", "expected_count"), [("id", 0), ("name", 1)])
def test_row_without_birth_date_matches_only_under_name_identity_rule(
    harness, identity, expected_count
):
    harness.reopen_database(identity=identity)
    harness.send_events(make_event(1, None, **AL_IDENTITY))
    rows = [PatientListRow(first_name="AL", last_name="quill")]
    assert import_deaths(harness.db, "test", rows).matched == expected_count
