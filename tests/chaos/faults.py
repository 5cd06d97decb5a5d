"""Fault injection. Each fault waits for a live target and leaves restarts to the supervisor."""

import os
import shutil
import time
from contextlib import contextmanager, suppress
from signal import SIGKILL

import httpx
import psutil
from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import NoError

from stream.http.authentication import load_ingest_token
from tests.chaos.target import poll_with_retry
from tests.chaos.workload import POISON_MESSAGES
from tests.support.events import make_call_events

# Stored in Redis, so that a rollback reverts the count together with the offset reset.
REPLAYED_EVENT_COUNT_KEY = "chaos:rewound"
_RESET_OFFSETS_SCRIPT = """
local offsets = redis.call("HVALS", KEYS[1])
for _, offset in ipairs(offsets) do redis.call("INCRBY", KEYS[2], offset) end
return redis.call("DEL", KEYS[1])"""

# Faults within a group run sequentially; the groups run concurrently.
FAULT_TYPES_BY_GROUP = {
    "workers": ["kill_worker", "suspend_worker", "reset_group_offsets"],
    "temporary_worker": ["run_temporary_worker"],
    "redis": [
        "kill_redis",
        "suspend_redis",
        "exhaust_redis_memory",
        "roll_back_redis",
        "reset_redis_offsets",
    ],
    "broker": ["restart_broker"],
    "web": ["kill_web_server"],
    "nightly": ["kill_nightly_job"],
    "feed": ["send_poison_messages"],
    "embedded": ["kill_embedded_system"],
}
ISOLATED_FAULT_TYPE = "kill_worker_in_isolation"
FAULT_TYPES = [
    ISOLATED_FAULT_TYPE,
    *(fault_type for group in FAULT_TYPES_BY_GROUP.values() for fault_type in group),
]


@contextmanager
def suspend_process(process):
    process.suspend()
    try:
        poll_with_retry(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def kill_process(process):
    process.kill()
    poll_with_retry(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


class FaultInjector:
    def __init__(self, target, embedded_target, producer, nightly_duration_seconds):
        self._target = target
        self._embedded_target = embedded_target
        self._producer = producer
        self._nightly_duration_seconds = nightly_duration_seconds
        self.recovery_samples = []  # (recovery seconds, load average)
        self.poison_message_count = 0
        self.embedded_acknowledged_count = 0

    def kill_worker(self, rng):
        kill_process(self._choose_worker(rng)[0])

    def kill_worker_in_isolation(self, rng):
        """Kill a worker while no other fault is active, and record the recovery time."""
        target = self._target
        poll_with_retry(
            lambda: (
                len(target.get_active_workers())
                == len(target.get_partitions_by_pid())
                == target.worker_count
            )
        )
        worker, partitions = self._choose_worker(rng)
        target.wait_for_progress(partitions)
        time.sleep(rng.random())
        killed_at = time.monotonic()
        kill_process(worker)
        time.sleep(0.2)  # the worker's last commit may still be in flight
        target.wait_for_progress(partitions)
        self.recovery_samples.append((time.monotonic() - killed_at, os.getloadavg()[0]))

    def suspend_worker(self, rng):
        """Suspend a worker until other workers have applied events from its partitions."""
        worker, partitions = self._choose_worker(rng)
        with suspend_process(worker):
            poll_with_retry(
                lambda: (
                    (partitions_by_pid := self._target.get_partitions_by_pid())
                    and worker.pid not in partitions_by_pid
                )
            )
            self._target.wait_for_progress(partitions)

    def run_temporary_worker(self, rng):
        def try_run_worker():
            with self._target.start_logged_command("worker") as worker:
                poll_with_retry(
                    lambda: (
                        worker.get_exit_code() is not None
                        or worker.pid in self._target.get_partitions_by_pid()
                    )
                )
                time.sleep(rng.uniform(0.5, 3))
                return worker.get_exit_code() is None

        poll_with_retry(try_run_worker)

    def reset_group_offsets(self, _):
        """Terminate the workers first, because Kafka resets offsets only for an empty group."""
        target = self._target
        group = target.topics["group"]
        topic = target.topics["dispatches"]
        partitions = range(target.db.settings.topics.partitions)
        zero_offset_by_partition = {
            TopicPartition(topic, partition): OffsetAndMetadata(0, "", -1)
            for partition in partitions
        }

        def try_reset_offsets():
            for worker in target.get_active_workers():
                worker.terminate()
            errors_by_partition = target.kafka_admin.alter_group_offsets(
                group, zero_offset_by_partition
            )
            return set(errors_by_partition.values()) == {NoError}

        poll_with_retry(target.get_active_workers)
        poll_with_retry(try_reset_offsets)

    def reset_redis_offsets(self, _):
        target = self._target
        poll_with_retry(
            lambda: target.db.redis.eval(
                _RESET_OFFSETS_SCRIPT, 2, f"offsets:{target.topic_id}", REPLAYED_EVENT_COUNT_KEY
            )
        )

    def kill_redis(self, _):
        kill_process(self._target.wait_for_component("redis"))

    def suspend_redis(self, rng):
        with suspend_process(self._target.wait_for_component("redis")):
            time.sleep(rng.choice([3, 12]))  # shorter or longer than the client timeout

    def exhaust_redis_memory(self, rng):
        redis_client = self._target.db.redis

        def count_oom_errors():
            return redis_client.info("errorstats").get("errorstat_OOM", {}).get("count", 0)

        self._target.wait_for_component("redis")
        initial_error_count = count_oom_errors()
        redis_client.config_set("maxmemory", 1)
        poll_with_retry(lambda: count_oom_errors() > initial_error_count)
        time.sleep(rng.uniform(1, 4))
        redis_client.config_set("maxmemory", 0)

    def roll_back_redis(self, rng):
        """AOF files are only appended to or replaced, so hard links and sizes form a snapshot."""
        target = self._target
        redis_process = target.wait_for_component("redis")
        aof_directory = target.home / "redis" / "appendonlydir"
        snapshot_directory = target.home / "redis" / "snapshot"
        with suspend_process(redis_process):
            shutil.copytree(aof_directory, snapshot_directory, copy_function=os.link)
            size_by_file_name = {
                path.name: path.stat().st_size for path in snapshot_directory.iterdir()
            }
        target.wait_for_progress(range(target.db.settings.topics.partitions))
        time.sleep(rng.uniform(1, 4))
        with suspend_process(redis_process):
            shutil.rmtree(aof_directory)
            snapshot_directory.rename(aof_directory)
            for name, size in size_by_file_name.items():
                os.truncate(aof_directory / name, size)
            kill_process(redis_process)

    def restart_broker(self, rng):
        broker = self._target.wait_for_component("kafka")
        rng.choice([broker.kill, broker.terminate])()
        poll_with_retry(lambda: not broker.is_running())
        self._target.wait_for_component("kafka")
        self._producer.recreate_stalled_producer()

    def kill_web_server(self, _):
        kill_process(self._target.wait_for_component("web"))

    def kill_nightly_job(self, rng):
        """Kill a nightly run after a random delay. Retry if the run finishes first."""

        def try_kill_job():
            started_at = time.monotonic()
            deadline = started_at + rng.uniform(0.1, 1.5) * self._nightly_duration_seconds
            with self._target.start_logged_command("nightly") as job:
                poll_with_retry(
                    lambda: job.get_exit_code() is not None or time.monotonic() > deadline
                )
                if job.get_exit_code() is None:
                    kill_process(psutil.Process(job.pid))
            if job.get_exit_code() == 0:
                self._nightly_duration_seconds = time.monotonic() - started_at
            return job.get_exit_code() == -SIGKILL

        poll_with_retry(try_kill_job)

    def send_poison_messages(self, rng):
        self._producer.send_poison_messages(rng)
        self.poison_message_count += len(POISON_MESSAGES)

    def kill_embedded_system(self, rng):
        """Kill the web process and Redis right after an acknowledgement, without resending."""
        embedded_target = self._embedded_target
        events = [
            event
            for _ in range(100)
            for event in make_call_events(f"P{rng.getrandbits(64)}", range(3))
        ]
        headers = {"Authorization": f"Bearer {load_ingest_token(embedded_target.db.settings)}"}
        processes = (
            embedded_target.wait_for_component("redis"),
            embedded_target.wait_for_component("web"),
        )

        def is_ready():
            with suppress(httpx.TransportError):
                return httpx.get(f"{embedded_target.url}/readyz").is_success

        poll_with_retry(is_ready)
        response = httpx.post(
            f"{embedded_target.url}/v1/events", json=events, headers=headers, timeout=60
        )
        for process in processes:
            kill_process(process)
        self.embedded_acknowledged_count += response.raise_for_status().json()["accepted"]

    def count_embedded_visits(self):
        _, histories = poll_with_retry(self._embedded_target.db.histories.load_all)
        return len(histories.visits)

    def _choose_worker(self, rng):
        return rng.choice(list(poll_with_retry(self._target.get_active_workers).items()))
