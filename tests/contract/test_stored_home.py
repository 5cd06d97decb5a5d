"""The format-1 home opens intact, in place and from its backup. Its README lists the contents."""

import shutil
from datetime import datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest

from tests.contract.driver import (
    FORMAT_1_DIRECTORY,
    Installation,
    fetch_text,
    find_free_port,
    parse_form_field,
    serve_webhook,
    wait_for_http,
    wait_until,
)
from tests.contract.snapshots import assert_matches_snapshot, normalize_output, parse_metrics

SUPERVISOR_CREDENTIALS = ("sam", "plum kettle morning")
WORKER_CREDENTIALS = ("kim", "green ladder evening")
DISABLED_WORKER_CREDENTIALS = ("lee", "paper lantern autumn")
READ_COMMANDS = (
    *("status", "alerts", "models", "imports", "rejected", "users", "notify"),
    *("duplicates", "duplicates merged", "audit --user kim"),
    *("patient CLIENT", "patient MERGED-B"),
)
# Pseudonyms derived from the stored key.
PSEUDONYM_BY_PATIENT_ID = {
    "CLIENT": "67da833ec40f63a1a605",
    "REFERRED": "92c1cc44e5a4d6c534a2",
    "OPTED-OUT": "15fed7cab98ec16b8acc",
    "SNOOZED": "3a9393185c8aa6618d5a",
    "ERASED": "1eb64a0cc50e9f5178a3",
}


def restore_backup(installation):
    """Restore into a new home that has only the key and the settings."""
    installation.install_key()
    shutil.copy(FORMAT_1_DIRECTORY / "home" / "emsrisk.toml", installation.home)
    shutil.copy(FORMAT_1_DIRECTORY / "home.backup", installation.directory)
    return installation.run_json("restore", "home.backup")


def build_calls(patient_id, call_count):
    """Return lift-assist calls, one hour apart, starting after the newest stored event."""
    start = datetime.fromisoformat("2025-12-19T09:00:00-05:00")
    return [
        {
            "incident_id": f"{patient_id}-NEW-{index}",
            "dispatched_at": (start + timedelta(hours=index)).isoformat(),
            "patient_id": patient_id,
            "age": 80,
            "chief_complaint": "lift assist",
        }
        for index in range(call_count)
    ]


@pytest.fixture(scope="module", params=["in_place", "restored"])
def system(request, tmp_path_factory):
    """A running system, with the outputs of READ_COMMANDS from before any test changed it."""
    installation = Installation(tmp_path_factory.mktemp(request.param))
    if request.param == "in_place":
        installation.copy_stored_home()
    else:
        assert_matches_snapshot("restore", normalize_output(restore_backup(installation)))
    with serve_webhook() as (url, webhook_bodies):
        installation.configure_webhook(url)
        with installation.start_system():
            initial_outputs_by_command = installation.run_json_concurrently(*READ_COMMANDS)
            yield SimpleNamespace(
                installation=installation,
                initial_outputs_by_command=initial_outputs_by_command,
                webhook_bodies=webhook_bodies,
            )


def test_stored_data_matches_snapshot(system):
    """Both fixture parameters share one snapshot: a restored home must equal the original."""
    assert_matches_snapshot("stored_home", normalize_output(system.initial_outputs_by_command))


def test_cases_and_notes_are_shown_to_stored_account(system):
    with system.installation.sign_in(*WORKER_CREDENTIALS) as client:
        for path, expected_texts in {
            "/": ["Bert Inkwell"],
            "/clients": ["Ada Quill"],
            f"/patients/{PSEUDONYM_BY_PATIENT_ID['REFERRED']}": ["Bert Inkwell"],
            f"/patients/{PSEUDONYM_BY_PATIENT_ID['CLIENT']}": [
                *("Ada Quill", "Enrolled", "Pretend General Hospital"),
                *("Left a voicemail.", "Needs a grab rail in the bathroom."),
            ],
            f"/patients/{PSEUDONYM_BY_PATIENT_ID['SNOOZED']}": [
                "Staying with family until spring."
            ],
        }.items():
            html = client.get(path).raise_for_status().text
            assert [text for text in expected_texts if text not in html] == [], path
        form_token = parse_form_field(client.get("/search").text, "form_token")
        search_response = client.post("/search", data={"form_token": form_token, "text": "quill"})
        assert PSEUDONYM_BY_PATIENT_ID["CLIENT"] in search_response.text
        assert client.get("/team").status_code == 403


def test_team_settings_and_reports_are_shown_to_supervisor(system):
    with system.installation.sign_in(*SUPERVISOR_CREDENTIALS) as client:
        assert 'value="3"' in client.get("/team").text.partition('name="workers"')[2].split(">")[0]
        assert "<html" in client.get("/report/download").raise_for_status().text
        assert "High risk" in client.get("/population/people", params={"group": "high"}).text


def test_disabled_account_cannot_sign_in(system):
    name, password = DISABLED_WORKER_CREDENTIALS
    form = {"name": name, "password": password}
    response = httpx.post(f"{system.installation.url}/sign-in", data=form, trust_env=False)
    assert response.status_code == 401


def test_refused_webhook_deliveries_can_be_retried(system):
    attempts = system.installation.run_json("notify", "retry", "webhooks.cases")
    assert_matches_snapshot("notify_retry", normalize_output(attempts))
    assert {attempt["message"] for attempt in attempts} <= {
        body["alert_id"] for body in system.webhook_bodies
    }


def test_merge_opt_out_and_erasure_apply_to_new_calls(system):
    installation = system.installation
    replayed_call = {
        "incident_id": "ERASED-0",
        "dispatched_at": "2025-12-01T08:07:00-05:00",
        "patient_id": "ERASED",
    }
    installation.post_events(
        [
            replayed_call,
            *build_calls("ERASED", 1),
            *build_calls("MERGED-B", 1),
            *build_calls("OPTED-OUT", 8),
            *build_calls("CONTROL", 8),
        ]
    ).raise_for_status()
    outputs_by_command = installation.run_json_concurrently(
        "status", "alerts", "patient MERGED-A", "patient OPTED-OUT"
    )
    initial_outputs_by_command = system.initial_outputs_by_command

    assert (
        outputs_by_command["patient MERGED-A"]["patient"]
        == initial_outputs_by_command["patient MERGED-B"]["patient"]
    )
    assert outputs_by_command["patient MERGED-A"]["calls_total"] == 4

    opted_out_profile = outputs_by_command["patient OPTED-OUT"]
    assert (opted_out_profile["case_status"], opted_out_profile["calls_total"]) == ("opted_out", 14)
    new_alerts = outputs_by_command["alerts"][len(initial_outputs_by_command["alerts"]) :]
    assert "referral" in {alert["kind"] for alert in new_alerts}, "CONTROL must be referred"
    assert PSEUDONYM_BY_PATIENT_ID["OPTED-OUT"] not in {alert["patient"] for alert in new_alerts}

    # CONTROL is the only new patient, and the two calls of ERASED add no visit.
    assert (
        outputs_by_command["status"]["patients"]
        == initial_outputs_by_command["status"]["patients"] + 1
    )
    assert (
        outputs_by_command["status"]["visits"]
        == initial_outputs_by_command["status"]["visits"] + 17
    )
    assert [
        alert["kind"]
        for alert in outputs_by_command["alerts"]
        if alert["patient"] == PSEUDONYM_BY_PATIENT_ID["ERASED"]
    ] == ["withdrawn"]
    with installation.sign_in(*SUPERVISOR_CREDENTIALS) as client:
        assert client.get(f"/patients/{PSEUDONYM_BY_PATIENT_ID['ERASED']}").status_code == 404


def test_outbox_is_published_and_metrics_match_snapshot(installation):
    """Uses Kafka, because only a worker publishes the outbox and serves the worker metrics."""
    installation.copy_stored_home()
    with serve_webhook() as (webhook_url, _):
        installation.configure_webhook(webhook_url)
        with installation.start_system("--kafka", "local", "--workers", 0):
            assert installation.run_json("status")["lag"] == 2
            web_metrics = parse_metrics(fetch_text(f"{installation.url}/metrics"))
            port = find_free_port()
            with installation.start_process("worker", "--port", port) as worker:
                wait_for_http(f"http://127.0.0.1:{port}/healthz", worker)
                worker_metrics = parse_metrics(fetch_text(f"http://127.0.0.1:{port}/metrics"))
                wait_until(lambda: installation.run_json("status")["lag"] == 0)
    assert_matches_snapshot("metrics", {"web": web_metrics, "worker": worker_metrics})
