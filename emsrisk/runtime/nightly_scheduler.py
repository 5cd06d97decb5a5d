"""Scheduling of the nightly job, which runs in a child process to release its memory on exit."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from threading import Event

import structlog
from apscheduler.schedulers.background import BackgroundScheduler

from emsrisk.runtime.process_supervisor import create_cli_process
from emsrisk_core.storage.database import Database
from schemas.settings.root import Settings

_NIGHTLY_START_MINUTE = 15
_POLL_INTERVAL_SECONDS = 0.5

log = structlog.get_logger()


@contextmanager
def run_nightly_scheduler(db: Database) -> Iterator[None]:
    """Run the job daily at `nightly_hour`. No job is scheduled if `clock` is "events"."""
    if db.metadata.has_data():
        timezone = db.metadata.load_state().timezone
    else:
        timezone = db.settings.effective_timezone
    scheduler = BackgroundScheduler(timezone=timezone or UTC)
    stop_event = Event()
    if db.settings.clock != "events":
        scheduler.add_job(
            _run_nightly_jobs,
            "cron",
            [db.settings, stop_event],
            hour=db.settings.nightly_hour,
            minute=_NIGHTLY_START_MINUTE,
            misfire_grace_time=None,
        )
    scheduler.start()
    try:
        yield
    finally:
        stop_event.set()
        scheduler.shutdown()


def _run_nightly_jobs(settings: Settings, stop_event: Event) -> None:
    if exit_code := _run_cli_command(settings, stop_event, "nightly"):
        log.error("the nightly job failed", exit_code=exit_code)
    elif not stop_event.is_set() and (
        exit_code := _run_cli_command(settings, stop_event, "report", "--live")
    ):
        log.error("`emsrisk report --live` failed", exit_code=exit_code)


def _run_cli_command(settings: Settings, stop_event: Event, *arguments: str) -> int | None:
    """Return the exit code, or None if `stop_event` was set before the command exited."""
    with create_cli_process(settings, *arguments) as process:
        while (exit_code := process.get_exit_code()) is None:
            if stop_event.wait(_POLL_INTERVAL_SECONDS):
                break
    return exit_code
