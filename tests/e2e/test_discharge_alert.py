"""Outcome alerts for hospital discharges that arrive through Kafka."""

import json
from datetime import datetime, timedelta

from tests.support.hospital_simulation import write_simulated_hospital_files
from tests.support.polling import wait_until

HIGH_RISK_FINDINGS = {
    "acuity": 2,
    "orders": ["blood culture"],
    "labs": [{"code": "lactate", "value": 4.5}],
    "vitals": [{"code": "8867-4", "value": 128}],
}
LOW_RISK_FINDINGS = {
    "acuity": 4,
    "labs": [{"code": "lactate", "value": 1}],
    "vitals": [{"code": "hr", "value": 70}],
}


def test_high_risk_discharge_raises_one_72_hour_alert(cli, kafka_address, tmp_path):
    (calls_path, hospital_path), _ = write_simulated_hospital_files(
        tmp_path, seed=2, scale=0.08, years=1.5
    )
    cli.settings["outcomes"] = json.dumps({"return_72h": {"threshold": 0.05}})
    with cli.start_system("--kafka", kafka_address):
        import_report = cli.run_json_command("import", calls_path, hospital_path)
        assert 0 < import_report["hospital"]["also_callers"] < import_report["hospital"]["patients"]
        assert cli.run_json_command("nightly")["outcomes"]["return_72h"].startswith("Trained")
        assert cli.run_json_command("status")["visits"] == import_report["visits"]

        discharged_at = datetime.fromisoformat(import_report["last"]) + timedelta(hours=5)
        high_risk_encounter = make_discharge_encounter(
            "HIGH-RISK", discharged_at, HIGH_RISK_FINDINGS
        )
        low_risk_encounter = make_discharge_encounter("LOW-RISK", discharged_at, LOW_RISK_FINDINGS)
        cli.produce_events(
            [
                low_risk_encounter,
                high_risk_encounter,
                high_risk_encounter,
                high_risk_encounter | {"diagnoses": ["R50.9"]},
            ]
        )
        wait_until(lambda: cli.run_json_command("alerts"))
        cli.wait_for_zero_lag()
        [alert] = {alert["alert_id"]: alert for _, alert in cli.consume_topic("alerts")}.values()
        assert len(cli.run_json_command("alerts")) == 1
        patient = cli.run_json_command("patient", "HIGH-RISK")

    assert (alert["kind"], alert["outcome"]) == ("outcome", "return_72h")
    assert (alert["patient"], patient["calls_total"]) == (patient["patient"], 0)
    assert datetime.fromisoformat(alert["raised_at"]) == discharged_at
    assert alert["risk"] >= alert["threshold"] == 0.05
    assert alert["reasons"][0].endswith("admission within 72 hours of discharge")
    assert "the order blood culture" in patient["outcomes"][0]["drivers"]


def make_discharge_encounter(patient, discharged_at, findings):
    timestamps = {
        "arrived_at": (discharged_at - timedelta(hours=4)).isoformat(),
        "discharged_at": discharged_at.isoformat(),
    }
    identifiers = {"encounter_id": patient, "patient_id": patient, "kind": "emergency"}
    return identifiers | timestamps | {"disposition": "Home"} | findings
