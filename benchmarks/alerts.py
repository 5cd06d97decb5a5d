"""Alert latency of one worker on a real broker, under steady synthetic traffic.

Run with `python -m benchmarks.alerts`.
"""

import json
import sys
import time
from datetime import datetime, timedelta
from statistics import median
from threading import Thread
from timeit import repeat

import numpy as np
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from batch.simulator.county import simulate_county, write_table_file
from benchmarks.command_timing import create_temporary_runner, wait_for_idle_cpu
from emsrisk.runtime.discovery import connect_database
from emsrisk_core.services.decisions import record_decisions
from emsrisk_core.storage.database import Database, Transaction
from schemas.decisions import TeamSettingsChange
from schemas.settings.root import Settings

ROUND_COUNT = 2
EVENTS_PER_ROUND = 15_000
EVENTS_PER_SECOND = 500
PROBE_COUNT = 600  # total over all rounds
HEAVY_CALLER_VISIT_COUNT = 2_000
MAX_P50_LATENCY_MS = 15
MAX_P99_LATENCY_MS = 50
MAX_SCORING_LATENCY_MS = 5


def measure_alert_latencies(
    db: Database, producer: Producer, events: list[str], probe_ids: list[str], dispatched_at: str
) -> list[float]:
    """Interleave one call per probe with `events`. Return each referral's latency in seconds."""
    topics = db.settings.topics
    latencies_seconds: list[float] = []
    consumer = Consumer(
        {"bootstrap.servers": db.settings.kafka, "fetch.wait.max.ms": 10, "group.id": "benchmark"}
    )
    consumer.assign([TopicPartition(topics.alerts, 0, OFFSET_END)])
    produced_at_by_pseudonym: dict[str, float] = {}

    def consume_alerts() -> None:
        while len(latencies_seconds) < len(probe_ids) and (message := consumer.poll(10)):
            if produced_at := produced_at_by_pseudonym.pop((message.key() or b"").decode(), None):
                latencies_seconds.append(time.monotonic() - produced_at)

    consumer_thread = Thread(target=consume_alerts)
    consumer_thread.start()
    start_time = time.monotonic() + 2
    events_per_probe = len(events) // len(probe_ids)
    for index, event in enumerate(events):
        time.sleep(max(start_time + index / EVENTS_PER_SECOND - time.monotonic(), 0))
        producer.produce(topics.dispatches, event)
        if index % events_per_probe == 0:
            probe_id = probe_ids[index // events_per_probe]
            produced_at_by_pseudonym[db.keyring.derive_pseudonym(f"id:{probe_id}")] = (
                time.monotonic()
            )
            call = {"incident_id": probe_id, "patient_id": probe_id, "dispatched_at": dispatched_at}
            producer.produce(topics.dispatches, json.dumps(call))
    producer.flush()
    consumer_thread.join()
    consumer.close()
    return latencies_seconds


def build_probe_histories(end_datetime: datetime) -> list[dict[str, str]]:
    """Return imported calls that make each probe patient's next live call raise a referral."""
    return [
        {
            "incident_id": f"{index}-{week}",
            "patient_id": f"probe{index}",
            "dispatched_at": timestamp.isoformat(),
        }
        for index in range(PROBE_COUNT)
        for week in range(1, 30)
        for timestamp in [end_datetime - timedelta(weeks=week)]
    ]


def build_heavy_caller_history(end_datetime: datetime) -> list[dict[str, str]]:
    timestamps = (
        end_datetime - timedelta(hours=13 * index)
        for index in range(1, HEAVY_CALLER_VISIT_COUNT + 1)
    )
    return [
        {
            "incident_id": f"heavy-{index}",
            "patient_id": "heavy",
            "dispatched_at": timestamp.isoformat(),
        }
        for index, timestamp in enumerate(timestamps)
    ]


def measure_scoring_latency_ms(db: Database, now: int) -> float:
    """Return the median time to read the heavy caller's history and score it with both models."""
    scorer = db.metadata.load_state().build_scorer()
    patients = [db.keyring.derive_pseudonym("id:heavy")]

    def score_patient(transaction: Transaction) -> None:
        histories = transaction.histories.read_histories(patients)
        scorer.assess_patients(histories, np.array([0]), np.array([now]))

    return median(repeat(lambda: db.run_transaction(score_patient), number=1, repeat=200)) * 1e3


def main() -> None:
    calls = simulate_county(seed=11)
    end_datetime = calls["dispatched_at"][-1]
    live_events = calls[-ROUND_COUNT * EVENTS_PER_ROUND :].write_ndjson().splitlines()
    with create_temporary_runner() as runner, runner.start_system("--kafka", "local"):
        history_path = runner.home_directory / "history.csv"
        probes_path = runner.home_directory / "probes.jsonl"
        write_table_file(calls[: -len(live_events)], history_path)
        probe_calls = build_probe_histories(end_datetime) + build_heavy_caller_history(end_datetime)
        probes_path.write_text("\n".join(map(json.dumps, probe_calls)))
        runner.measure_command("import", history_path, probes_path)
        db = connect_database(Settings(home=runner.home_directory))
        # Enough programme slots to refer every probe patient.
        record_decisions(db, "benchmark", TeamSettingsChange(settings={"workers": 1_000}))
        runner.measure_command("nightly")
        producer = Producer({"bootstrap.servers": db.settings.kafka, "linger.ms": 0})
        print(f"| call-to-alert latency at {EVENTS_PER_SECOND} events/s | p50 | p99 |")
        check_results = []
        for round_index, round_name in enumerate(
            ("county calls", "county calls with a heavy caller")
        ):
            wait_for_idle_cpu()
            events = live_events[round_index * EVENTS_PER_ROUND :][:EVENTS_PER_ROUND]
            if round_index:
                for index in range(0, EVENTS_PER_ROUND, 25):
                    events[index] = json.dumps(json.loads(events[index]) | {"patient_id": "heavy"})
            probe_ids = [f"probe{index}" for index in range(round_index, PROBE_COUNT, ROUND_COUNT)]
            latencies_seconds = measure_alert_latencies(
                db, producer, events, probe_ids, end_datetime.isoformat()
            )
            p50, p99 = np.percentile(latencies_seconds, [50, 99]) * 1e3
            print(
                f"| {round_name}, {len(latencies_seconds)} alerts | {p50:.1f} ms | {p99:.1f} ms |"
            )
            check_results += [
                p50 < MAX_P50_LATENCY_MS,
                p99 < MAX_P99_LATENCY_MS,
                len(latencies_seconds) == len(probe_ids),
            ]
        scoring_ms = measure_scoring_latency_ms(db, int(end_datetime.timestamp()))
        print(f"| scoring {HEAVY_CALLER_VISIT_COUNT:,}+ visits | {scoring_ms:.1f} ms | |")
    sys.exit(not all(check_results) or scoring_ms >= MAX_SCORING_LATENCY_MS)


if __name__ == "__main__":
    main()
