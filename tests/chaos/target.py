"""The system under test: runs `emsrisk up` and locates its processes across restarts."""

from contextlib import ExitStack, contextmanager, suppress

import psutil
from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from emsrisk.runtime.discovery import connect_database, find_running_instance
from emsrisk.runtime.servers.child_process import ChildProcess
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from schemas.settings.root import Settings
from stream.kafka.broker_client import BrokerClient
from tests.support.cli_runner import EMSRISK_EXECUTABLE, CliRunner
from tests.support.polling import wait_until

RECOVERY_TIMEOUT_SECONDS = 300  # a longer outage counts as a failure to recover
_COMMAND_SUBSTRING_BY_COMPONENT = {
    "redis": "redis-server",
    "kafka": "kafka.Kafka",
    "web": " emsrisk web ",
}


def poll_with_retry(condition, timeout_seconds=RECOVERY_TIMEOUT_SECONDS):
    """Wait until `condition` returns a truthy value, retrying on outage errors."""

    def evaluate_condition():
        with suppress(*OUTAGE_ERRORS, KafkaError, psutil.NoSuchProcess):
            return condition()

    return wait_until(evaluate_condition, timeout_seconds)


class ChaosTarget(CliRunner):
    def __init__(self, directory, name):
        super().__init__(directory / name, key_file=directory / "secret.key", retention_years=100)
        self.log_path = directory / f"{name}.log"

    def start_logged_command(self, *arguments):
        """Return a ChildProcess that logs to `log_path` and is killed if this process exits."""
        return ChildProcess(
            [EMSRISK_EXECUTABLE, *map(str, arguments)], self.environment, self.log_path
        )

    @contextmanager
    def start_supervised_system(self, worker_count):
        """Run `emsrisk up`. A `worker_count` of 0 selects embedded mode, without Kafka."""
        self.worker_count = worker_count
        settings = Settings(home=self.home, key_file=self.settings["key_file"])
        options = ["--kafka", "local", "--workers", worker_count] if worker_count else []
        with (
            self.start_logged_command("up", *options) as self._supervisor_process,
            ExitStack() as stack,
        ):
            process = self._supervisor_process

            def is_ready():
                instance = find_running_instance(settings)
                return instance is not None and instance.ready

            poll_with_retry(lambda: process.get_exit_code() or is_ready())
            assert process.get_exit_code() is None, self.log_path.read_text()
            self.db = connect_database(settings)
            self.url = find_running_instance(settings).url
            if kafka_address := self.db.settings.kafka:
                self.kafka_address = kafka_address
                self.kafka_admin = KafkaAdminClient(
                    bootstrap_servers=kafka_address, reconnect_backoff_max_ms=500
                )
                stack.callback(self.kafka_admin.close)
                with BrokerClient(self.db.settings) as broker:
                    self.topic_id = broker.get_topic_id()
            yield self

    def wait_for_component(self, name):
        """Return the process of component `name` once it accepts connections."""

        def find_serving_process():
            if name == "redis":
                self.db.redis.dbsize()  # raises while Redis loads its data
            for child in psutil.Process(self._supervisor_process.pid).children():
                if (
                    _COMMAND_SUBSTRING_BY_COMPONENT[name] in " ".join(child.cmdline())
                    and child.net_connections()
                ):
                    return child
            return None

        if name == "kafka":
            poll_with_retry(self.get_partitions_by_pid)
        return poll_with_retry(find_serving_process)

    def get_partitions_by_pid(self):
        """Return each worker's partitions by PID. The result is empty during a rebalance."""
        name = self.topics["group"]
        group = self.kafka_admin.describe_groups([name])[name]
        return {
            int(member["client_id"].rpartition("-")[2]): {
                partition
                for topic in member["member_assignment"]["assigned_partitions"]
                for partition in topic["partitions"]
            }
            for member in group["members"]
            if group["group_state"] == "Stable"
        }

    def get_active_workers(self):
        """Map each running supervised worker with an assignment to its partitions."""
        partitions_by_pid = self.get_partitions_by_pid()
        return {
            child: partitions_by_pid[child.pid]
            for child in psutil.Process(self._supervisor_process.pid).children()
            if partitions_by_pid.get(child.pid) and child.status() != psutil.STATUS_ZOMBIE
        }

    def get_offsets(self):
        return self.db.offsets.get_offsets(self.topic_id)

    def wait_for_progress(self, partitions):
        # Wrapped in a list, because an empty dict is a valid result but is falsy.
        (initial_offsets_by_partition,) = poll_with_retry(lambda: [self.get_offsets()])

        def has_progressed():
            offsets_by_partition = self.get_offsets()
            return all(
                offsets_by_partition.get(partition, 0)
                != initial_offsets_by_partition.get(partition, 0)
                for partition in partitions
            )

        poll_with_retry(has_progressed)

    def drain_backlog(self):
        """Wait for zero lag. Time out only if the lag stops decreasing."""
        with BrokerClient(self.db.settings) as broker:
            while lag := broker.get_total_lag(self.db):
                poll_with_retry(lambda: broker.get_total_lag(self.db) < lag)
        self.wait_for_zero_lag()
