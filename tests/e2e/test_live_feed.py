"""HTTP ingestion, the watched directory and dead letter resubmission, through the CLI."""

import json
import socket
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from jsonschema import Draft202012Validator

from schemas.events import Event, parse_event
from tests.support.cli_runner import CliRunner
from tests.support.events import make_event, write_events_csv
from tests.support.polling import wait_until

MIXED_VALIDITY_EVENTS = [
    make_event("m1", "MIX"),
    make_event("m2", "MIX", dispatched_at="Quill"),
    None,
    make_event("m3", "MIX", dispatched_at="2999-01-01T00:00:00Z"),
    make_event("m4", "MIX", address="x" * 70_000),
    make_event("m5", "MIX", age=float("nan")),
    make_event("m6", "MIX", 1),
]
EXPECTED_REJECTION_CAUSES = [None, "invalid", "invalid", "bad_time", "too_large", "invalid", None]


@pytest.fixture(scope="module")
def running_cli(tmp_path_factory):
    cli = CliRunner(tmp_path_factory.mktemp("live") / "home", watch_settle_seconds=0.2)
    cli.watch_directory = tmp_path_factory.mktemp("watched")
    with cli.start_system("--watch", cli.watch_directory) as cli.process:
        cli.token = (cli.home / "ingest.token").read_text().strip()
        yield cli


def post_events(cli, body, token=None):
    content = json.dumps(body) if isinstance(body, dict | list) else body
    headers = {"Authorization": f"Bearer {token or cli.token}"}
    return httpx.post(f"{cli.url}/v1/events", content=content, headers=headers, timeout=30)


def assert_per_event_results(cli):
    response = post_events(cli, MIXED_VALIDITY_EVENTS)
    assert response.status_code == 200
    assert [
        result.get("cause") for result in response.json()["results"]
    ] == EXPECTED_REJECTION_CAUSES
    assert "Quill" not in response.text
    assert post_events(cli, MIXED_VALIDITY_EVENTS[1]).status_code == 422


def test_token_is_private_and_checked_before_body_is_read(running_cli):
    assert (running_cli.home / "ingest.token").stat().st_mode & 0o777 == 0o600
    assert any(
        str(running_cli.home / "ingest.token") in line for line in running_cli.process.stdout
    )
    assert post_events(running_cli, make_event(1), "invalid-token").status_code == 401
    address = urlsplit(running_cli.url)
    with socket.create_connection((address.hostname, address.port), 5) as connection:
        connection.sendall(b"POST /v1/events HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n")
        assert b" 401 " in connection.recv(100)


def test_oversized_and_malformed_bodies_are_rejected(running_cli):
    assert post_events(running_cli, b" " * 6_000_000).status_code == 413
    assert post_events(running_cli, (b" " * 100_000 for _ in range(60))).status_code == 413
    assert post_events(running_cli, [make_event(1)] * 5_001).status_code == 413
    for body in (b"[" * 1_000_000, b"", b"{"):
        assert post_events(running_cli, body).status_code == 400
    body_with_bom = b"\xef\xbb\xbf" + json.dumps(make_event(1, "BOM")).encode()
    assert post_events(running_cli, body_with_bom).status_code == 200


def test_api_reference_requires_token_and_has_no_external_resources(running_cli):
    for path in ("/docs", "/docs.css", "/openapi.json"):
        assert httpx.get(running_cli.url + path, auth=("user", "invalid-token")).status_code == 401
        assert httpx.get(running_cli.url + path).headers["www-authenticate"].startswith("Basic")
        assert (
            httpx.get(running_cli.url + path, auth=("user", running_cli.token)).status_code == 200
        )
    page = httpx.get(
        f"{running_cli.url}/docs", headers={"Authorization": f"Bearer {running_cli.token}"}
    ).text
    assert "dispatched_at" in page
    assert not any(fragment in page for fragment in ("//", "<script", "<style", "style="))


def test_invalid_events_are_isolated_and_can_be_resubmitted(running_cli, tmp_path):
    assert_per_event_results(running_cli)
    dead_letters = running_cli.run_json_command(
        "rejected", "--out", output_path := tmp_path / "dead_letters.jsonl"
    )
    assert (len(dead_letters), output_path.stat().st_mode & 0o777) == (6, 0o600)
    assert "Quill" not in json.dumps(dead_letters)
    output_path.write_text(output_path.read_text().replace("Quill", "2025-03-05T10:00:00"))
    assert running_cli.run_json_command("rejected", "resubmit", output_path)["accepted"] == 2
    assert running_cli.run_json_command("patient", "MIX")["calls_total"] == 3
    assert running_cli.run_command("rejected", "discard").stdout == "Discarded 4.\n"


def test_watched_directory_is_ingested_without_modifying_files(running_cli):
    initial_visit_count = running_cli.run_json_command("status")["visits"]
    path = write_events_csv(
        running_cli.watch_directory / "calls.csv", [make_event("w1", "W"), make_event("w2", "W", 1)]
    )
    content = path.read_bytes()
    wait_until(lambda: running_cli.run_json_command("status")["visits"] > initial_visit_count)
    patient = running_cli.run_json_command("patient", "W")
    assert (patient["calls_total"], path.read_bytes()) == (2, content)


def test_ingest_returns_retry_after_during_redis_outage(running_cli):
    supervisor = psutil.Process(running_cli.process.pid)
    [redis] = [child for child in supervisor.children() if "redis-server" in child.name()]
    supervisor.suspend()  # prevents the supervisor from restarting Redis
    try:
        redis.kill()
        response = post_events(running_cli, make_event("r1", "R"))
    finally:
        supervisor.resume()
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")
    wait_until(lambda: post_events(running_cli, make_event("r1", "R")).status_code == 200)


def test_kafka_mode_returns_same_per_event_results(cli, kafka_address):
    cli.settings["ingest_token"] = cli.token = "an operator-configured token"
    with cli.start_system("--kafka", kafka_address):
        assert_per_event_results(cli)
        status = cli.wait_for_zero_lag()
        assert (status["visits"], status["rejected"]) == (2, 6)


def test_event_schema_validates_every_accepted_event(cli):
    schemas_by_name = json.loads(cli.run_command("schema").stdout)
    Draft202012Validator.check_schema(schemas_by_name["alert"])
    validator = Draft202012Validator(
        schemas_by_name["event"], format_checker=Draft202012Validator.FORMAT_CHECKER
    )
    field_values = [
        None,
        "",
        "unknown",
        "yes",
        "78",
        0,
        1,
        -1,
        999,
        78.5,
        27405,
        1_740_000_000,
        True,
    ]
    field_values += ["2025-03-01", "2025-03-01 14:05", "1950-01-12T00:00:00Z", [], {}]
    candidate_events = [
        make_event(1) | {field: value} for field in Event.model_fields for value in field_values
    ]
    accepted_events = [
        event
        for event in candidate_events
        if isinstance(parse_event(json.dumps(event).encode()), Event)
    ]
    assert len(accepted_events) > 200
    assert [event for event in accepted_events if not validator.is_valid(event)] == []
    for invalid_event in (
        {"incident_id": "1"},
        make_event(1, age=200),
        make_event(1, dispatched_at="invalid"),
    ):
        assert not validator.is_valid(invalid_event)
