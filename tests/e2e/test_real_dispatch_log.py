"""Replays San Mateo County's public dispatch log, with each location as a patient ID."""

import time
from collections import Counter
from datetime import date

import polars as pl

from schemas.alerts import Lane
from schemas.settings.county import TeamSettings
from tests.support.samples import get_sample_path


def test_real_log_is_fully_counted_and_lanes_stay_within_budget(cli, kafka_address, tmp_path):
    calls = pl.read_csv(get_sample_path("san_mateo_medical_calls.csv.gz"), infer_schema=False)
    months = calls["dispatched_at"].str.slice(0, 7)
    cli.settings["timezone"] = "America/Los_Angeles"
    calls_path = tmp_path / "calls.csv"
    send_seconds = 0.0
    with cli.start_system("--kafka", kafka_address):
        calls.filter(months < "2024-01").write_csv(calls_path)
        cli.run_command("import", calls_path)
        for month in months.filter(months >= "2024-01").unique().sort():
            cli.run_command("nightly")
            calls.filter(months == month).write_csv(calls_path)
            started_at = time.monotonic()
            cli.run_command("send", calls_path)
            send_seconds += time.monotonic() - started_at
        status = cli.run_json_command("status")
        alerts = {alert["alert_id"]: alert for _, alert in cli.consume_topic("alerts")}.values()

    assert (status["visits"], status["patients"], status["lag"]) == (109_352, 21_791, 0)
    referral_count_by_lane = Counter(
        alert["lane"]
        for alert in alerts
        if alert["kind"] == "referral" and alert["raised_at"] >= "2024-02"
    )
    years = (date(2024, 9, 10) - date(2024, 2, 1)).days / 365
    print(referral_count_by_lane, f"in {years:.2f} years")
    print(f"{(months >= '2024').sum()} events sent in {send_seconds:.1f} s")
    for lane in Lane:
        budget = TeamSettings().get_annual_referral_budget(lane) * years
        assert 0.5 <= referral_count_by_lane[lane] / budget <= 2
