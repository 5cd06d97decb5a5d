"""Backlog throughput of one worker and of its peers, on the same broker and synthetic events.

Run with `python -m benchmarks.drain`.
"""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import batched
from statistics import median

import numpy as np
import polars as pl
import redis
from confluent_kafka import Producer

from batch.simulator.county import simulate_county, write_table_file
from benchmarks.command_timing import create_temporary_runner, wait_for_idle_cpu
from benchmarks.peers.job import PeerJob
from benchmarks.peers.runner import ARGUMENTS_BY_PEER, start_peer
from emsrisk.runtime.discovery import connect_database
from emsrisk.runtime.servers.redis_server import run_local_redis
from emsrisk_core.domain.records.identity import build_id_key
from emsrisk_core.domain.records.visit import VISIT_DTYPE
from emsrisk_core.storage.database import Database
from schemas.settings.root import Settings

ROUND_COUNT = 3
EVENTS_PER_ROUND = 25_000
PRODUCT_NAME = "emsrisk"
MIN_SPEEDUP_OVER_FAUST = 10

KeyedEvents = Sequence[tuple[str, str]]  # (patient ID, event JSON)


def produce_events(producer: Producer, topic: str, events: KeyedEvents) -> None:
    for patient, event in events:
        producer.produce(topic, event, patient)
    producer.flush()


def measure_product_round_seconds(db: Database, producer: Producer, events: KeyedEvents) -> float:
    """Time one round, including the first event's production, which peer timings exclude."""

    def count_applied_events() -> float:
        totals = db.counters.get_totals()
        return sum(count for name, count in totals.items() if name.startswith("emsrisk_events"))

    expected_count = count_applied_events() + len(events)
    started_at = time.monotonic()
    produce_events(producer, db.settings.topics.dispatches, events)
    while count_applied_events() < expected_count:
        time.sleep(0.01)
    return time.monotonic() - started_at


def load_product_histories(db: Database, calls: pl.DataFrame) -> dict[bytes, bytes]:
    """Return the packed histories keyed by source patient ID, as the peers store them."""
    id_by_pseudonym = {
        db.keyring.derive_pseudonym(build_id_key(patient_id) or ""): patient_id.encode()
        for patient_id in calls["patient_id"].unique()
    }
    pseudonyms, histories = db.histories.load_all()
    return {
        id_by_pseudonym[pseudonym]: packed_visits
        for pseudonym, packed_visits in zip(pseudonyms, histories.to_packed(), strict=True)
    }


def normalize_histories(
    histories_by_patient_id: dict[bytes, bytes],
) -> dict[bytes, Sequence[object]]:
    """Drop the `incident` field, which emsrisk derives from its secret key."""
    field_names = [name for name in VISIT_DTYPE.names or () if name != "incident"]
    return {
        patient: sorted(np.frombuffer(packed_visits, VISIT_DTYPE)[field_names].tolist())
        for patient, packed_visits in histories_by_patient_id.items()
    }


def measure_throughput() -> tuple[dict[str, list[float]], list[str]]:
    """Return each system's events/s per round, and the peers whose histories differ."""
    calls = simulate_county(seed=23)
    live_call_count = ROUND_COUNT * EVENTS_PER_ROUND
    history_calls, live_calls = calls[:-live_call_count], calls[-live_call_count:]
    payloads = live_calls.write_ndjson().splitlines()
    events = zip(live_calls["patient_id"], payloads, strict=True)
    event_batches = list(batched(events, EVENTS_PER_ROUND, strict=True))
    with (
        create_temporary_runner() as runner,
        runner.start_system("--kafka", "local"),
        ExitStack() as stack,
    ):
        home = runner.home_directory
        write_table_file(history_calls, home / "history.csv")
        runner.measure_command("import", home / "history.csv")
        runner.measure_command("nightly")
        db = connect_database(Settings(home=home))
        peer_redis_url = stack.enter_context(run_local_redis(home / "peers")).address
        with redis.Redis.from_url(peer_redis_url) as client:
            client.config_set("appendfsync", "everysec")
        state = db.metadata.load_state()
        kafka_address = db.settings.kafka or ""
        scorer = state.build_scorer(
            {int(timestamp.timestamp()) // 86_400: 1 for timestamp in live_calls["dispatched_at"]}
        )
        thresholds = state.get_thresholds(scorer.context)
        imported_histories_by_id = load_product_histories(db, calls)
        job = PeerJob(
            kafka_address,
            peer_redis_url,
            "",
            EVENTS_PER_ROUND,
            scorer,
            thresholds,
            imported_histories_by_id,
        )
        producer = Producer({"bootstrap.servers": kafka_address, "batch.size": 131_072})

        durations_by_name: dict[str, list[float]] = {
            name: [] for name in (PRODUCT_NAME, *ARGUMENTS_BY_PEER)
        }
        for round_events in event_batches:
            wait_for_idle_cpu()
            durations_by_name[PRODUCT_NAME].append(
                measure_product_round_seconds(db, producer, round_events)
            )
        expected_histories_by_id = normalize_histories(load_product_histories(db, calls))
        mismatched_peers = []
        for name in ARGUMENTS_BY_PEER:
            wait_for_idle_cpu()
            with start_peer(name, job, home, db.settings.topics.partitions) as peer:
                for round_events in event_batches:
                    produce_events(producer, peer.job.topic, round_events)
                    durations_by_name[name].append(peer.read_round_seconds())
                if normalize_histories(peer.read_histories()) != expected_histories_by_id:
                    mismatched_peers.append(name)
    rates_by_name = {
        name: [EVENTS_PER_ROUND / duration for duration in durations]
        for name, durations in durations_by_name.items()
    }
    return rates_by_name, mismatched_peers


def main() -> None:
    rates_by_name, mismatched_peers = measure_throughput()
    speedup_by_name = {
        name: median(rates_by_name[PRODUCT_NAME]) / median(round_rates)
        for name, round_rates in rates_by_name.items()
    }
    print("| | events/s: median (range) | emsrisk speedup | histories match |")
    for name, round_rates in rates_by_name.items():
        rate_summary = (
            f"{median(round_rates):,.0f} ({min(round_rates):,.0f} to {max(round_rates):,.0f})"
        )
        print(
            f"| {name} | {rate_summary} | {speedup_by_name[name]:.1f}x "
            f"| {name not in mismatched_peers} |"
        )
    sys.exit(bool(mismatched_peers) or speedup_by_name["textbook Faust"] < MIN_SPEEDUP_OVER_FAUST)


if __name__ == "__main__":
    main()
