"""Local Redis and Kafka servers, child processes and executable lookup."""

import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import confluent_kafka
import psutil
import pytest
import redis
from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import NewTopic

from emsrisk.runtime.servers import executables
from emsrisk.runtime.servers.child_process import ChildProcess
from emsrisk.runtime.servers.executables import (
    JAVA,
    MAVEN,
    REDIS,
    ensure_cached_directory,
    resolve_executable,
)
from emsrisk.runtime.servers.kafka_server import run_local_kafka
from emsrisk.runtime.servers.redis_server import run_local_redis
from schemas.errors import UserError
from tests.support.polling import wait_until

pytestmark = pytest.mark.integration

PARENT_SCRIPT = """
import pathlib, sys
from emsrisk.runtime.servers.kafka_server import run_local_kafka
from emsrisk.runtime.servers.redis_server import run_local_redis
directory = pathlib.Path(sys.argv[1])
with run_local_redis(directory / "redis"), run_local_kafka(directory / "kafka"):
    print("ready", flush=True)
    input()
"""


@pytest.fixture
def data_directory(tmp_path):
    """A path with spaces, quotes and a non-ASCII character."""
    return tmp_path / 'St. Mary\'s "county", née 1'


@contextmanager
def connect_local_redis(directory):
    with run_local_redis(directory) as server, redis.Redis.from_url(server.address) as client:
        yield server, client


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def has_readable_keys(client):
    try:
        return client.dbsize() > 0
    except redis.ConnectionError:
        return False


def kill_and_restart_process(process):
    assert not process.restart_if_exited()
    os.kill(process.pid, signal.SIGKILL)
    wait_until(process.restart_if_exited)


def produce_message(address, value):
    producer = KafkaProducer(
        bootstrap_servers=address, bootstrap_timeout_ms=90_000, reconnect_backoff_max_ms=200
    )
    producer.send("calls", value).get(timeout=60)
    producer.close()


def test_redis_retains_address_after_crash_and_data_after_restart(data_directory):
    with connect_local_redis(data_directory) as (server, client):
        client.incr("visits")
        kill_and_restart_process(server.process)
        wait_until(lambda: has_readable_keys(client))
        client.incr("visits")
    assert server.process.get_exit_code() == 0
    with connect_local_redis(data_directory) as (_, client):
        assert client.get("visits") == b"2"


def test_redis_startup_waits_until_data_is_loaded(data_directory):
    with connect_local_redis(data_directory) as (_, client):
        client.eval("for i = 1, 300000 do redis.call('set', i, i) end", 0)
    with connect_local_redis(data_directory) as (_, client):
        assert client.dbsize() == 300_000


def test_redis_requires_password_that_other_users_cannot_read(data_directory):
    with run_local_redis(data_directory) as server:
        url = urlsplit(server.address)
        with (
            redis.Redis.from_url(f"redis://{url.hostname}:{url.port}") as client,
            pytest.raises(redis.AuthenticationError),
        ):
            client.dbsize()
        assert url.password not in " ".join(psutil.Process(server.process.pid).cmdline())
        assert url.password not in repr(server)
        assert stat.S_IMODE(data_directory.stat().st_mode) == 0o700
        assert stat.S_IMODE((data_directory / "redis.conf").stat().st_mode) == 0o600


def test_second_redis_in_same_directory_is_rejected(data_directory):
    with (
        run_local_redis(data_directory),
        pytest.raises(UserError, match="already"),
        run_local_redis(data_directory),
    ):
        pass


def test_redis_startup_error_includes_server_log(data_directory):
    data_directory.mkdir()
    (data_directory / "appendonly.aof").write_text("invalid AOF content\n")
    with pytest.raises(UserError, match="Bad file format"), run_local_redis(data_directory):
        pass


def test_kafka_retains_messages_after_crash_and_restart(data_directory):
    with run_local_kafka(data_directory) as server:
        admin_client = KafkaAdminClient(bootstrap_servers=server.address)
        admin_client.create_topics([NewTopic("calls", 1, 1)])
        admin_client.close()
        produce_message(server.address, b"first")
        kill_and_restart_process(server.process)
        produce_message(server.address, b"second")
    with run_local_kafka(data_directory) as server:
        consumer = confluent_kafka.Consumer(
            {"bootstrap.servers": server.address, "group.id": "g", "auto.offset.reset": "earliest"}
        )
        consumer.subscribe(["calls"])
        values = [message.value() for message in consumer.consume(2, timeout=60)]
        consumer.close()
    assert values == [b"first", b"second"]


@pytest.mark.parametrize("run_server", [run_local_redis, run_local_kafka])
def test_server_listens_only_on_loopback(data_directory, run_server):
    with run_server(data_directory) as server:
        connections = psutil.Process(server.process.pid).net_connections()
    assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}


def test_servers_exit_when_parent_is_killed(data_directory):
    command = [sys.executable, "-c", PARENT_SCRIPT, data_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert {"redis-server", "java"} <= {process.name() for process in descendants}
        parent.kill()
    wait_until(lambda: all(has_exited(process) for process in descendants))


def test_child_runs_in_new_session_after_starting_thread_exits():
    process = ChildProcess(["sleep", "600"])
    with ThreadPoolExecutor() as executor:
        executor.submit(process.start).result()
    assert os.getsid(process.pid) == process.pid
    process.stop()
    assert process.get_exit_code() == -signal.SIGTERM


def test_stop_kills_process_group_if_sigterm_is_ignored(tmp_path):
    log_path = tmp_path / "log"
    command = ["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"]
    with ChildProcess(command, log_path=log_path) as process:
        grandchild = psutil.Process(int(wait_until(log_path.read_text)))
        process.stop(grace_seconds=0.1)
    assert process.get_exit_code() == -signal.SIGKILL
    wait_until(lambda: has_exited(grandchild))


@pytest.mark.parametrize(
    ("spec", "version_output", "is_supported"),
    [
        (REDIS, "Redis server v=6.0.16 sha=00000000:0", False),
        (REDIS, "Redis server v=7.0.15 sha=00000000:0", True),
        (JAVA, "openjdk 11.0.2 2019-01-15", False),
        (JAVA, "openjdk 25 2025-09-16", True),
        (JAVA, "", False),
        (MAVEN, "Apache Maven 3.9.9", True),
    ],
)
def test_executable_on_path_is_used_if_version_is_supported(
    tmp_path, monkeypatch, spec, version_output, is_supported
):
    executable_path = tmp_path / spec.name
    executable_path.write_text(f"#!/bin/sh\necho '{version_output}'\n")
    executable_path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(executables, "ensure_cached_directory", lambda *_: tmp_path / "cache")
    assert (resolve_executable(spec) == executable_path) == is_supported


def test_cache_discards_interrupted_download_and_reuses_completed_download(tmp_path, monkeypatch):
    def interrupt_download(directory):
        (directory / "partial").touch()
        raise KeyboardInterrupt

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        ensure_cached_directory("tool", interrupt_download)
    ensure_cached_directory("tool", lambda directory: (directory / "complete").touch())
    cached_directory = ensure_cached_directory("tool", interrupt_download)
    assert [path.name for path in cached_directory.glob("[!.]*")] == ["complete"]


def test_download_without_network_prints_error_without_traceback(tmp_path):
    with socket.socket() as proxy_socket:  # Bound but not listening, so connections are refused.
        proxy_socket.bind(("127.0.0.1", 0))
        proxy_url = f"http://127.0.0.1:{proxy_socket.getsockname()[1]}"
        environment = {"PATH": "", "XDG_CACHE_HOME": str(tmp_path), "HTTPS_PROXY": proxy_url}
        command = [sys.executable, "-m", "emsrisk.runtime.servers"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Check the internet connection" in result.stderr
    assert "Traceback" not in result.stderr
