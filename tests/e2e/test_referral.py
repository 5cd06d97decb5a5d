"""Dispatch events raise referrals, in Kafka mode and in embedded mode."""

import json
from datetime import UTC, datetime, timedelta

import httpx
import psutil
from confluent_kafka import Producer
from prometheus_client.parser import text_string_to_metric_families

from tests.support.events import (
    make_call_events,
    make_event,
    make_twelve_recent_calls,
    write_events_csv,
)
from tests.support.polling import wait_until


def scrape_metrics(cli):
    families = text_string_to_metric_families(httpx.get(f"{cli.url}/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_external_producer_raises_one_referral_on_default_topics(cli):
    cli.settings |= {"clock": "wall", "topics": ""}
    cli.topics = {name: f"ems.{name}" for name in cli.topics}
    with cli.start_system("--kafka", "local", "--workers", "2") as supervisor:
        children = psutil.Process(supervisor.pid).children(recursive=True)
        assert len(cli.produce_events(make_twelve_recent_calls() * 2)) > 2
        cli.wait_for_zero_lag()
        keyed_alerts = cli.consume_topic("alerts")
        patient = cli.run_json_command("patient", "PT1")
        assert len({alert["alert_id"] for _, alert in keyed_alerts}) == 1
        key, alert = keyed_alerts[0]
        assert (alert["kind"], key.decode()) == ("referral", patient["patient"])
        assert "lift assists" in alert["reasons"][0]
        assert (patient["calls_total"], patient["lift_assists"]) == (12, 12)
        assert cli.run_json_command("alerts") == [alert]
    assert supervisor.returncode == 0
    assert psutil.wait_procs(children, timeout=5)[1] == []


def test_embedded_mode_raises_one_referral_across_restart(cli, tmp_path):
    cli.settings["clock"] = "wall"
    calls_path = write_events_csv(tmp_path / "calls.csv", make_twelve_recent_calls())
    with cli.start_system():
        cli.run_command("send", calls_path)
    assert cli.run_json_command("status")["ready"] is False
    with cli.start_system():
        cli.run_command("send", calls_path)
        (alert,) = cli.run_json_command("alerts")
        assert alert["kind"] == "referral"
        assert cli.run_json_command("patient", "PT1")["calls_30d"] == 12
        values_by_series = scrape_metrics(cli)
    assert values_by_series["emsrisk_events_total", "visit"] == 12
    assert values_by_series["emsrisk_events_total", "duplicate"] == 12
    assert values_by_series["emsrisk_event_latency_seconds_count",] == 24


def test_poison_messages_do_not_block_or_drop_valid_events(cli, kafka_address):
    future_timestamp = (datetime.now(UTC) + timedelta(2)).isoformat()
    poison_messages = [b"{Zebedee", None, b"null", {"patient_id": "Zebedee"}, b" " * 200_000]
    poison_messages.append(make_event("future", dispatched_at=future_timestamp))
    valid_events = make_call_events("P1", range(6))
    with cli.start_system("--kafka", kafka_address):
        cli.produce_events(
            message for pair in zip(poison_messages, valid_events, strict=True) for message in pair
        )
        status = cli.wait_for_zero_lag()
        notices = [notice for _, notice in cli.consume_topic("rejected")]
        values_by_series = scrape_metrics(cli)
    assert (status["visits"], status["rejected"], len(notices)) == (6, 6, 6)
    assert all(notice["position"].startswith(cli.topics["dispatches"]) for notice in notices)
    assert "Zebedee" not in json.dumps(notices)
    assert values_by_series["emsrisk_rejects_total", "too_large"] == 1
    assert values_by_series["emsrisk_lag_events",] == 0


def test_compressed_and_transactional_messages_are_fully_consumed(cli, kafka_address):
    with cli.start_system("--kafka", kafka_address):
        for codec in ("gzip", "snappy", "lz4", "zstd"):
            cli.produce_events(make_call_events(codec, [1] * 50), **{"compression.type": codec})
        producer = Producer({"bootstrap.servers": kafka_address, "transactional.id": "cad"})
        producer.init_transactions()
        producer.begin_transaction()
        producer.produce(cli.topics["dispatches"], json.dumps(make_event("aborted")))
        producer.flush()
        producer.abort_transaction()
        producer.begin_transaction()
        producer.produce(cli.topics["dispatches"], json.dumps(make_event("committed")))
        producer.commit_transaction()
        assert cli.wait_for_zero_lag()["visits"] == 201


def test_running_worker_loads_nightly_model_and_learns_labels(cli, kafka_address, county_csv):
    with cli.start_system("--kafka", kafka_address):
        cli.run_command("import", county_csv[0])
        assert cli.run_json_command("status")["model"] is None
        version = cli.run_json_command("nightly")["model"]
        initial_label_count = cli.run_json_command("status")["labels_learned"]
        cli.run_command("send", county_csv[1])
        referrals = [
            alert for _, alert in cli.consume_topic("alerts") if alert["kind"] == "referral"
        ]
        wait_until(lambda: cli.run_json_command("status")["labels_learned"] > initial_label_count)
        assert scrape_metrics(cli)["emsrisk_model_age_seconds",] > 0
    assert {alert["model"] for alert in referrals} == {version}
    assert all(alert["score"] >= alert["threshold"] for alert in referrals)
    rising_referrals = [alert for alert in referrals if alert["lane"] == "rising"]
    assert rising_referrals
    assert all(
        0 < alert[field] < 1
        for alert in rising_referrals
        for field in ("risk", "batch_risk", "online_risk")
    )
