"""`emsrisk backtest` on a small simulated county."""

import csv
import json
from datetime import datetime, timedelta

import polars as pl
import pytest

from batch.simulator.county import GUILFORD_TIMEZONE, simulate_county, write_table_file
from tests.support.cli_runner import CliRunner

PERIOD_OPTIONS = ("--from", "2024-09-01", "--until", "2024-11-30", "--places", "30")
CUTOFF_DATETIME = datetime(2024, 10, 12, 13, 30, tzinfo=GUILFORD_TIMEZONE)


def run_backtest_command(directory, calls, *options):
    calls_path = directory / "calls.csv"
    referrals_path = directory / "referrals.csv"
    write_table_file(calls, calls_path)
    process = CliRunner(directory / "home").run_command(
        "backtest", calls_path, "--referrals", referrals_path, *options
    )
    with referrals_path.open() as file:
        return process.stdout, list(csv.DictReader(file))


@pytest.fixture(scope="module")
def county_calls():
    return simulate_county(seed=3, scale=0.12)


@pytest.fixture(scope="module")
def baseline_backtest(county_calls, tmp_path_factory):
    stdout, referrals = run_backtest_command(
        tmp_path_factory.mktemp("baseline"), county_calls, *PERIOD_OPTIONS, "--json"
    )
    return json.loads(stdout), referrals


def test_later_calls_match_referred_patients(county_calls, baseline_backtest):
    result, referrals = baseline_backtest
    assert result["models"] > 1
    assert len({row["patient_id"] for row in referrals}) == 30
    for lane, lane_result in result["lanes"].items():
        later_call_count = 0
        for row in (row for row in referrals if row["lane"] == lane):
            referred_at = datetime.fromisoformat(row["referred_at"])
            call_timestamps = county_calls.filter(patient_id=row["patient_id"])[
                "dispatched_at"
            ].to_list()
            later_call_count += sum(
                timedelta(30) < timestamp - referred_at <= timedelta(395)
                for timestamp in call_timestamps
            )
        reported_mean = lane_result["policies"]["emsrisk"]["later_calls"]["value"]
        assert reported_mean == pytest.approx(later_call_count / 15, abs=1e-4)


def test_truncating_input_preserves_earlier_referrals(county_calls, baseline_backtest, tmp_path):
    stdout, referrals = run_backtest_command(
        tmp_path, county_calls.filter(pl.col("dispatched_at") <= CUTOFF_DATETIME), *PERIOD_OPTIONS
    )
    earlier_referrals = [
        row
        for row in baseline_backtest[1]
        if datetime.fromisoformat(row["referred_at"]) <= CUTOFF_DATETIME
    ]
    assert len(earlier_referrals) == 14
    assert referrals[:14] == earlier_referrals
    assert "Outcomes are not known yet" in stdout


def test_result_is_independent_of_row_order(county_calls, baseline_backtest, tmp_path):
    shuffled_calls = county_calls.sample(fraction=1, shuffle=True, seed=0)
    stdout, referrals = run_backtest_command(tmp_path, shuffled_calls, *PERIOD_OPTIONS, "--json")
    assert (json.loads(stdout), referrals) == baseline_backtest


def test_minimal_columns_suffice_and_formula_ids_are_escaped(county_calls, tmp_path):
    minimal_calls = county_calls.select("dispatched_at", patient_id="=" + pl.col("patient_id"))
    crew_referrals_path = tmp_path / "crews.csv"
    write_table_file(
        minimal_calls.gather_every(50).rename(
            {"dispatched_at": "Referral Date", "patient_id": "who"}
        ),
        crew_referrals_path,
    )
    options = (
        "--crew-referrals",
        crew_referrals_path,
        "--crew-map",
        "patient_id=who",
        "--lane",
        "rising",
    )
    period_options = ("--from", "2025-06-01", "--until", "2025-07-01", "--horizon", "90")
    stdout, referrals = run_backtest_command(tmp_path, minimal_calls, *options, *period_options)
    assert [(row["patient_id"][:2], row["lane"]) for row in referrals] == [("'=", "rising")] * 7
    assert "30 to 120" in " ".join(stdout.split())
    assert "crews' referrals" in stdout
    assert "Guilford yearly list  " in stdout
