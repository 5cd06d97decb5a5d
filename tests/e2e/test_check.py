"""`emsrisk check` on real files from other agencies."""

import pytest

from tests.support.samples import get_sample_path

ROW_RESULT_KEYS = ("visits", "duplicates", "unidentified", "skipped", "rejected")


@pytest.mark.parametrize(
    ("name", "id_column", "expected_counts", "lift_assist_count"),
    [
        ("nyc_ems_bronx.tsv", "ZIPCODE", (192, 0, 6, 2, 0), 0),
        ("seattle_opendata.csv", "Address", (170, 0, 0, 30, 0), 0),
        ("south_metro_co_nfirs.csv", "Address", (163, 0, 0, 37, 0), 14),
        ("virginia_beach_ems.csv", "BlockAddress", (200, 0, 0, 0, 0), 0),
    ],
)
def test_row_counts_reconcile_for_real_datasets(
    cli, name, id_column, expected_counts, lift_assist_count
):
    report = cli.run_json_command(
        "check", get_sample_path("exports") / name, "--map", f"patient_id={id_column}"
    )
    assert tuple(report[result] for result in ROW_RESULT_KEYS) == expected_counts
    assert (report["rows"], report["lift_assists"]) == (sum(expected_counts), lift_assist_count)


def test_nemsis_samples_yield_three_visits_and_one_death(cli):
    report = cli.run_json_command("check", *sorted(get_sample_path("nemsis").glob("*.xml")))
    # Skipped: no patient found, a community paramedic's visit, and a standby.
    assert [report[result] for result in ROW_RESULT_KEYS] == [3, 0, 0, 3, 0]
    assert (report["rows"], report["patients"], report["deaths"]) == (6, 3, 1)
    assert report["first"] == "2019-10-13T15:56:29-04:00"
    assert not any(file["blanked"] for file in report["files"])


@pytest.mark.parametrize(
    "name",
    [
        "exports/dispatch_reasons.csv",
        "nemsis/3.4.0_EMSDataSet_ElementEnumerations.txt",
        "nemsis/3.5.1_EMSDataSet_ElementEnumerations.txt",
    ],
)
def test_missing_dispatch_time_column_error_suggests_map_option(cli, name):
    message = " ".join(
        cli.run_command("check", get_sample_path(name), expect_success=False).stderr.split()
    )
    assert "no column is mapped to dispatched_at" in message
    assert "--map dispatched_at=COLUMN" in message
