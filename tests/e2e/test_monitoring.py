"""Dashboards, alert rules and `emsrisk doctor`, against a real Prometheus."""

import json
import math
import socket

import httpx
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from emsrisk.runtime.servers.kafka_server import run_local_kafka
from tests.support.events import make_call_events, write_events_csv
from tests.support.monitoring import load_alert_rules, load_dashboard_panels
from tests.support.polling import wait_until


def query_prometheus(prometheus_url, expression):
    """Return the labels of each series of `expression` whose value is not NaN."""
    params = {"query": expression.replace("$__rate_interval", "5m")}
    results = httpx.get(f"{prometheus_url}/api/v1/query", params=params).json()["data"]["result"]
    return [series["metric"] for series in results if not math.isnan(float(series["value"][1]))]


def get_failed_doctor_checks(cli, expect_success):
    process = cli.run_command("doctor", "--json", expect_success=expect_success)
    checks = json.loads(process.stdout)["checks"]
    return {check["check"] for check in checks if check["result"] == "failed"}


def test_every_panel_has_data_and_broker_outage_raises_alert(cli, county_csv, tmp_path):
    with (
        run_local_kafka(tmp_path / "kafka") as kafka,
        (tmp_path / "log").open("w") as log,
        cli.start_command(
            "up", "--kafka", kafka.address, "--workers", 2, "--prometheus", stderr=log
        ),
    ):
        status = wait_until(lambda: (status := cli.run_json_command("status"))["ready"] and status)
        prometheus_url = status["prometheus"]
        wait_until(lambda: query_prometheus(prometheus_url, "emsrisk_events_total"))
        cli.run_command("import", county_csv[0])
        cli.run_command("nightly")
        cli.run_command("send", county_csv[1])
        wait_until(lambda: len(query_prometheus(prometheus_url, 'up{job="worker"} == 1')) == 2)
        wait_until(
            lambda: query_prometheus(
                prometheus_url, "emsrisk_lag_events == 0 and emsrisk_feed_silence_seconds < 600"
            )
        )
        wait_until(
            lambda: query_prometheus(prometheus_url, "emsrisk_event_latency_seconds_count > 0")
        )
        queries = [
            target["expr"] for panel in load_dashboard_panels() for target in panel["targets"]
        ]
        assert [
            expression for expression in queries if not query_prometheus(prometheus_url, expression)
        ] == []
        for worker in query_prometheus(prometheus_url, 'up{job="worker"}'):
            assert httpx.get(f"http://{worker['instance']}/healthz").text == "ok"

        assert get_failed_doctor_checks(cli, expect_success=True) == set()
        admin_client = AdminClient({"bootstrap.servers": kafka.address})
        short_retention = ConfigEntry(
            "retention.ms", "1", incremental_operation=AlterConfigOpType.SET
        )
        topic = ConfigResource("topic", cli.topics["alerts"], incremental_configs=[short_retention])
        admin_client.incremental_alter_configs([topic])[topic].result()
        del admin_client
        assert get_failed_doctor_checks(cli, expect_success=False) == {"Kafka retention"}

        with socket.create_connection(("127.0.0.1", httpx.URL(status["url"]).port)) as connection:
            connection.sendall(b"not HTTP\r\n\r\n")  # makes uvicorn log a warning
        kafka.process.stop(grace_seconds=0)
        wait_until(lambda: query_prometheus(prometheus_url, 'ALERTS{alertname="BrokerDown"}'))
        assert query_prometheus(prometheus_url, 'up{job="web"} == 1')
        assert httpx.get(f"{status['url']}/readyz").status_code == 503
    log_entries = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    logger_names = {entry.get("logger", "").split(".")[0] for entry in log_entries}
    assert logger_names >= {"uvicorn", "kafka", "aiokafka"}
    assert len(log_entries) < 100


def test_healthy_embedded_system_triggers_no_alert_rule(cli, tmp_path):
    with cli.start_system("--prometheus"):
        prometheus_url = cli.run_json_command("status")["prometheus"]
        cli.run_command(
            "send", write_events_csv(tmp_path / "calls.csv", make_call_events("P1", range(3)))
        )
        cli.run_command("nightly")
        wait_until(
            lambda: query_prometheus(
                prometheus_url, 'emsrisk_nightly_timestamp_seconds{moment="success"} > 0'
            )
        )
        assert [
            rule["alert"]
            for rule in load_alert_rules()
            if query_prometheus(prometheus_url, rule["expr"])
        ] == []
        (rule_group, *_) = httpx.get(f"{prometheus_url}/api/v1/rules").json()["data"]["groups"]
        assert rule_group["rules"]


def test_doctor_runs_offline_without_creating_home(cli):
    assert get_failed_doctor_checks(cli, expect_success=True) == set()
    assert not cli.home.exists()
    cli.settings["nightly_hour"] = 25
    assert "nightly_hour" in cli.run_command("doctor", expect_success=False).stdout
