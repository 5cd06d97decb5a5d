"""Outputs of the commands that need a running system, starting from an empty home."""

import csv
from collections import Counter

from tests.contract.driver import serve_webhook, wait_until
from tests.contract.snapshots import assert_matches_snapshot, normalize_output

LIVE_START_DATE = "2025-12-15"
# Wall-clock times, and import numbers, which are derived from the wall clock.
VOLATILE_KEYS = {"at", "when", "number", "import_number"}


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def test_live_flow_matches_snapshot(installation, county_directory):
    with (county_directory / "calls.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    history_rows = [row for row in rows if row["dispatched_at"] < LIVE_START_DATE]
    live_rows = [row for row in rows if row["dispatched_at"] >= LIVE_START_DATE]
    first_id, second_id, third_id = (
        patient_id
        for patient_id, _ in Counter(row["patient_id"] for row in live_rows).most_common(3)
    )
    for name, file_rows in {
        "history.csv": history_rows,
        "live.csv": live_rows,
        "roster.csv": [{"patient_id": second_id, "enrolled": "2025-12-01"}],
        "deaths.csv": [{"patient_id": third_id, "date_of_death": "2025-12-31"}],
    }.items():
        write_rows(installation.directory / name, file_rows)
    installation.install_key()

    outputs_by_command = {}
    with installation.start_system():
        for command in ("import history.csv", "nightly", "roster roster.csv"):
            outputs_by_command[command] = installation.run_json(*command.split())
        initial_label_count = installation.run_json("status")["labels_learned"]
        outputs_by_command["send live.csv"] = installation.run_json("send", "live.csv")
        # The online model learns the labels that are now due in one asynchronous update.
        wait_until(lambda: installation.run_json("status")["labels_learned"] > initial_label_count)
        outputs_by_command["deaths deaths.csv"] = installation.run_json("deaths", "deaths.csv")
        ingest_response = installation.post_events([live_rows[0], {"incident_id": "X1"}])
        outputs_by_command["POST /v1/events"] = {
            "status": ingest_response.status_code,
            "body": ingest_response.json(),
        }
        outputs_by_command |= installation.run_json_concurrently(
            "status", "alerts", "models", "imports", "rejected", f"patient {first_id}"
        )
        outputs_by_command |= installation.run_json_concurrently(
            "rejected resubmit", f"audit {first_id}"
        )
        doctor_report = installation.run_json("doctor", expected_status=None)
    outputs_by_command["rejected resubmit"] = normalize_output(
        outputs_by_command["rejected resubmit"], {"reasons"}
    )
    # Results such as free disk space depend on the host, and check names are operator messages.
    outputs_by_command["doctor"] = {
        "keys": sorted(doctor_report),
        "check_keys": [sorted(check) for check in doctor_report["checks"]],
    }
    assert_matches_snapshot("live_flow", normalize_output(outputs_by_command, VOLATILE_KEYS))


def test_notify_test_posts_to_webhook(installation):
    with serve_webhook() as (url, request_bodies):
        installation.configure_webhook(url)
        output = installation.run_json("notify", "test")
    assert [body["kind"] for body in request_bodies] == ["test"]
    assert_matches_snapshot("notify_test", normalize_output(output))
