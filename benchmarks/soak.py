"""Checks that memory, excluding stored history, stays constant under a steady synthetic feed.

Run with `python -m benchmarks.soak [MINUTES]`. Exits with 1 above MAX_MEMORY_GROWTH_RATIO.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import polars as pl
import psutil

from batch.datasets.file_source import FileSource
from batch.simulator.county import GUILFORD_TIMEZONE, simulate_county, write_table_file
from emsrisk.cli.file_loading import import_files
from emsrisk.runtime.event_submission import wait_until_processed
from emsrisk.runtime.process_supervisor import ProcessSupervisor, create_cli_process, start_system
from emsrisk.runtime.servers.lifecycle import run_to_completion
from emsrisk.runtime.settings_loader import load_settings
from emsrisk_core.storage.database import Database
from schemas.users import UserRole
from stream.http.authentication import load_ingest_token
from stream.submitter import EventSubmitter

EVENTS_PER_SECOND = 50
SAMPLE_INTERVAL_SECONDS = 5
SIMULATED_DAY_COUNT = 5  # each ends with a nightly job; the first is the warm-up
MAX_MEMORY_GROWTH_RATIO = 0.05
# Redis keys that are expected to grow with the number of calls.
HISTORY_KEY_PREFIXES = (
    "incidents",
    "histories",
    "aliases",
    "visits_by_day",
    "alerts",
    "referrals",
    "model",
)
MEMORY_GAUGE_NAMES = ("worker", "web", "Redis excluding history")
BYTES_PER_MB = 1 << 20


def main(minutes: float) -> int:
    for name in [name for name in os.environ if name.upper().startswith("EMSRISK_")]:
        del os.environ[name]
    with TemporaryDirectory(prefix="emsrisk-soak-") as directory, chdir(directory):
        home = Path(directory)
        settings = load_settings(
            home=home, timezone=GUILFORD_TIMEZONE, clock="events", kafka="local"
        )
        with start_system(settings, "127.0.0.1", 0, worker_count=1) as supervisor:
            live_calls = import_history_and_train(supervisor.db, home)
            samples = list(
                run_soak_test(supervisor, live_calls, round(minutes * 60 / SIMULATED_DAY_COUNT))
            )
    daily_peaks_mb = (
        pl.DataFrame(samples, infer_schema_length=None)
        .fill_null(0)
        .group_by("day")
        .max()
        .sort("day")
    )
    print(f"{EVENTS_PER_SECOND} synthetic events/s for {minutes:g} minutes. Peaks in MB:")
    for name in daily_peaks_mb.columns[1:]:
        if max(daily_peaks_mb[name]) >= 0.01:
            print(f"{name:28}", *(f"{peak:8.2f}" for peak in daily_peaks_mb[name]))
    growth_by_gauge = {
        name: daily_peaks_mb[name][-1] / daily_peaks_mb[name][1] - 1 for name in MEMORY_GAUGE_NAMES
    }
    for name, ratio in growth_by_gauge.items():
        print(f"{name}: {ratio:+.1%} since day 2 (maximum {MAX_MEMORY_GROWTH_RATIO:+.0%})")
    return int(max(growth_by_gauge.values()) > MAX_MEMORY_GROWTH_RATIO)


def import_history_and_train(db: Database, home: Path) -> pl.DataFrame:
    """Import three years of calls, train on them, and return the later calls."""
    calls = simulate_county(seed=0, scale=0.2, years=8)
    is_history = pl.col("dispatched_at") < pl.col("dispatched_at").min() + timedelta(3 * 365)
    write_table_file(calls.filter(is_history), home / "history.csv")
    import_files(db, FileSource([home / "history.csv"]))
    run_nightly_job(db)
    return calls.filter(~is_history)


def run_soak_test(
    supervisor: ProcessSupervisor, live_calls: pl.DataFrame, day_seconds: int
) -> Iterator[dict[str, float]]:
    """Post events to Kafka over HTTP, request `/` and `/metrics`, and yield memory samples."""
    db = supervisor.db
    batches = live_calls.iter_slices(EVENTS_PER_SECOND)
    if len(live_calls) < SIMULATED_DAY_COUNT * day_seconds * EVENTS_PER_SECOND:
        sys.exit(f"MINUTES needs more than the {len(live_calls):,} simulated calls. Reduce it.")
    headers = {"Authorization": f"Bearer {load_ingest_token(db.settings)}"}
    credentials = {"name": "soak", "password": "plum kettle morning"}
    db.users.create_user(credentials["name"], UserRole.WORKER, credentials["password"])
    with httpx.Client(base_url=supervisor.url, timeout=60) as client:
        client.post("/sign-in", data=credentials)
        for day in range(SIMULATED_DAY_COUNT):
            started_at = time.monotonic()
            for second in range(1, day_seconds + 1):
                body = next(batches).write_json()
                client.post("/v1/events", content=body, headers=headers).raise_for_status()
                if second % SAMPLE_INTERVAL_SECONDS == 0:
                    for page in ("/", "/metrics"):
                        client.get(page).raise_for_status()
                    yield {"day": day} | sample_memory_usage(supervisor)
                time.sleep(max(started_at + second - time.monotonic(), 0))
            wait_until_processed(EventSubmitter(db))
            run_nightly_job(db)


def sample_memory_usage(supervisor: ProcessSupervisor) -> dict[str, float]:
    """Return memory usage in MB by component. Exit if a child process has exited."""
    redis_client = supervisor.db.redis
    mb_by_key = {
        f"  {name}": (redis_client.memory_usage(name, samples=0) or 0) / BYTES_PER_MB
        for name in sorted(key.decode() for key in redis_client.scan_iter(count=1_000))
        if not name.startswith(HISTORY_KEY_PREFIXES)
    }
    worker_process, web_process = (
        psutil.Process(supervisor.processes_by_name[name].pid) for name in ("worker 1", "web")
    )
    if any(child.get_exit_code() is not None for child in supervisor.processes_by_name.values()):
        sys.exit("A child process exited during the soak test.")
    gauge_values_mb = (
        worker_process.memory_info().rss / BYTES_PER_MB,
        web_process.memory_info().rss / BYTES_PER_MB,
        sum(mb_by_key.values()),
    )
    total_mb_by_label = {"Redis total": redis_client.info("memory")["used_memory"] / BYTES_PER_MB}
    return (
        total_mb_by_label | dict(zip(MEMORY_GAUGE_NAMES, gauge_values_mb, strict=True)) | mb_by_key
    )


def run_nightly_job(db: Database) -> None:
    job = create_cli_process(db.settings, "nightly")
    job.log_path = db.settings.home / "nightly.log"
    run_to_completion(job, "The nightly job failed")


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 20))
