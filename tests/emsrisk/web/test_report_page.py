"""The report, generated from a file and from Redis, and its web page."""

import json

import pytest
from typer.testing import CliRunner

from batch.datasets.snapshot import archive_scores
from batch.report import publishing
from batch.report.input_loading import load_input_from_database
from batch.report.publishing import PENDING_SECTION_MESSAGE, refresh_report
from batch.simulator.county import simulate_county, write_table_file
from emsrisk.cli.app import app
from schemas.errors import UserError
from tests.support.browser import find_accessibility_violations, open_chromium_page, sign_in_user
from tests.support.events import make_call_events
from tests.support.web_client import WebClient, serve_web_app


@pytest.fixture(scope="module")
def small_county_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("county") / "county.csv"
    write_table_file(simulate_county(0, 0.04, 3), path)
    return path


def invoke_cli(*arguments, **env):
    return (
        CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False).stdout
    )


def test_report_on_short_history_states_missing_data_per_section(tmp_path):
    input_path = tmp_path / "calls.jsonl"
    output_path = tmp_path / "report.html"
    events = make_call_events("SIMMONS", range(3)) + make_call_events("P2", range(4, 9))
    input_path.write_text("\n".join(map(json.dumps, events)))
    report = json.loads(invoke_cli("report", input_path, "--out", output_path, "--json"))
    assert not report["simulated"]
    assert [bool(section["needs"]) for section in report["sections"].values()] == [True] * 5
    assert "Export more history" in output_path.read_text()
    invoke_cli("report", input_path, "--out", output_path, "--synthetic")
    assert "Simulated data" in output_path.read_text()
    with pytest.raises(UserError, match="--out"):
        invoke_cli("report", input_path)


def test_analyst_views_live_report_without_csp_violations(harness, small_county_csv):
    harness.import_file(small_county_csv)
    env = {"EMSRISK_REDIS_URL": harness.db.settings.redis_url, "EMSRISK_CLOCK": "events"}
    with serve_web_app(harness.db) as url, open_chromium_page() as page:
        analyst = WebClient(harness.db, url, "analyst")
        assert "no report yet" in analyst.get("/report").text
        invoke_cli("nightly", **env)
        assert harness.db.reports.get_figures("callers")["super_users"] > 11
        assert harness.db.reports.load_report().sections["quality"].needs == PENDING_SECTION_MESSAGE

        invoke_cli("report", "--live", **env)
        full_report = harness.db.reports.load_report()
        assert full_report.simulated
        assert full_report.sections["quality"].figures["lanes"]["rising"]["places"] > 11
        refresh_report(harness.db)
        assert harness.db.reports.load_report() == full_report
        assert "SIM0" not in full_report.model_dump_json()
        assert "<style>" in analyst.get("/report/download").text

        sign_in_user(page, url, analyst.username)
        console_messages = []
        page.on("console", lambda message: console_messages.append(message.text))
        page.get_by_role("link", name="Report").click()
        page.wait_for_load_state()
        assert page.locator("figure svg").count() >= 5
        assert console_messages == []
        assert find_accessibility_violations(page) == []


def test_failed_refresh_is_logged_and_keeps_previous_report(harness, monkeypatch, capsys):
    harness.send_events(*make_call_events("P1", range(3)))
    refresh_report(harness.db)
    previous_page = harness.db.reports.read_rendering("page")
    monkeypatch.setattr(publishing, "compose_report", lambda *_, **__: 1 / 0)
    refresh_report(harness.db)
    assert harness.db.reports.read_rendering("page") == previous_page != ""
    assert "the report failed" in "".join(capsys.readouterr())


def test_issued_scores_combine_archive_and_redis(harness):
    harness.send_events(*make_call_events("P1", [0]))
    archive_scores(harness.db, harness.db.settings.home / "snapshot")
    harness.send_events(*make_call_events("P2", [1]))
    report_input = load_input_from_database(harness.db, is_simulated=False)
    issued_scores = report_input.issued_scores[["patient", "at"]].tolist()
    assert sorted(issued_scores) == list(
        zip(
            report_input.dataset.histories.patient_indexes,
            report_input.dataset.histories.timestamps,
            strict=True,
        )
    )
    assert len(issued_scores) == 2
