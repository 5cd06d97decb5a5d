import csv
import io
import json
import re
import tempfile
from functools import partial

import pytest
from typer.testing import CliRunner

from batch.datasets.snapshot import load_snapshot
from batch.jobs.duplicate_search import propose_duplicates
from emsrisk.cli.app import app
from emsrisk_core.domain.referrals.cases import transition_case
from emsrisk_core.domain.referrals.funnel import count_funnel_entries
from emsrisk_core.services.casework import undo_case_change, update_case
from emsrisk_core.services.duplicates import list_proposals
from emsrisk_core.services.funnel import load_funnel_entries
from schemas.alerts import Lane
from schemas.cases import CaseStatus
from tests.support.events import make_call_events, make_event
from tests.support.web_client import USER_PASSWORD, WebClient, serve_web_app

PATIENT_IDENTITY = {"first_name": "Al", "last_name": "Quill", "birth_date": "1950-02-03"}
TEAM_FORM_VALUES = {
    "workers": 2,
    "caseload": 11,
    "case_months": 3,
    "rising_share": 50,
    "minimum_age": 18,
}


@pytest.fixture
def supervisor(harness):
    with serve_web_app(harness.db) as url:
        yield WebClient(harness.db, url, "supervisor")


def upload_roster(supervisor, text, file_name="clients.csv"):
    return supervisor.submit_form("/roster", files={"file": (file_name, text)})


def extract_page_text(response):
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def apply_case_statuses(harness, patient_id, *statuses):
    state = harness.db.metadata.load_state()
    patient = harness.get_profile(patient_id).patient
    for status in map(CaseStatus, statuses):

        def apply_status(case, status=status):
            return transition_case(case, status, state.now, state.settings.team)

        update_case(harness.db, "test", patient, None, apply_status)


def get_patient_case(harness, patient_id):
    return harness.db.cases.get_case(harness.get_profile(patient_id).patient)


def test_team_settings_apply_only_after_save(harness, supervisor):
    harness.send_events(
        *make_call_events("Young", range(4), age=40), *make_call_events("Old", range(4), age=70)
    )
    form_values = TEAM_FORM_VALUES | {"workers": 3, "rising_share": 75, "minimum_age": 65}
    preview = extract_page_text(supervisor.submit_form("/team/preview", **form_values))
    assert "Places a year 44 → 99 44 → 33 Alerts a month, aimed for 7.3 → 16.5 7.3 → 5.5" in preview
    assert "but under 65 1 of 2 0 of 0" in preview
    assert len(harness.db.rankings.list_patients(Lane.RISING)) == 2
    assert "Saved" in supervisor.submit_form("/team", **form_values).text
    assert harness.db.metadata.load_state().settings.team.slots_per_year == 132
    assert harness.db.rankings.list_patients(Lane.RISING) == [harness.get_profile("Old").patient]


def test_out_of_range_team_setting_is_rejected(harness, supervisor):
    for text in ("0", "101", "2.5", "nan", "inf", "", "two"):
        for path in ("/team", "/team/preview"):
            response = supervisor.submit_form(path, **TEAM_FORM_VALUES | {"workers": text})
            assert (response.status_code, "from 1 to 100" in response.text) == (400, True)
    assert harness.db.journal.list_entries_by_kind("team") == []


def test_last_supervisor_cannot_be_demoted_or_disabled(harness, supervisor):
    page = supervisor.submit_form("/team/accounts", name="Dana", role="supervisor").text
    submit_own_account = partial(supervisor.submit_form, name=supervisor.username)
    assert submit_own_account("/team/accounts/role", role="worker").status_code == 400
    assert submit_own_account("/team/accounts/disabled", disabled=True).status_code == 400
    harness.db.users.redeem_link(re.search(r"/welcome/([\w-]+)", page)[1], "", USER_PASSWORD)
    assert submit_own_account("/team/accounts/role", role="worker").url.path == "/sign-in"
    assert harness.db.users.require_user(supervisor.username).role == "worker"


def test_roster_clients_are_not_referred_even_if_first_call_is_later(harness, supervisor):
    harness.send_events(*make_call_events("P1", range(3)))
    roster = "Patient ID,Name,DOB\nP1,,\nP2,,\n,Al Quill,2/3/1950\n,<b>Bo</b> Ray,\n"
    response = upload_roster(supervisor, roster)
    assert re.search(
        r"Matched nobody \(2\).* 3 P2 4 Al Quill .*Left out \(1\)", extract_page_text(response)
    )
    assert "<b>" not in response.text
    harness.send_events(
        *(event for patient in ("P1", "P2") for event in make_call_events(patient, range(4, 12)))
    )
    harness.send_events(
        *make_call_events("P3", range(4, 12), **PATIENT_IDENTITY),
        *make_call_events("P4", range(4, 12)),
    )
    referred_patients = [
        alert.patient for alert in harness.get_alerts() if alert.kind == "referral"
    ]
    assert (
        referred_patients
        == harness.db.rankings.list_patients(Lane.RISING)
        == [harness.get_profile("P4").patient]
    )
    entry_count = len(harness.db.journal.list_entries_after(0))
    upload_roster(supervisor, roster)
    assert len(harness.db.journal.list_entries_after(0)) == entry_count


@pytest.mark.parametrize("enrolment_date", ["", "1/5/2025"])
def test_stale_roster_does_not_override_later_decisions(harness, supervisor, enrolment_date):
    later_statuses = ["died", "opted_out", "discharged", "moved", "connected"]
    harness.send_events(*(make_event(status, status) for status in later_statuses))
    patients = [harness.get_profile(status).patient for status in later_statuses]
    roster = "MRN,Enrolled\n" + "".join(f"{status},{enrolment_date}\n" for status in later_statuses)
    upload_roster(supervisor, roster)
    for status in later_statuses:
        apply_case_statuses(harness, status, status)
    assert "Overruled by a later decision (4)" in extract_page_text(
        upload_roster(supervisor, roster)
    )
    assert [harness.db.cases.get_case(patient).status for patient in patients] == later_statuses


def test_only_newer_roster_changes_enrolment_status(harness, supervisor):
    harness.send_events(make_event(1, day=60))
    enrolment_periods = ["1/5/2025,", "1/5/2025,2/1/2025", "4/1/2025,"]
    statuses = []
    for period_index in (0, 1, 0, 2, 1):
        upload_roster(supervisor, f"MRN,Start,End\nP1,{enrolment_periods[period_index]}\n")
        statuses.append(get_patient_case(harness, "P1").status)
    assert statuses == ["enrolled", "discharged", "discharged", "enrolled", "enrolled"]


def test_invalid_upload_shows_error_and_leaves_no_temporary_file(supervisor, tmp_path, monkeypatch):
    (temp_directory := tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp_directory))
    for file_name, content, expected_text in (
        ("a.csv", "", "is empty"),
        ("a.pdf", "MRN\nP1\n", "Choose a CSV file"),
        ("a.xlsx", "MRN\nP1\n", "not an Excel workbook"),
        ("a.csv", "Colour,Size\nred,3\n", "Head one column Patient ID"),
        ("a.csv", "MRN,Enrolled\nP1,25/1/2025\n", "Tick “Dates have the day first”"),
        ("a.csv", "MRN\nP1\n", "1 row read"),
    ):
        assert expected_text in extract_page_text(upload_roster(supervisor, content, file_name))
    assert list(temp_directory.iterdir()) == []


def test_roster_command_reports_unmatched_lines(harness, tmp_path):
    harness.send_events(make_event(1))
    (tmp_path / "roster.csv").write_text("MRN,Status\nP1,closed\nP9,active\n")
    env = {"EMSRISK_REDIS_URL": harness.db.settings.redis_url, "EMSRISK_CLOCK": "events"}
    result = json.loads(CliRunner().invoke(app, ["roster", "roster.csv", "--json"], env=env).stdout)
    assert (result["past"], result["unmatched"]) == (1, ["roster.csv:3"])
    assert get_patient_case(harness, "P1").status is CaseStatus.DISCHARGED


def test_export_is_audited_and_escapes_formulas(harness, supervisor):
    harness.send_events(
        *make_call_events("P1", range(4), address="=1+1"), *make_call_events("P2", range(12))
    )
    harness.send_events(*make_call_events("Client", range(4)))
    apply_case_statuses(harness, "Client", "enrolled")
    rows = list(csv.DictReader(io.StringIO(supervisor.get("/export.csv").text)))
    assert [(row["lane"], row["patient_id"], row["address"]) for row in rows] == [
        ("rising", "P1", "'=1+1"),
        ("established", "P2", ""),
    ]
    audit_entries = harness.db.audit.list_patient_entries(harness.get_profile("P2").patient)
    assert "exported the list" in [entry.action for entry in audit_entries]


def test_duplicates_page_merges_unmerges_and_rejects(harness, supervisor):
    harness.send_events(
        *make_call_events(None, range(3), **PATIENT_IDENTITY),
        make_event("x", None, 4, **PATIENT_IDENTITY | {"last_name": "Qwill"}),
    )
    propose_duplicates(harness.db, load_snapshot(harness.db, harness.db.metadata.load_state()))
    (proposal,) = list_proposals(harness.db)
    form_values = {"one": proposal.kept.patient, "other": proposal.other.patient}
    assert "Al Quill Al Qwill" in extract_page_text(supervisor.get("/duplicates"))
    assert (
        harness.db.audit.list_patient_entries(proposal.other.patient)[0].actor
        == supervisor.username
    )
    assert "Undo" in extract_page_text(supervisor.submit_form("/duplicates/confirm", **form_values))
    assert harness.get_visit_counts() == [4]
    supervisor.submit_form("/duplicates/undo", patient=proposal.other.patient)
    assert harness.get_visit_counts() == [1, 3]
    supervisor.submit_form("/duplicates/reject", **form_values)
    assert len(harness.db.journal.list_entries_by_kind("not_duplicates")) == 1


def test_funnel_counts_by_source_excludes_undone_changes_and_suppresses_small_cells(
    harness, supervisor
):
    harness.send_events(
        *(event for patient in "ABC" for event in make_call_events(f"P{patient}", range(5)))
    )
    harness.send_events(make_event("crew", "Crew", 4), make_event("roster", "Roster", 4))
    apply_case_statuses(harness, "PA", "in_review", "enrolled", "connected", "discharged")
    apply_case_statuses(harness, "PB", "declined")
    apply_case_statuses(harness, "PC", "enrolled")
    undo_case_change(harness.db, "test", harness.get_profile("PC").patient, 1)
    apply_case_statuses(harness, "Crew", "crew_referral", "outreach_attempted")
    upload_roster(supervisor, "MRN\nRoster\nP9\n")
    entries = load_funnel_entries(harness.db)
    assert sorted(entry.source for entry in entries) == [
        "crew",
        "rising",
        "rising",
        "rising",
        "roster",
    ]
    rising_counts = count_funnel_entries(
        [entry for entry in entries if entry.source == "rising"], suppress_small_cells=False
    )
    assert (list(rising_counts.values())[:6], rising_counts["Declined or opted out"]) == (
        [3, 2, 2, 1, 1, 1],
        1,
    )
    assert "Referred 3 0 0 1 1" in extract_page_text(supervisor.get("/funnel"))
    analyst = WebClient(harness.db, supervisor.base_url, "analyst")
    page = analyst.get("/funnel")
    assert "Referred Hidden 0 0 Hidden Hidden" in extract_page_text(page)
    assert set(re.findall(r'<rect width="([\d.]+)%"', page.text)) == {"0"}
    assert analyst.get("/funnel", params={"period": "All time"}).status_code == 400
