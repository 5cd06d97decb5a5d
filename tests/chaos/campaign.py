"""Rounds of concurrent faults under load, and a fault-free baseline run of the same events."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

from emsrisk_core.storage.redis.monitoring import format_series_name
from schemas import metrics
from stream.kafka.broker_client import BrokerClient
from tests.chaos.faults import (
    FAULT_TYPES,
    FAULT_TYPES_BY_GROUP,
    ISOLATED_FAULT_TYPE,
    REPLAYED_EVENT_COUNT_KEY,
    FaultInjector,
)
from tests.chaos.invariants import CampaignResult
from tests.chaos.simulated_user import SimulatedUser
from tests.chaos.target import ChaosTarget
from tests.chaos.workload import ChaosWorkload, WorkloadProducer

WORKER_COUNT = 3
_ESTIMATED_SECONDS_PER_FAULT = 4  # used only to pace the workload
_SEND_INTERVAL_SECONDS = 0.1
_EXTRA_FAULT_TYPES = [
    *["kill_worker", "kill_web_server"] * 2,
    "kill_nightly_job",
    "send_poison_messages",
    "kill_embedded_system",
]
# Only these rounds reset the offsets in Redis, because each reset replays the whole topic.
_OFFSET_RESET_ROUNDS = (0, 2)


def plan_fault_rounds(fault_count):
    """Return the fault types of each round. The first round starts with all of FAULT_TYPES."""
    rounds = []
    while remaining_count := fault_count - sum(map(len, rounds)):
        fault_types = [
            fault_type
            for fault_type in FAULT_TYPES
            if fault_type != "reset_redis_offsets" or len(rounds) in _OFFSET_RESET_ROUNDS
        ]
        rounds.append((fault_types + _EXTRA_FAULT_TYPES)[:remaining_count])
    return rounds


class ChaosCampaign:
    """`seed` determines the events, fault order and delays, but not the process scheduling."""

    def __init__(self, directory, seed, fault_count, event_count):
        self._directory = directory
        self._seed = seed
        self._fault_count = fault_count
        self._workload = ChaosWorkload(seed, event_count, directory)
        self._started_at = time.monotonic()
        self.target = ChaosTarget(directory, "faulted")
        self.injected_fault_counts = Counter()

    def run_campaign(self):
        embedded_target = ChaosTarget(self._directory, "embedded")
        with (
            ThreadPoolExecutor() as pool,
            embedded_target.start_supervised_system(worker_count=0),
            self.target.start_supervised_system(WORKER_COUNT) as target,
        ):
            target.run_command("import", self._workload.history_path)
            started_at = time.monotonic()
            assert target.run_json_command("nightly")["promoted"]
            self._producer = WorkloadProducer(target)
            self.simulated_user = SimulatedUser(target, self._create_rng("staff"))
            self.fault_injector = FaultInjector(
                target, embedded_target, self._producer, time.monotonic() - started_at
            )
            baseline_future = pool.submit(self._run_baseline)
            with closing(self.simulated_user):
                self._run_fault_rounds()
            self._print_progress("draining the backlog")
            self._producer.flush_messages()
            target.drain_backlog()
            target.run_command("nightly")
            target.wait_for_zero_lag()
            return self._collect_result(baseline_future.result())

    def _run_baseline(self):
        target = ChaosTarget(self._directory, "baseline")
        with target.start_supervised_system(worker_count=1):
            target.run_command("import", self._workload.history_path)
            producer = WorkloadProducer(target)
            producer.send_events(self._workload.events)
            producer.flush_messages()
            target.drain_backlog()
            return _load_packed_histories(target.db)

    def _run_fault_rounds(self):
        self._unsent_events = self._workload.events
        self._last_sent_at = time.monotonic()
        with (
            _run_periodically(self._send_next_batch, _SEND_INTERVAL_SECONDS),
            _run_periodically(self.simulated_user.submit_random_decision, 0.5),
        ):
            for round_index, fault_types in enumerate(plan_fault_rounds(self._fault_count)):
                with ThreadPoolExecutor(len(FAULT_TYPES_BY_GROUP)) as pool:
                    futures = [
                        pool.submit(self._inject_faults, fault_types, round_index, group)
                        for group in FAULT_TYPES_BY_GROUP
                    ]
                for future in futures:
                    future.result()
                self._inject_faults([ISOLATED_FAULT_TYPE], round_index, ISOLATED_FAULT_TYPE)
        self._producer.send_events(self._unsent_events)

    def _send_next_batch(self):
        """Send a batch, sized so that the unsent events are spread over the remaining faults."""
        remaining_fault_count = self._fault_count - self.injected_fault_counts.total()
        remaining_seconds = (remaining_fault_count + 2) * _ESTIMATED_SECONDS_PER_FAULT
        now = time.monotonic()
        elapsed_seconds = now - self._last_sent_at
        batch_size = max(round(len(self._unsent_events) * elapsed_seconds / remaining_seconds), 1)
        self._producer.send_events(self._unsent_events[:batch_size])
        self._unsent_events = self._unsent_events[batch_size:]
        self._last_sent_at = now

    def _inject_faults(self, fault_types, round_index, group):
        """Inject, in random order, those of `fault_types` that belong to `group`."""
        group_types = FAULT_TYPES_BY_GROUP.get(group, [ISOLATED_FAULT_TYPE])
        fault_types = [fault_type for fault_type in fault_types if fault_type in group_types]
        max_delay_seconds = 2 if group in ("workers", "redis", ISOLATED_FAULT_TYPE) else 15
        rng = self._create_rng(round_index, group)
        rng.shuffle(fault_types)
        for index, fault_type in enumerate(fault_types):
            time.sleep(rng.uniform(0, max_delay_seconds))
            getattr(self.fault_injector, fault_type)(self._create_rng(round_index, group, index))
            self.injected_fault_counts[fault_type] += 1
            injected_count = self.injected_fault_counts.total()
            self._print_progress(f"{injected_count:3} {fault_type.replace('_', ' ')}")

    def _collect_result(self, baseline_histories):
        target = self.target
        db = target.db
        injector = self.fault_injector
        series_prefix = format_series_name(metrics.EVENTS_TOTAL, "")
        with BrokerClient(db.settings) as broker:
            topic_message_count = sum(broker.get_end_offsets().values())
        totals_by_series = db.counters.get_totals()
        applied_count = sum(
            count for name, count in totals_by_series.items() if name.startswith(series_prefix)
        )
        rejected_positions = {notice["position"] for _, notice in target.consume_topic("rejected")}
        replayed_count = int(db.redis.get(REPLAYED_EVENT_COUNT_KEY) or 0)
        return CampaignResult(
            histories=_load_packed_histories(db),
            baseline_histories=baseline_histories,
            sent_visit_count=self._workload.expected_visit_count,
            applied_event_count=int(applied_count),
            expected_event_count=topic_message_count + replayed_count,
            stored_alert_ids={alert.alert_id for alert in db.alerts.create_reader().read_alerts()},
            published_alerts=[alert for _, alert in target.consume_topic("alerts")],
            acknowledged_decisions=self.simulated_user.acknowledged_decisions,
            journal=[entry.decision for entry in db.journal.list_entries_after(0)],
            cases=db.cases.load_all(),
            poison_message_count=injector.poison_message_count,
            dead_letter_count=db.dead_letters.count_dead_letters(),
            published_rejection_count=len(rejected_positions),
            embedded_acknowledged_count=injector.embedded_acknowledged_count,
            embedded_visit_count=injector.count_embedded_visits(),
            recovery_seconds=[seconds for seconds, _ in injector.recovery_samples],
        )

    def _create_rng(self, *seed_parts):
        return random.Random(repr((self._seed, *seed_parts)))

    def _print_progress(self, message):
        print(f"{time.monotonic() - self._started_at:5.0f} s  {message}", flush=True)


def _load_packed_histories(db):
    pseudonyms, histories = db.histories.load_all()
    return dict(zip(pseudonyms, histories.to_packed(), strict=True))


@contextmanager
def _run_periodically(callback, interval_seconds):
    stop_event = Event()

    def run_loop():
        while not stop_event.wait(interval_seconds):
            callback()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_loop)
        try:
            yield
        finally:
            stop_event.set()
        future.result()
