"""Background tasks of the web process: pending decisions, erasures and search indexing."""

import time
from collections.abc import Callable

import structlog
from tenacity import RetryCallState, retry, retry_if_exception_type, wait_fixed

from batch.jobs.retention import complete_pending_erasures
from emsrisk_core.resilience import start_daemon_thread
from emsrisk_core.services.decisions import apply_pending_decisions
from emsrisk_core.services.search import update_search_index_if_idle
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from schemas.errors import UserError

_OUTAGE_RETRY_DELAY_SECONDS = 1
_USER_ERROR_RETRY_DELAY_SECONDS = 3_600
_IDLE_INTERVAL_SECONDS = 1
# Under load, short intervals keep each batch small. A large batch would delay event processing.
_BUSY_INTERVAL_SECONDS = 0.05

type BackgroundTask = Callable[[Database], object]


def start_background_tasks(db: Database) -> None:
    start_daemon_thread(
        lambda: _run_task_loop(db, apply_pending_decisions, complete_pending_erasures)
    )
    start_daemon_thread(lambda: _run_task_loop(db, update_search_index_if_idle))


def _run_task_loop(db: Database, *tasks: BackgroundTask) -> None:
    while True:
        had_work = run_tasks_with_retry(db, *tasks)
        time.sleep(_BUSY_INTERVAL_SECONDS if had_work else _IDLE_INTERVAL_SECONDS)


def _log_task_error(retry_state: RetryCallState) -> None:
    assert retry_state.outcome
    structlog.get_logger().error(str(retry_state.outcome.exception()))


# The outage policy is the inner decorator, because DataLostError matches both policies.
@retry(
    retry=retry_if_exception_type(UserError),
    wait=wait_fixed(_USER_ERROR_RETRY_DELAY_SECONDS),
    before_sleep=_log_task_error,
)
@retry(retry=retry_if_exception_type(OUTAGE_ERRORS), wait=wait_fixed(_OUTAGE_RETRY_DELAY_SECONDS))
def run_tasks_with_retry(db: Database, *tasks: BackgroundTask) -> bool:
    """Run all `tasks` in order, and return whether any of them reported work."""
    results = [task(db) for task in tasks]
    return any(results)
