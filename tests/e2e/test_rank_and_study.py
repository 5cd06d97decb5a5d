"""`emsrisk rank` and `emsrisk study guilford`."""

from datetime import UTC, datetime

import openpyxl
import pytest

from tests.support.cli_runner import CliRunner
from tests.support.histories import simulate_county_histories
from tests.support.samples import get_sample_path


@pytest.fixture
def minimal_calls_csv(tmp_path):
    histories = simulate_county_histories(1500)
    rows = zip(histories.timestamps, histories.patient_indexes, strict=True)
    path = tmp_path / "<b>calls.csv"
    lines = (
        f"I{index},{datetime.fromtimestamp(timestamp, UTC).isoformat()},P{patient}\n"
        for index, (timestamp, patient) in enumerate(rows)
    )
    path.write_text("incident_id,dispatched_at,patient_id\n" + "".join(lines))
    return path


def test_rank_trains_model_and_flags_stale_dataset(cli, minimal_calls_csv, tmp_path):
    summary = cli.run_json_command("rank", minimal_calls_csv, "--out", tmp_path / "list.xlsx")
    assert summary["listed"] == {"rising": 44, "established": 44}
    workbook = openpyxl.load_workbook(tmp_path / "list.xlsx")
    rising_values_by_column = {
        name: values for name, *values in zip(*workbook["Rising"].values, strict=True)
    }
    assert "name" not in rising_values_by_column
    assert rising_values_by_column["score"] == sorted(
        rising_values_by_column["score"], reverse=True
    )
    assert all(0 < risk <= 1 for risk in rising_values_by_column["risk"])
    assert "as of its last day" in workbook["About"]["A3"].value


def test_rank_falls_back_to_call_counts_and_never_overwrites_input(cli, tmp_path):
    calls_path = tmp_path / "calls.csv"
    text = "incident_id,dispatched_at,patient_id\n1,2025-01-01 10:00,P1\n"
    calls_path.write_text(text)
    stdout = cli.run_command("rank", calls_path, "--out", tmp_path / "list.csv").stdout
    assert "Call counts rank this list" in stdout
    assert "America/New_York" in stdout
    assert "1,rising,P1,2025-01-01,1,1,,1.01," in (tmp_path / "list.csv").read_text()
    assert (
        "is an input file"
        in cli.run_command("rank", calls_path, "--out", calls_path, expect_success=False).stderr
    )
    assert calls_path.read_text() == text


def test_guilford_study_needs_only_ids_and_timestamps(cli, minimal_calls_csv, tmp_path):
    result = cli.run_json_command(
        "study", "guilford", minimal_calls_csv, "--out", tmp_path / "study.html"
    )
    page = (tmp_path / "study.html").read_text()
    for model in result["models"].values():
        assert model["roc_auc"] > 0.75
        assert f"<td>{model['pr_auc']:.3f}</td>" in page
    assert "&lt;b&gt;calls.csv" in page


def test_guilford_study_matches_reference_cohort_counts(tmp_path):
    cli = CliRunner(tmp_path, timezone="Australia/Sydney")
    result = cli.run_json_command("study", "guilford", get_sample_path("county_3y.csv.gz"))
    assert result["cohort"] == {
        "visits": 220_208,
        "patients": 107_921,
        "super_users": 1_164,
        "first_year_patients": 43_474,
        "already_super": 355,
        "became_super": 532,
    }
