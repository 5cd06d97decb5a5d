"""A worker's stall detection, and its /healthz and /metrics endpoints.

A live process may have stopped consuming, so health is defined by offset progress while there is
lag. The endpoints run in their own threads, so that they respond when the event loop is blocked.
"""

import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import REGISTRY, CollectorRegistry, make_wsgi_app
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from emsrisk_core.resilience import start_daemon_thread
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from schemas import metrics
from schemas.errors import UserError

SEEK_DELAY_SECONDS = 3
SEEK_RETRY_INTERVAL_SECONDS = 9  # long enough for the previous seek to take effect
UNHEALTHY_THRESHOLD_SECONDS = 30
STALL_TIMEOUT_SECONDS = 60
_REGISTRATION_INTERVAL_SECONDS = 2
_SOCKET_TIMEOUT_SECONDS = 10


class RecoveryAction(Enum):
    NONE = auto()
    SEEK = auto()  # a Redis rollback goes undetected while no new event arrives
    RESTART = auto()


class WorkerHealth(Collector):
    """Detects a stall: monitored partitions have lag, and their offsets do not advance.

    The stalled time, which /healthz and /metrics report, includes outages and long batches. The
    recovery timer excludes them, because a seek or a restart would not help.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._partition_count = 0
        self._pending_event_count = 0
        self._lagging_offset_by_partition: Mapping[int, int] = {}
        self._last_progress_at = clock()
        self._recovery_timer_started_at: float | None = None
        self._next_seek_at = 0.0

    def check_progress(
        self,
        assigned_partitions: set[int],
        offsets_by_partition: Mapping[int, int],
        lag_by_partition: Mapping[int, int],
        *,
        is_processing: bool = False,
    ) -> RecoveryAction:
        """Record one sample and return the action to take.

        `lag_by_partition` contains only partitions with positive lag. A worker with no assignment
        is healthy, but monitors all partitions for recovery: a consumer group that formed while
        the broker was starting may have been assigned none.
        """
        now = self._clock()
        lagging_offset_by_partition = {
            partition: offsets_by_partition.get(partition, 0)
            for partition in lag_by_partition
            if partition in assigned_partitions or not assigned_partitions
        }
        is_stalled = (
            bool(lagging_offset_by_partition)
            and lagging_offset_by_partition == self._lagging_offset_by_partition
        )
        self._lagging_offset_by_partition = lagging_offset_by_partition
        self._partition_count = len(assigned_partitions)
        self._pending_event_count = sum(
            lag_by_partition.get(partition, 0) for partition in assigned_partitions
        )
        if not (is_stalled and assigned_partitions):
            self._last_progress_at = now

        if is_processing:
            self.reset_recovery_timer()
        elif not is_stalled or self._recovery_timer_started_at is None:
            self._recovery_timer_started_at = now
            self._next_seek_at = now + SEEK_DELAY_SECONDS
        elif now - self._recovery_timer_started_at > STALL_TIMEOUT_SECONDS:
            return RecoveryAction.RESTART
        elif now > self._next_seek_at:
            self._next_seek_at = now + SEEK_RETRY_INTERVAL_SECONDS
            return RecoveryAction.SEEK
        return RecoveryAction.NONE

    def reset_recovery_timer(self) -> None:
        """Restart the timer at the next sample. Call this when an outage prevents sampling."""
        self._recovery_timer_started_at = None

    def get_stalled_seconds(self) -> float:
        return self._clock() - self._last_progress_at

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for metric, value in (
            (metrics.WORKER_PARTITION_COUNT, self._partition_count),
            (metrics.WORKER_BACKLOG_EVENTS, self._pending_event_count),
            (metrics.WORKER_STALLED_SECONDS, self.get_stalled_seconds()),
        ):
            yield GaugeMetricFamily(metric.name, metric.help, value)


class _QuietRequestHandler(WSGIRequestHandler):
    """Writes nothing to stderr, which carries only JSON log lines."""

    timeout = _SOCKET_TIMEOUT_SECONDS

    def handle(self) -> None:
        with suppress(ConnectionError, TimeoutError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


def create_health_app(health: WorkerHealth) -> WSGIApplication:
    registry = CollectorRegistry(auto_describe=True)
    registry.register(health)
    registry.register(REGISTRY)  # process, platform and garbage collector metrics
    metrics_app: WSGIApplication = make_wsgi_app(registry)

    def route_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return metrics_app(environ, start_response)
        if environ["PATH_INFO"] != "/healthz":
            status, body = "404 Not Found", "Not found"
        elif (stalled_seconds := int(health.get_stalled_seconds())) >= UNHEALTHY_THRESHOLD_SECONDS:
            status, body = "503 Service Unavailable", f"No progress for {stalled_seconds} seconds"
        else:
            status, body = "200 OK", "ok"
        start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [body.encode()]

    return route_request


def start_health_server(db: Database, health: WorkerHealth, host: str, port: int) -> WSGIServer:
    """Serve in a daemon thread, and register the address in Redis for `status` and `up`."""
    app = create_health_app(health)
    try:
        server = make_server(host, port, app, ThreadingWSGIServer, _QuietRequestHandler)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from None
    address = f"{socket.gethostname() if host == '0.0.0.0' else host}:{server.server_port}"

    def run_registration_loop() -> None:
        while True:
            with suppress(*OUTAGE_ERRORS):
                db.process_status.register_worker(address)
            time.sleep(_REGISTRATION_INTERVAL_SECONDS)

    start_daemon_thread(server.serve_forever)
    start_daemon_thread(run_registration_loop)
    return server
