"""Starts a peer process, and reads its round timings and stored histories."""

import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import redis
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from benchmarks.peers.job import PeerJob

REPOSITORY_ROOT = Path(__file__).parents[2]
QUIX_REQUIREMENT = "quixstreams==3.28.2"
QUIX_PYTHON_VERSION = "3.14"
DOMAIN_REQUIREMENTS = ("msgspec", "numpy", "platformdirs", "pydantic-settings", "scipy", "tzlocal")
ARGUMENTS_BY_PEER = {
    "textbook Faust": ["textbook_faust"],
    "Quix Streams": ["quix"],
    "Quix Streams, scoring in batches": ["quix", "--batched"],
}


@dataclass(frozen=True)
class PeerProcess:
    job: PeerJob
    process: subprocess.Popen[bytes]

    def read_round_seconds(self) -> float:
        if not (line := self.process.stdout and self.process.stdout.readline()):
            sys.exit(f"The peer for topic {self.job.topic} exited before it completed the round.")
        return float(line)

    def read_histories(self) -> dict[bytes, bytes]:
        if "textbook_faust" in str(self.process.args):
            with redis.Redis.from_url(self.job.redis_url) as client:
                return dict(client.hgetall("histories"))
        time.sleep(2)  # wait for the final checkpoint
        return self.job.imported_histories | dict(self._read_changelog())

    def _read_changelog(self) -> Iterator[tuple[bytes, bytes]]:
        options = {"group.id": "reader", "enable.partition.eof": True}
        consumer = Consumer({"bootstrap.servers": self.job.kafka_address} | options)
        prefix = f"changelog__{self.job.topic}--"
        metadata_by_topic = consumer.list_topics().topics
        [changelog_metadata] = [
            metadata for name, metadata in metadata_by_topic.items() if name.startswith(prefix)
        ]
        consumer.assign(
            [
                TopicPartition(str(changelog_metadata.topic), partition, 0)
                for partition in changelog_metadata.partitions
            ]
        )
        eof_count = 0
        while (
            eof_count < len(changelog_metadata.partitions)
            and (message := consumer.poll(30)) is not None
        ):
            eof_count += bool(message.error())
            patient, _, name = (message.key() or b"").partition(b"|")
            if b"visits" in name:
                yield patient, message.value() or b""
        consumer.close()


@contextmanager
def start_peer(
    name: str, job: PeerJob, directory: Path, partition_count: int
) -> Iterator[PeerProcess]:
    module, *options = ARGUMENTS_BY_PEER[name]
    job = replace(job, topic="-".join(ARGUMENTS_BY_PEER[name]).replace("--", ""))
    admin_client = AdminClient({"bootstrap.servers": job.kafka_address})
    topics = [NewTopic(topic, partition_count) for topic in (job.topic, f"{job.topic}.alerts")]
    for future in admin_client.create_topics(topics).values():
        future.result()
    (path := directory / f"{job.topic}.job").write_bytes(pickle.dumps(job))
    python_executable = _create_quix_environment() if module == "quix" else sys.executable
    command = [python_executable, "-m", f"benchmarks.peers.{module}", str(path), *options]
    environment = {"PYTHONPATH": str(REPOSITORY_ROOT)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, cwd=directory, env=environment
    ) as process:
        try:
            yield PeerProcess(job, process)
        finally:
            process.kill()


def _create_quix_environment() -> str:
    """Create the Quix Streams environment, whose rocksdict dependency has no Python 3.15 build."""
    uv_executable = Path(sys.executable).with_name("uv")
    environment_directory = Path(sys.prefix) / "peers"
    python_executable = str(environment_directory / "bin" / "python")
    constraints_path = environment_directory.with_name("peer-constraints.txt")
    # The pickled job contains NumPy arrays, so both environments need the same NumPy version.
    constraints_path.write_text(f"numpy=={version('numpy')}\n")
    subprocess.run(
        [
            uv_executable,
            "venv",
            "-q",
            "--allow-existing",
            "-p",
            QUIX_PYTHON_VERSION,
            environment_directory,
        ],
        check=True,
    )
    requirements = [QUIX_REQUIREMENT, *DOMAIN_REQUIREMENTS, "-c", str(constraints_path)]
    subprocess.run(
        [uv_executable, "pip", "install", "-q", "-p", python_executable, *requirements], check=True
    )
    return python_executable
