"""Delivers alerts in order and at least once: the cursor advances only after a send.

Each receiver has its own thread, so that a slow receiver does not block the others.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event, Lock

import structlog

from emsrisk_core.resilience import start_daemon_thread
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from emsrisk_core.storage.redis.deliveries import DeliveryLease
from schemas.errors import UserError
from schemas.settings.notifications import WebhookReceiverSettings
from stream.notifications.backlog import ReceiverBacklog, list_receiver_backlogs
from stream.notifications.sender_factory import create_senders
from stream.notifications.sender_protocol import (
    DeliveryError,
    NotificationSender,
    PermanentDeliveryError,
)

_POLL_INTERVAL_SECONDS = 0.25
_OUTAGE_RETRY_INTERVAL_SECONDS = 1
_MAX_BACKOFF_SECONDS = 300
_LEASE_RENEWAL_INTERVAL_SECONDS = 1
_SHUTDOWN_TIMEOUT_SECONDS = 1

log = structlog.get_logger()


class DeliveryWorker:
    def __init__(
        self, backlog: ReceiverBacklog, sender: NotificationSender, lease: DeliveryLease
    ) -> None:
        self._backlog = backlog
        self._sender = sender
        self.lease = lease
        self._failure_count = 0
        self.delivery_lock = Lock()

    def run_delivery_loop(self, stop_event: Event) -> None:
        delay_seconds = 0.0
        while not stop_event.wait(delay_seconds):
            try:
                with self.delivery_lock:
                    delay_seconds = self._deliver_due_alerts()
            except OUTAGE_ERRORS as error:
                log.warning(
                    "delivery is blocked by a Redis outage; retrying", cause=type(error).__name__
                )
                delay_seconds = _OUTAGE_RETRY_INTERVAL_SECONDS

    def _deliver_due_alerts(self) -> float:
        """Send the due alerts. Return the seconds to wait before the next attempt."""
        name = self._backlog.name
        cursor = self._backlog.cursor
        if not self.lease.is_held():
            return _POLL_INTERVAL_SECONDS
        cursor.ensure_initialized()
        entry_limit = 1 if isinstance(self._backlog.receiver, WebhookReceiverSettings) else None
        if not (
            self._backlog.get_overdue_seconds() and (entries := cursor.list_pending(entry_limit))
        ):
            return _POLL_INTERVAL_SECONDS
        try:
            self._sender.send_alerts([entry.alert for entry in entries])
        except PermanentDeliveryError as error:
            (entry,) = entries
            cursor.record_refusal(entry, str(error))
            log.error(
                "the receiver rejected an alert; `emsrisk notify retry` resends it",
                receiver=name,
                alert_id=entry.alert.alert_id,
                cause=str(error),
            )
        except DeliveryError as error:
            self._failure_count += 1
            cursor.record_failure(str(error))
            log.warning("delivery failed; retrying", receiver=name, cause=str(error))
            return compute_backoff_seconds(self._failure_count)
        else:
            cursor.record_success(entries[-1])
        self._failure_count = 0
        return 0


class NotificationService:
    def __init__(self, db: Database) -> None:
        """Validate the notification settings and initialize the cursors of new receivers."""
        _validate_notification_settings(db)
        senders_by_name = create_senders(db.settings)
        db.deliveries.initialize_cursors()
        self._workers = [
            DeliveryWorker(
                backlog, senders_by_name[backlog.name], db.deliveries.create_lease(backlog.name)
            )
            for backlog in list_receiver_backlogs(db)
        ]
        self._stop_event = Event()

    @contextmanager
    def run_workers(self) -> Iterator[None]:
        start_daemon_thread(self._renew_leases)
        for worker in self._workers:
            start_daemon_thread(partial(worker.run_delivery_loop, self._stop_event))
        try:
            yield
        finally:
            self._stop_workers()

    def _renew_leases(self) -> None:
        """Renew in a separate thread, so that a lease does not expire during a slow delivery."""
        while not self._stop_event.is_set():
            with suppress(*OUTAGE_ERRORS):
                for worker in self._workers:
                    worker.lease.acquire_or_renew()
            self._stop_event.wait(_LEASE_RENEWAL_INTERVAL_SECONDS)

    def _stop_workers(self) -> None:
        """Release each lease, unless its delivery exceeds _SHUTDOWN_TIMEOUT_SECONDS.

        A lease that is not released expires.
        """
        self._stop_event.set()
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        with suppress(*OUTAGE_ERRORS):
            for worker in self._workers:
                if worker.delivery_lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                    worker.lease.release_lock()


def _validate_notification_settings(db: Database) -> None:
    apprise_receivers = db.settings.notify.people.values()
    if apprise_receivers and not db.settings.web.public_url:
        raise UserError("notify.people requires web.public_url. Set it to the worklist's URL.")
    has_digest = any(receiver.digest_hour is not None for receiver in apprise_receivers)
    if has_digest and not db.metadata.load_state().timezone:
        raise UserError("notify.people.NAME.digest_hour requires a timezone. Set EMSRISK_TIMEZONE.")


def compute_backoff_seconds(failure_count: int) -> int:
    """Return 2 ** (failure_count - 1), limited to _MAX_BACKOFF_SECONDS."""
    return min(1 << (failure_count - 1), _MAX_BACKOFF_SECONDS)
