"""A single-node Apache Kafka cluster that listens only on the loopback interface."""

import base64
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emsrisk.runtime.servers.child_process import LOOPBACK_HOST, ChildProcess, find_free_port
from emsrisk.runtime.servers.executables import JAVA, resolve_executable
from emsrisk.runtime.servers.kafka_jars import resolve_kafka_classpath
from emsrisk.runtime.servers.lifecycle import (
    LocalServer,
    lock_data_directory,
    run_to_completion,
    wait_until_ready,
)

_JVM_FLAGS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # Use only the C1 compiler, to reduce startup time.
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss",
)

_CONFIG_TEMPLATE = """\
process.roles=broker,controller
node.id=1
log.dirs=data
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller_port}
controller.listener.names=CONTROLLER
# A static quorum is not stored in the data directory, so the ports may change between starts.
controller.quorum.voters=1@{host}:{controller_port}
# After a crash, the broker cannot register again until its previous session has expired.
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
auto.create.topics.enable=false
# Without replicas, an acknowledged message is durable only if it is flushed to disk.
log.flush.interval.messages=1
log.cleaner.dedupe.buffer.size=8388608
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
"""

# An ApiVersions request: length 10, API 18, version 0, correlation id 0, no client id.
_API_VERSIONS_REQUEST = bytes.fromhex("0000000a 0012 0000 00000000 ffff")


def prepare_kafka() -> list[str | Path]:
    """Return the `java` command with Kafka's classpath. Download Java and Kafka if necessary."""
    java_path = resolve_executable(JAVA)
    return [java_path, *_JVM_FLAGS, "-cp", resolve_kafka_classpath(java_path)]


@contextmanager
def run_local_kafka(directory: Path) -> Iterator[LocalServer]:
    """Run Kafka on the data in `directory`, and yield once it responds at a HOST:PORT address."""
    java_command = prepare_kafka()

    def create_java_process(*arguments: str) -> ChildProcess:
        command = [*java_command, *arguments]
        return ChildProcess(command, log_path=directory / "kafka.log", cwd=directory)

    with lock_data_directory(directory, "Kafka"):
        port = find_free_port()
        with socket.create_server((LOOPBACK_HOST, port)):  # Forces a distinct second port.
            controller_port = find_free_port()
        config_path = directory / "server.properties"
        config_path.write_text(
            _CONFIG_TEMPLATE.format(host=LOOPBACK_HOST, port=port, controller_port=controller_port)
        )
        if not (directory / "data" / "meta.properties").exists():
            options = (f"--config={config_path.name}", f"--cluster-id={_generate_cluster_id()}")
            storage_tool = create_java_process("kafka.tools.StorageTool", "format", *options)
            run_to_completion(storage_tool, "Kafka could not format its data directory")
        with create_java_process("kafka.Kafka", config_path.name) as process:
            wait_until_ready(lambda: _is_broker_ready(port), process, "Kafka")
            yield LocalServer(f"{LOOPBACK_HOST}:{port}", process)


def _generate_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def _is_broker_ready(port: int) -> bool:
    """Probe with a raw socket, because a Kafka client logs an error for each failed attempt."""
    try:
        with socket.create_connection((LOOPBACK_HOST, port), timeout=5) as connection:
            connection.sendall(_API_VERSIONS_REQUEST)
            return bool(connection.recv(4096))
    except OSError:
        return False
