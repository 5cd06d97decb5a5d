"""Restart backoff of the process supervisor, with fake processes and an injected clock."""

import pytest

from emsrisk.runtime.process_supervisor import ProcessSupervisor

POLL_INTERVAL_SECONDS = 0.25
RESTART_TIMEOUT_SECONDS = 60


class FakeProcess:
    def __init__(self):
        self.exit_code = None

    def get_exit_code(self):
        return self.exit_code

    def restart_if_exited(self):
        has_exited = self.exit_code is not None
        self.exit_code = None
        return has_exited


class SupervisorHarness:
    def __init__(self):
        self.now = 0
        self.processes_by_name = {"web": FakeProcess(), "worker": FakeProcess()}
        self.supervisor = ProcessSupervisor(
            None, "", self.processes_by_name, clock=lambda: self.now
        )

    def measure_restart_delay(self, name, uptime_seconds=1):
        """Simulate an exit of process `name` after `uptime_seconds`; poll until it restarts."""
        self.now += uptime_seconds
        exit_time = self.now
        self.processes_by_name[name].exit_code = 1
        while True:
            self.supervisor.restart_exited_processes()
            delay_seconds = self.now - exit_time
            if self.processes_by_name[name].exit_code is None:
                return delay_seconds
            assert delay_seconds < RESTART_TIMEOUT_SECONDS
            self.now += POLL_INTERVAL_SECONDS


@pytest.fixture
def supervisor_harness():
    return SupervisorHarness()


def test_restart_delay_starts_at_zero_and_doubles_up_to_maximum(supervisor_harness):
    delays = [supervisor_harness.measure_restart_delay("worker") for _ in range(8)]
    assert delays == [0, 0.5, 1, 2, 4, 4, 4, 4]


@pytest.mark.parametrize(("uptime_seconds", "expected_delays"), [(9, [4, 4]), (10, [0, 0.5])])
def test_backoff_resets_after_minimum_uptime(supervisor_harness, uptime_seconds, expected_delays):
    for _ in range(5):
        supervisor_harness.measure_restart_delay("worker")
    delays = [
        supervisor_harness.measure_restart_delay("worker", uptime_seconds),
        supervisor_harness.measure_restart_delay("worker"),
    ]
    assert delays == expected_delays


def test_backoff_of_one_process_does_not_delay_another(supervisor_harness):
    for _ in range(5):
        supervisor_harness.measure_restart_delay("worker")
    supervisor_harness.processes_by_name["worker"].exit_code = 1
    assert supervisor_harness.measure_restart_delay("web") == 0
    assert supervisor_harness.processes_by_name["worker"].exit_code == 1
