"""Runs the installed `emsrisk` executable in subprocesses."""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
from confluent_kafka import Consumer, Producer

from tests.support.polling import wait_until

EMSRISK_EXECUTABLE = str(Path(sys.executable).with_name("emsrisk"))


class CliRunner:
    """Each instance has unique topic and consumer group names, so tests can share a broker."""

    def __init__(self, home, executable=EMSRISK_EXECUTABLE, **settings):
        self.executable = executable
        self.home = home
        prefix = uuid.uuid4().hex[:8]
        self.topics = {
            name: f"{prefix}.{name}" for name in ("dispatches", "alerts", "rejected", "group")
        }
        defaults = {"home": home, "timezone": "America/New_York", "clock": "events"}
        self.settings = defaults | {"topics": json.dumps(self.topics)} | settings

    @property
    def environment(self):
        return os.environ | {
            f"EMSRISK_{name.upper()}": str(value) for name, value in self.settings.items()
        }

    def run_command(self, *arguments, expect_success=True):
        result = subprocess.run(
            [self.executable, *map(str, arguments)],
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode == 0) == expect_success, result.stderr
        return result

    def run_json_command(self, *arguments):
        return json.loads(self.run_command(*arguments, "--json").stdout)

    @contextmanager
    def start_command(self, *arguments, **options):
        command = [self.executable, *map(str, arguments)]
        with subprocess.Popen(command, env=self.environment, **options) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.wait(60)

    @contextmanager
    def start_system(self, *arguments):
        with self.start_command("up", *arguments, stdout=subprocess.PIPE, text=True) as process:
            self.startup_message = process.stdout.readline()
            assert "ready" in self.startup_message
            status = self.run_json_command("status")
            self.url, self.kafka_address = status["url"], status["kafka"]
            yield process

    def run_demo_until_referral(self, *options):
        """Send SIGINT after the first referral, and return the child processes still running."""
        arguments = ["demo", "--scale", "0.1", *options]
        with self.start_command(*arguments, stdout=subprocess.PIPE, text=True) as demo:
            assert any("referral, " in line for line in demo.stdout)
            children = psutil.Process(demo.pid).children(recursive=True)
            assert children
            demo.send_signal(signal.SIGINT)
            assert demo.wait(60) == 0
        return psutil.wait_procs(children, timeout=5)[1]

    def wait_for_zero_lag(self):
        return wait_until(
            lambda: (status := self.run_json_command("status"))["lag"] == 0 and status
        )

    def produce_events(self, events, **options):
        """Produce `events` with librdkafka, keyed by incident ID. Return the partitions used."""
        producer = Producer({"bootstrap.servers": self.kafka_address, **options})
        partitions = set()
        for event in events:
            is_record = isinstance(event, dict)
            producer.produce(
                self.topics["dispatches"],
                json.dumps(event) if is_record else event,
                event.get("incident_id") if is_record else None,
                on_delivery=lambda _, message: partitions.add(message.partition()),
            )
        assert producer.flush(30) == 0
        return partitions

    def consume_topic(self, topic):
        """Return the (key, value) pairs of `topic`, up to the first end-of-partition event."""
        options = {"auto.offset.reset": "earliest", "enable.partition.eof": True}
        consumer = Consumer(
            {"bootstrap.servers": self.kafka_address, "group.id": uuid.uuid4().hex, **options}
        )
        messages = []
        with closing(consumer):
            consumer.subscribe([self.topics[topic]])
            while not (message := consumer.poll(30)).error():
                messages.append((message.key(), json.loads(message.value())))
        return messages
