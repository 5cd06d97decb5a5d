"""Startup, restart and ordered shutdown of the processes of `emsrisk up`."""

import math
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from emsrisk.runtime.discovery import InstanceInfo, connect_database, lock_home, write_instance_info
from emsrisk.runtime.server_config import (
    build_local_url,
    create_server_ssl_context,
    is_server_healthy,
    resolve_web_port,
)
from emsrisk.runtime.servers.child_process import ChildProcess
from emsrisk.runtime.servers.kafka_server import run_local_kafka
from emsrisk.runtime.servers.prometheus_server import run_local_prometheus, write_worker_targets
from emsrisk.runtime.servers.redis_server import run_local_redis
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from schemas.errors import UserError
from schemas.settings.root import Settings
from stream.kafka.broker_client import BrokerClient
from stream.notifications.sender_factory import create_senders

_SUPERVISION_INTERVAL_SECONDS = 0.5
_STARTUP_POLL_INTERVAL_SECONDS = 0.05
_INITIAL_RESTART_DELAY_SECONDS = 0.5
_MAX_RESTART_DELAY_SECONDS = 4
_BACKOFF_RESET_UPTIME_SECONDS = 10

log = structlog.get_logger()


class _RestartBackoff:
    """Exponential backoff for one process: no delay for the first restart, then a doubling delay.

    The backoff resets if the process runs for `_BACKOFF_RESET_UPTIME_SECONDS` after a restart.
    """

    def __init__(self) -> None:
        self._delay_seconds = 0.0
        self._last_restart_time = -math.inf
        self._exit_time: float | None = None

    def schedule_restart(self, now: float) -> float:
        """Return the restart time. The first call after an exit records `now` as the exit time."""
        if self._exit_time is None:
            self._exit_time = now
            if now - self._last_restart_time >= _BACKOFF_RESET_UPTIME_SECONDS:
                self._delay_seconds = 0
        return self._exit_time + self._delay_seconds

    def record_restart(self, now: float) -> None:
        self._last_restart_time = now
        self._exit_time = None
        next_delay_seconds = 2 * self._delay_seconds or _INITIAL_RESTART_DELAY_SECONDS
        self._delay_seconds = min(next_delay_seconds, _MAX_RESTART_DELAY_SECONDS)


@dataclass(frozen=True)
class ProcessSupervisor:
    db: Database
    url: str
    processes_by_name: dict[str, ChildProcess]
    prometheus_url: str | None = None
    clock: Callable[[], float] = time.monotonic
    _backoff_by_name: defaultdict[str, _RestartBackoff] = field(
        default_factory=lambda: defaultdict(_RestartBackoff), init=False
    )

    def supervise_processes(self) -> None:
        """Restart exited processes and update the Prometheus targets, until interrupted."""
        while True:
            time.sleep(_SUPERVISION_INTERVAL_SECONDS)
            self.restart_exited_processes()
            if self.prometheus_url:
                self._update_prometheus_targets()

    def restart_exited_processes(self) -> None:
        """Restart each exited process whose backoff delay has elapsed. Does not sleep."""
        for name, process in self.processes_by_name.items():
            if (exit_code := process.get_exit_code()) is None:
                continue
            backoff = self._backoff_by_name[name]
            now = self.clock()
            if now >= backoff.schedule_restart(now):
                process.restart_if_exited()
                backoff.record_restart(now)
                log.warning("restarted an exited process", process=name, exit_code=exit_code)

    def _update_prometheus_targets(self) -> None:
        with suppress(*OUTAGE_ERRORS, OSError):
            addresses = self.db.process_status.list_worker_addresses()
            write_worker_targets(self.db.settings.home / "prometheus", addresses)


def create_cli_process(settings: Settings, *arguments: str) -> ChildProcess:
    """Return an unstarted process that runs `emsrisk` with `arguments` in the same home."""
    environment = {"EMSRISK_HOME": str(settings.home)}
    # These values may come from command-line options, which a child process does not inherit.
    if settings.web.certificate:
        environment["EMSRISK_WEB__CERTIFICATE"] = str(settings.web.certificate)
        environment["EMSRISK_WEB__KEY"] = str(settings.web.key)
    if settings.timezone:
        environment["EMSRISK_TIMEZONE"] = settings.timezone.key
    # -P prevents `stream` or `batch` in the working directory from shadowing those packages.
    return ChildProcess([sys.executable, "-P", "-m", "emsrisk", *arguments], environment)


@contextmanager
def start_system(
    settings: Settings, host: str, port: int, worker_count: int, run_prometheus: bool = False
) -> Iterator[ProcessSupervisor]:
    """Start all processes and yield once they are ready. Stop them in reverse order on exit."""
    install_signal_handlers()
    with ExitStack() as stack:
        stack.enter_context(lock_home(settings))
        port = resolve_web_port(settings, host, port)
        _validate_startup_settings(settings)

        server_processes_by_name = {}
        redis_url = settings.redis_url
        if not redis_url:
            server = stack.enter_context(run_local_redis(settings.home / "redis"))
            redis_url = server.address
            server_processes_by_name["redis"] = server.process
        kafka_address = settings.kafka
        if kafka_address == "local":
            server = stack.enter_context(run_local_kafka(settings.home / "kafka"))
            kafka_address = server.address
            server_processes_by_name["kafka"] = server.process
        url = build_local_url(settings.web, host, port)
        instance = InstanceInfo(
            redis_url=redis_url,
            kafka=kafka_address,
            clock=settings.clock or "wall",
            topics=settings.topics,
            url=url,
            public_url=settings.web.public_url,
        )
        write_instance_info(settings, instance)
        db = connect_database(settings)
        start_timestamp = db.clock()
        db.deliveries.initialize_cursors()

        cli_processes_by_name = {
            "web": create_cli_process(settings, "web", "--host", host, "--port", str(port))
        }
        if kafka_address:
            with BrokerClient(db.settings) as broker:
                broker.create_topics()
            for worker_number in range(1, worker_count + 1):
                cli_processes_by_name[f"worker {worker_number}"] = create_cli_process(
                    settings, "worker"
                )
        if settings.watch:
            cli_processes_by_name["watcher"] = create_cli_process(
                settings, "watch", str(settings.watch)
            )
        for process in cli_processes_by_name.values():
            stack.enter_context(process)
        _wait_for_startup(lambda: is_server_healthy(url), cli_processes_by_name)
        if kafka_address and worker_count:
            _wait_for_startup(
                lambda: db.process_status.get_heartbeat_time() > start_timestamp,
                cli_processes_by_name,
            )
        if run_prometheus:
            server = stack.enter_context(run_local_prometheus(settings.home / "prometheus", url))
            instance.prometheus = server.address
            server_processes_by_name["prometheus"] = server.process
        write_instance_info(settings, instance.model_copy(update={"ready": True}))
        yield ProcessSupervisor(
            db, url, server_processes_by_name | cli_processes_by_name, instance.prometheus
        )


def validate_watch_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise UserError(f"The watch path {directory} is not a directory. Create or mount it.")


def install_signal_handlers() -> None:
    """Raise KeyboardInterrupt on SIGINT, SIGTERM and SIGHUP."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, _raise_keyboard_interrupt)


def _raise_keyboard_interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _validate_startup_settings(settings: Settings) -> None:
    """Raise UserError for an invalid certificate, watch directory or receiver URL."""
    create_server_ssl_context(settings.web)
    if settings.watch:
        validate_watch_directory(settings.watch)
    create_senders(settings)


def _wait_for_startup(
    is_ready: Callable[[], bool], processes_by_name: dict[str, ChildProcess]
) -> None:
    while not is_ready():
        for name, process in processes_by_name.items():
            if process.get_exit_code() is not None:
                raise UserError(f"The {name} process exited during startup. See its output above.")
        time.sleep(_STARTUP_POLL_INTERVAL_SECONDS)
