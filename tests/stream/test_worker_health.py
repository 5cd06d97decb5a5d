from threading import Thread
from unittest.mock import Mock

import httpx
import pytest

from emsrisk.runtime.servers.child_process import LOOPBACK_HOST
from schemas import metrics
from stream.monitoring.health import RecoveryAction, WorkerHealth, start_health_server


@pytest.fixture
def clock():
    return Mock(return_value=0)


@pytest.fixture
def health(clock):
    return WorkerHealth(clock)


@pytest.fixture
def collect_actions(clock, health):
    """Return a function that takes one sample per second, with the given offsets of partition 0."""

    def sample_offsets(offsets, assigned_partitions=frozenset({0}), lag=1, is_processing=False):
        actions = []
        for offset in offsets:
            clock.return_value += 1
            lag_by_partition = {0: lag} if lag else {}
            action = health.check_progress(
                assigned_partitions, {0: offset}, lag_by_partition, is_processing=is_processing
            )
            actions.append(action)
        return actions

    return sample_offsets


def test_idle_advancing_or_processing_worker_needs_no_recovery(collect_actions):
    assert set(collect_actions([0] * 100, lag=0)) == {RecoveryAction.NONE}
    assert set(collect_actions(range(100))) == {RecoveryAction.NONE}
    assert set(collect_actions([99] * 100, is_processing=True)) == {RecoveryAction.NONE}
    assert collect_actions([99] * 5).index(RecoveryAction.SEEK) == 4


@pytest.mark.parametrize(("assigned_partitions", "expected_seconds"), [({0}, 61), (set(), 0)])
def test_stalled_worker_seeks_then_restarts(
    collect_actions, health, assigned_partitions, expected_seconds
):
    actions = collect_actions([5] * 62, assigned_partitions)
    seek_indexes = [index for index, action in enumerate(actions) if action is RecoveryAction.SEEK]
    assert seek_indexes == [4, 14, 24, 34, 44, 54]
    assert actions.index(RecoveryAction.RESTART) == 61
    assert health.get_stalled_seconds() == expected_seconds


def test_outage_counts_as_stalled_time_but_does_not_cause_restart(collect_actions, clock, health):
    collect_actions([5])
    clock.return_value += 100
    health.reset_recovery_timer()
    assert collect_actions([5]) == [RecoveryAction.NONE]
    assert health.get_stalled_seconds() == 101


def test_stalled_time_counts_only_assigned_partitions_without_progress(clock, health):
    def sample_stalled_seconds(now, offsets_by_partition, lag_by_partition):
        clock.return_value = now
        health.check_progress({0}, offsets_by_partition, lag_by_partition)
        return health.get_stalled_seconds()

    assert sample_stalled_seconds(0, {0: 5}, {1: 9}) == 0
    assert sample_stalled_seconds(100, {0: 5}, {1: 9}) == 0
    assert sample_stalled_seconds(101, {0: 5}, {0: 3}) == 0
    assert sample_stalled_seconds(141, {0: 5}, {0: 7}) == 40
    assert sample_stalled_seconds(142, {0: 6}, {0: 6}) == 0


def test_server_reports_metrics_and_fails_health_check_when_stalled(
    harness, clock, health, monkeypatch
):
    # The registration loop never ends, so the test starts only the server's thread.
    monkeypatch.setattr("stream.monitoring.health.start_daemon_thread", Mock())
    health.check_progress({0}, {0: 5}, {0: 7, 1: 9})
    with (
        start_health_server(harness.db, health, LOOPBACK_HOST, 0) as server,
        httpx.Client(base_url=f"http://{LOOPBACK_HOST}:{server.server_port}") as client,
    ):
        Thread(target=server.serve_forever).start()
        try:
            assert client.get("/healthz").text == "ok"
            assert client.get("/other").status_code == 404
            exposition = client.get("/metrics").text
            assert f"\n{metrics.WORKER_BACKLOG_EVENTS.name} 7.0\n" in exposition
            assert "\npython_info{" in exposition
            clock.return_value = 31
            assert client.get("/healthz").status_code == 503
        finally:
            server.shutdown()
