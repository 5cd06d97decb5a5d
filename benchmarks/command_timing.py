"""Measures the time and memory of `emsrisk` commands in a temporary home."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen, run
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

_EMSRISK_COMMAND = [sys.executable, "-m", "emsrisk"]
MAX_REPEATED_RUN_SECONDS = 10
# The timer is a separate small process, because a child inherits its parent's peak RSS.
_TIMER_SCRIPT = """
import os, subprocess, sys, time
started_at = time.monotonic()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(status, time.monotonic() - started_at, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_memory_gb: float
    wall_seconds_range: tuple[float, float] | None = None

    def __str__(self) -> str:
        bounds = self.wall_seconds_range
        range_text = "{:.3g} to {:.3g}".format(*bounds) if bounds else "one run"
        duration = f"{self.wall_seconds:.3g} s ({range_text}; {self.cpu_seconds:.3g} of CPU)"
        return f"{duration}, {self.peak_memory_gb:.2f} GB"


class TimedCommandRunner:
    def __init__(self, directory: Path) -> None:
        self.home_directory = directory
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("EMSRISK_")
        } | {
            "EMSRISK_HOME": str(directory),
            "EMSRISK_TIMEZONE": "America/New_York",
            "EMSRISK_CLOCK": "events",
        }

    def measure_command(self, *arguments: str | Path) -> ResourceUsage:
        command = [sys.executable, "-S", "-c", _TIMER_SCRIPT, *_EMSRISK_COMMAND, *arguments]
        result = run(command, env=self._environment, stdout=PIPE, text=True, check=True)
        wait_status, wall_seconds, cpu_seconds, max_rss = map(float, result.stdout.split())
        if wait_status:
            sys.exit(f"`emsrisk {arguments[0]}` failed with wait status {wait_status:.0f}.")
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024  # the unit of ru_maxrss
        return ResourceUsage(wall_seconds, cpu_seconds, max_rss * bytes_per_unit / 1e9)

    def measure_median_run(self, *arguments: str | Path) -> ResourceUsage:
        """Return the median of three runs, or the first if it exceeds MAX_REPEATED_RUN_SECONDS."""
        if (first_run := self.measure_command(*arguments)).wall_seconds > MAX_REPEATED_RUN_SECONDS:
            return first_run
        fastest_run, median_run, slowest_run = sorted(
            [first_run, self.measure_command(*arguments), self.measure_command(*arguments)]
        )
        return median_run._replace(
            wall_seconds_range=(fastest_run.wall_seconds, slowest_run.wall_seconds)
        )

    @contextmanager
    def start_system(self, *options: str) -> Iterator[None]:
        with Popen(
            [*_EMSRISK_COMMAND, "up", *options], env=self._environment, stdout=PIPE
        ) as process:
            try:
                if not (process.stdout and b"ready" in process.stdout.readline()):
                    sys.exit(f"`emsrisk up` with options {options} did not report readiness.")
                yield
            finally:
                process.terminate()


def wait_for_idle_cpu() -> None:
    """Wait up to 60 s for background indexing or learning to finish (CPU below 15%)."""
    for _ in range(30):
        if psutil.cpu_percent(2) < 15:
            return


@contextmanager
def create_temporary_runner() -> Iterator[TimedCommandRunner]:
    with TemporaryDirectory() as directory:
        yield TimedCommandRunner(Path(directory))
