"""The demo command, and error messages for invalid CLI usage."""

import pytest

from tests.support.events import make_event, write_events_csv
from tests.support.servers import find_free_ports


@pytest.mark.parametrize("options", [[], ["--kafka", "local"]])
def test_demo_shows_referral_and_cleans_up_on_sigint(cli, options):
    assert cli.run_demo_until_referral(*options) == []
    assert not cli.home.exists()


def test_usage_errors_name_cause_and_remedy(cli, tmp_path):
    def capture_error(*arguments):
        return cli.run_command(*arguments, expect_success=False).stderr

    assert "emsrisk up" in capture_error("nightly")
    [unused_port] = find_free_ports(1)
    assert "Kafka" in capture_error("up", "--kafka", f"127.0.0.1:{unused_port}")
    with cli.start_system():
        assert "already running" in capture_error("up")
        assert "No patient" in capture_error("patient", "P9")
        assert "missing.csv" in capture_error("import", "missing.csv")
        assert "FIELD=COLUMN" in capture_error("import", "unused.csv", "--map", "MRN")
        assert "broker" in capture_error("worker")
    cli.settings["timezone"] = "Mars/Olympus"
    assert "timezone" in capture_error("status")


def test_naive_timestamps_require_timezone_on_utc_host(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    calls_path = write_events_csv(
        tmp_path / "calls.csv", [make_event(1, dispatched_at="2025-03-01 10:00")]
    )
    del cli.settings["timezone"]
    with cli.start_system():
        assert (
            "EMSRISK_TIMEZONE" in cli.run_command("import", calls_path, expect_success=False).stderr
        )
        cli.settings["timezone"] = "America/Denver"
        assert cli.run_json_command("import", calls_path)["first"] == "2025-03-01T10:00:00-07:00"
