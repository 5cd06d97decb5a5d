"""The worklist, patient and client pages, used with the worker role."""

import re
from html import unescape

import pytest

from batch.jobs.nightly import run_nightly_job
from emsrisk_core.services.casework import list_case_history
from emsrisk_core.services.privacy import erase_patient, record_opt_out, revoke_opt_out
from schemas.alerts import Lane
from schemas.cases import CaseStatus
from tests.support.events import make_call_events, make_event
from tests.support.web_client import WebClient, serve_web_app

BACKGROUND_HEADERS = {"X-Background": "1"}


@pytest.fixture
def worker(harness):
    harness.send_events(*make_call_events("P1", range(5)))
    with serve_web_app(harness.db) as url:
        yield WebClient(harness.db, url)


def extract_page_text(response):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def get_patient_path(harness, patient="P1"):
    return f"/patients/{harness.get_profile(patient).patient}"


def get_patient_case(harness, patient="P1"):
    return harness.db.cases.get_case(harness.get_profile(patient).patient)


def submit_case_form(harness, client, patient="P1", **fields):
    fields = {"revision": get_patient_case(harness, patient).revision} | fields
    return client.submit_form(f"{get_patient_path(harness, patient)}/case", **fields)


@pytest.mark.parametrize(
    ("status", "expected_text"),
    [
        ("declined", "Not referred before Jun 3, 2025, because they declined help."),
        ("snoozed", "Not referred before Apr 4, 2025, because the team snoozed them."),
        ("died", "Not referred, because they have died."),
    ],
)
def test_dismissed_or_deceased_patient_is_excluded_from_worklist_until_undo(
    harness, worker, status, expected_text
):
    assert expected_text in extract_page_text(submit_case_form(harness, worker, status=status))
    for path in ("/", "/lanes/rising"):
        assert "Patient P1" not in extract_page_text(worker.get(path))
    worker.submit_form(f"{get_patient_path(harness)}/undo", revision=1)
    assert "Patient P1" in extract_page_text(worker.get("/"))


def test_profile_explains_each_referral_status(harness, worker):
    harness.send_events(
        *make_call_events("child", range(5), age=9),
        make_event("a", "single_call", 4),
        make_event("b", "inactive", -40),
    )
    assert "waiting for the team" in harness.get_profile().standing
    assert "minimum age of 18" in harness.get_profile("child").standing
    assert "rank higher" in harness.get_profile("single_call").standing
    assert "not called in the last 30 days" in harness.get_profile("inactive").standing
    submit_case_form(harness, worker, status="enrolled")
    assert "Already a client" in harness.get_profile().standing
    submit_case_form(harness, worker, status="discharged")
    assert "only after 3 calls in 90 days" in harness.get_profile().standing


def test_stale_revision_is_rejected_and_form_values_are_preserved(harness, worker):
    submit_case_form(harness, worker, status="in_review")
    form_values = {"status": "enrolled", "note": "Met at the door", "follow_up": "2025-03-20"}
    response = submit_case_form(harness, worker, revision=0, **form_values)
    assert (response.status_code, get_patient_case(harness).status) == (409, CaseStatus.IN_REVIEW)
    for expected_html in (
        '"enrolled" selected',
        ">Met at the door</textarea>",
        'value="2025-03-20"',
    ):
        assert expected_html in response.text
    assert 'name="revision" value="1"' in response.text


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "enrolled", "follow_up": "2020-01-01"},
        {"status": "enrolled", "follow_up": "not-a-date"},
        {"status": "snoozed", "snooze": "9999-12-31"},
        {"status": "declined", "follow_up": "2025-03-20"},
        {"status": "opted_out"},
        {"status": "crew_referral"},
    ],
)
def test_invalid_case_form_is_rejected_and_note_is_preserved(harness, worker, fields):
    response = submit_case_form(harness, worker, note="Preserved note", **fields)
    assert response.status_code == 400
    assert list_case_history(harness.db, harness.get_profile().patient) == []
    assert ">Preserved note</textarea>" in response.text


def test_unread_calls_are_per_user_and_follow_ups_become_overdue(harness, worker):
    supervisor = WebClient(harness.db, worker.base_url, "supervisor")
    submit_case_form(harness, worker, status="enrolled", follow_up="2025-03-06")
    harness.send_events(make_event("next", day=5))
    assert "Nothing is overdue" in extract_page_text(worker.get("/"))
    harness.send_events(make_event("other", "P2", day=6))
    assert re.search("1 new call .* Due Mar 6, 2025", extract_page_text(worker.get("/")))
    submit_case_form(harness, worker, followed_up="on")
    assert re.search(
        "None since you last looked.* Nothing is overdue", extract_page_text(worker.get("/"))
    )
    assert "1 new call" in extract_page_text(supervisor.get("/"))

    assert submit_case_form(harness, worker, assignee="supervisor").status_code == 403
    assert "Patient P1" in extract_page_text(worker.get("/clients"))
    submit_case_form(harness, supervisor, assignee="supervisor")
    assert "Patient P1" not in extract_page_text(worker.get("/clients"))
    assert "Patient P1" in extract_page_text(worker.get("/clients?whose=everyone"))


def test_crew_referral_lists_ineligible_patient(harness, worker):
    harness.send_events(make_event("old", "P2", day=-60))
    page = submit_case_form(
        harness, worker, "P2", status="crew_referral", paramedic="Kim", why="No food"
    )
    assert "Referred by Kim: No food" in extract_page_text(page)
    assert "Patient P2 Referred by a paramedic" in extract_page_text(worker.get("/"))


def test_opted_out_patient_is_hidden_and_read_only(harness, worker):
    path = get_patient_path(harness)
    patient = harness.get_profile().patient
    record_opt_out(harness.db, "test", patient)
    page = extract_page_text(worker.get(path))
    assert "has opted out" in page
    assert "P1" not in page
    assert "P1" not in extract_page_text(worker.get("/"))
    assert "P1" not in extract_page_text(worker.submit_form("/search", text="P1"))
    assert worker.submit_form(f"{path}/case", revision=1, note="Hello").status_code == 403
    assert worker.submit_form(f"{path}/undo", revision=1).status_code == 403
    revoke_opt_out(harness.db, "test", patient)
    assert "nothing to undo" in extract_page_text(worker.submit_form(f"{path}/undo", revision=2))


def test_erasure_deletes_read_markers(harness, worker):
    path = get_patient_path(harness)
    patient = harness.get_profile().patient
    submit_case_form(harness, worker, status="enrolled")
    assert patient in harness.db.read_markers.get_markers("worker")
    erase_patient(harness.db, "test", patient)
    assert harness.db.read_markers.get_markers("worker") == {}
    assert worker.get(path).status_code == 404


def test_new_referral_is_listed_regardless_of_rank_and_polling_is_audited_once(harness, worker):
    harness.send_events(
        *(call for index in range(9) for call in make_call_events(f"B{index}", range(-20, -12)))
    )
    token = worker.get("/changes", headers=BACKGROUND_HEADERS).text
    assert worker.get("/changes", headers=BACKGROUND_HEADERS).text == token
    harness.send_events(*make_call_events("P2", range(5)))
    assert worker.get("/changes", headers=BACKGROUND_HEADERS).text != token
    for _ in range(3):
        assert "Patient P2" in extract_page_text(worker.get("/", headers=BACKGROUND_HEADERS))
    assert len(harness.db.audit.list_patient_entries(harness.get_profile("P2").patient)) == 1


def test_idle_feed_ranks_as_of_last_call_and_shows_warning(harness):
    harness.send_events(*make_call_events("P1", range(5)))
    harness.reopen_database(clock="wall")
    with serve_web_app(harness.db) as url:
        page = extract_page_text(WebClient(harness.db, url).get("/"))
        assert WebClient(harness.db, url, "analyst").get("/").url.path == "/funnel"
    for expected_text in (
        "No calls have come in since Mar 5, 2025",
        "Call counts rank",
        "Patient P1",
    ):
        assert expected_text in page


def test_call_history_is_paginated(harness, worker):
    harness.send_events(*make_call_events("P2", range(-1_999, 1)))
    assert worker.get(get_patient_path(harness, "P2")).text.count('<th scope="row">') == 15
    last_page = worker.get(get_patient_path(harness, "P2"), params={"page": 134})
    assert (last_page.text.count('<th scope="row">'), "Older calls" in last_page.text) == (5, False)
    assert worker.get("/patients/unknown").status_code == 404


def test_patient_page_shows_trend_and_drivers_with_model(harness, county_csv):
    harness.import_file(county_csv[0])
    run_nightly_job(harness.db)
    with serve_web_app(harness.db) as url:
        worker = WebClient(harness.db, url)
        pages = [
            worker.get(f"/patients/{harness.db.rankings.list_patients(lane, 1)[0]}")
            for lane in Lane
        ]
        assert "Call counts rank" not in extract_page_text(worker.get("/"))
    assert re.search(r"Chance of becoming a super user: about \d+%", extract_page_text(pages[0]))
    assert "Calls expected over 365 days" in extract_page_text(pages[1])
    for page in pages:
        assert re.search(
            "Recomputed with today.* What raises it How often", extract_page_text(page)
        )
        assert "nan" not in re.search(r'points="(.*?)"', page.text)[1]
