"""`emsrisk demo`: import, training and streaming of a simulated county in a temporary home."""

import os
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from batch.datasets.file_source import FileSource
from batch.jobs.nightly import run_nightly_job
from batch.simulator.county import GUILFORD_TIMEZONE, simulate_county, write_table_file
from emsrisk.cli.console import (
    show_alert,
    show_progress_bar,
    show_setup_link,
    show_spinner,
    stdout_console,
)
from emsrisk.cli.file_loading import import_files
from emsrisk.runtime.event_submission import read_input_events, wait_until_processed
from emsrisk.runtime.process_supervisor import create_cli_process, start_system
from emsrisk.runtime.settings_loader import load_settings
from emsrisk_core.services.ingest import InputEvent
from emsrisk_core.storage.database import Database
from schemas.errors import UserError
from schemas.events import Event
from stream.submitter import EventSubmitter

_HISTORY_YEARS = 3
_SECONDS_PER_SIMULATED_DAY = 0.3


def run_demo(kafka: str | None, scale: float, day_count: int, keep_running: bool) -> None:
    if kafka not in (None, "local"):
        raise UserError(
            f"--kafka {kafka} is not supported: the demo does not send synthetic events to an "
            "external broker. Specify --kafka local, or omit --kafka."
        )
    with _use_temporary_home() as home:
        settings = load_settings(home=home, timezone=GUILFORD_TIMEZONE, clock="events", kafka=kafka)
        with show_spinner("Simulating a county"):
            history_path, live_path = _write_simulated_files(home, scale, day_count)
        server_names = "Redis and Kafka" if kafka else "Redis"
        stdout_console.print(f"Starting {server_names}. All the data is synthetic.")
        with start_system(settings, "127.0.0.1", 0, worker_count=1) as supervisor:
            db = supervisor.db
            report = import_files(db, FileSource([history_path]))
            stdout_console.print(
                f"Imported {report.visits:,} calls by {report.patients:,} patients."
            )
            with show_spinner("Training") as set_label:
                nightly_result = run_nightly_job(db, set_label)
            stdout_console.print(
                f"{nightly_result.verdict} Streaming the next {day_count} days; Ctrl-C stops."
            )
            if keep_running:
                show_setup_link(db)
            referral_count = _stream_live_events(db, live_path, day_count)
            stdout_console.print(
                f"{referral_count} referrals in {day_count} days. The worklist: {supervisor.url}"
            )
            if keep_running:
                stdout_console.print(
                    f"Try `EMSRISK_HOME={home} emsrisk status`. Ctrl-C stops.", soft_wrap=True
                )
                with create_cli_process(settings, "report", "--live"):
                    supervisor.supervise_processes()


@contextmanager
def _use_temporary_home() -> Iterator[Path]:
    """Isolate this process and its children from EMSRISK_* variables and ./emsrisk.toml.

    Those settings may refer to production servers, directories and receivers, which must not
    receive synthetic events.
    """
    for name in [name for name in os.environ if name.upper().startswith("EMSRISK_")]:
        del os.environ[name]
    with TemporaryDirectory(prefix="emsrisk-demo-") as directory, chdir(directory):
        yield Path(directory)


def _write_simulated_files(home: Path, scale: float, day_count: int) -> tuple[Path, Path]:
    """Return the paths of the history file and of the file with the last `day_count` days."""
    end_time = datetime.now(GUILFORD_TIMEZONE).replace(hour=0, minute=0, second=0, microsecond=0)
    calls = simulate_county(0, scale, _HISTORY_YEARS + day_count / 365, end_time)
    is_live = pl.col("dispatched_at") >= end_time - timedelta(day_count)
    history_path = home / "history.csv"
    live_path = home / "live.csv"
    write_table_file(calls.filter(~is_live), history_path)
    write_table_file(calls.filter(is_live), live_path)
    return history_path, live_path


def _stream_live_events(db: Database, path: Path, day_count: int) -> int:
    """Submit `path` in one batch per day, print the alerts, and return the referral count."""
    submitter = EventSubmitter(db)
    alert_reader = db.alerts.create_reader()
    dataset_reader = FileSource([path]).open_reader(db.settings, GUILFORD_TIMEZONE)
    referral_count = 0
    with show_progress_bar("Streaming", day_count) as advance_progress:
        for _, input_events in groupby(read_input_events(dataset_reader), _get_dispatch_day):
            submitter.submit_events(list(input_events))
            wait_until_processed(submitter)
            for alert in alert_reader.read_alerts():
                show_alert(alert)
                referral_count += alert.kind == "referral"
            advance_progress(1)
            time.sleep(_SECONDS_PER_SIMULATED_DAY)
    return referral_count


def _get_dispatch_day(input_event: InputEvent) -> int:
    event = input_event.event
    return event.dispatched_at.toordinal() if isinstance(event, Event) else 0
