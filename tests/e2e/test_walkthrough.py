"""The first-time workflow, from a spreadsheet-style CP1252 CSV file to the worklist."""

import csv
import re
from datetime import timedelta

import httpx
import polars as pl

from batch.simulator.county import simulate_county
from tests.support.polling import wait_until
from tests.support.web_client import USER_PASSWORD

CSV_HEADER = ["Incident #", "Call Date", "Call Time", "Chart Ref", "Patient Name", "Age", "Nature"]
FREQUENT_CALLER_CELLS = ["R1", "Peña, José", 81, "Lift assist"]


def write_cp1252_csv(path, rows):
    with path.open("w", encoding="cp1252", newline="") as file:
        csv.writer(file).writerows(rows)


def make_csv_row(incident, timestamp, *cells):
    return [
        incident,
        f"{timestamp.month}/{timestamp.day}/{timestamp.year}",
        f"{timestamp:%I:%M %p}",
        *cells,
    ]


def write_dispatch_csv(path):
    """Return the call count and the timestamp of the last call."""
    calls = simulate_county(seed=1, scale=0.1, years=2)
    name = pl.concat_str("last_name", "first_name", separator=", ")
    columns = ["incident_id", "dispatched_at", "patient_id", name, "age", "dispatch_reason"]
    rows = [make_csv_row(*call) for call in calls.select(columns).rows()]
    last_timestamp = calls["dispatched_at"].max()
    rows += [
        make_csv_row(f"R-{day}", last_timestamp - timedelta(day), *FREQUENT_CALLER_CELLS)
        for day in range(5, 700, 10)
    ]
    write_cp1252_csv(path, [["Calls by date"], [], CSV_HEADER, *rows, ["Total", len(rows)]])
    return len(rows), last_timestamp


def run_rank_command(cli, directory, *options):
    summary = cli.run_json_command("rank", "calls.csv", "--out", "list.csv", *options)
    with (directory / "list.csv").open(encoding="utf-8-sig") as file:
        return summary, [patient["patient_id"] for patient in csv.DictReader(file)]


def test_csv_dataset_leads_to_referral_on_worklist(cli, tmp_path):
    call_count, last_timestamp = write_dispatch_csv(tmp_path / "calls.csv")
    report = cli.run_json_command("check", "calls.csv", "--map", "patient_id=Chart Ref")
    assert (report["visits"], report["rejected"]) == (call_count, 1)
    cli.home.mkdir(exist_ok=True)
    (cli.home / "emsrisk.toml").write_text('[files.map]\npatient_id = "Chart Ref"\n')

    baseline_summary, ranked_ids = run_rank_command(cli, tmp_path)
    client_ids = ranked_ids[-8:]
    roster_rows = [[client_id, "1/5/2020"] for client_id in [*client_ids, "UNMATCHED1"]]
    write_cp1252_csv(tmp_path / "clients.csv", [["Who", "Enrolled"], *roster_rows])
    options = ["--roster", "clients.csv", "--roster-map", "patient_id=Who"]
    summary, ranked_ids = run_rank_command(cli, tmp_path, *options)
    assert "R1" in ranked_ids
    assert set(client_ids).isdisjoint(ranked_ids)
    assert summary["roster_unmatched"] == ["clients.csv:10"]
    # The version is a model digest, so a new version shows that the training examples changed.
    assert summary["model"] not in (baseline_summary["model"], "call counts")

    (watch_directory := tmp_path / "watched").mkdir()
    cli.settings["watch_settle_seconds"] = 0.2
    with (
        cli.start_system("--watch", watch_directory) as supervisor,
        httpx.Client(follow_redirects=True) as http_client,
    ):
        assert cli.run_json_command("import", "calls.csv")["visits"] == call_count
        cli.run_command("roster", "clients.csv", "--map", "patient_id=Who")
        cli.run_command("nightly")

        link = next(
            match for line in supervisor.stdout if (match := re.search(r"\S+/welcome/\S+", line))
        )
        worklist_response = http_client.post(
            link[0], data={"name": "Dana", "password": USER_PASSWORD}
        )
        assert "Rising" in worklist_response.text
        assert "Call counts rank" not in worklist_response.text

        timestamp = last_timestamp + timedelta(hours=5)
        new_rows = [
            make_csv_row("T-1", timestamp, client_ids[0], "", "", "Falls"),
            make_csv_row("T-2", timestamp, *FREQUENT_CALLER_CELLS),
        ]
        write_cp1252_csv(watch_directory / "today.csv", [CSV_HEADER, *new_rows])
        wait_until(lambda: cli.run_json_command("status")["visits"] == call_count + 2)
        client_alert, referral = sorted(
            cli.run_json_command("alerts"), key=lambda alert: alert["kind"]
        )
        assert (client_alert["kind"], referral["kind"]) == ("client_called", "referral")
        assert referral["model"] != "call counts"
        assert "José Peña" in http_client.get(f"{cli.url}/patients/{referral['patient']}").text
        assert "José Peña" in http_client.get(cli.url).text
