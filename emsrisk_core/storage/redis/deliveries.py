"""Notification state per receiver: its cursor in the alert log, refused alerts and lease.

Only entry ids are stored, so an alert that is erased from the log cannot be delivered.
"""

from contextlib import suppress

from redis.exceptions import LockError
from redis.lock import Lock

from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.metadata import MetadataRepository
from emsrisk_core.storage.redis.monitoring import CounterRepository
from emsrisk_core.storage.redis.referrals import AlertLogEntry, AlertRepository, parse_alert_entries
from emsrisk_core.storage.redis.session import RedisRepository, Session
from schemas import metrics
from schemas.alerts import NotificationChannel
from schemas.settings.notifications import WebhookReceiverSettings

LEASE_TTL_SECONDS = 10
_LOG_START_ID = b"0-0"


class DeliveryRepository(RedisRepository):
    def initialize_cursors(self) -> None:
        """Start new receivers at the end of the log. Call this before any alert can be raised."""
        for name in self._session.settings.notify.receivers:
            newest_entry = AlertRepository(self._session).get_newest_entry()
            cursor = newest_entry.id if newest_entry else _LOG_START_ID
            self._session.write_command("HSETNX", RedisKey.DELIVERY_CURSORS, name, cursor)

    def advance_cursors_after_restore(self) -> None:
        """Skip the reloaded alerts, except for webhooks, which deduplicate by `alert_id`."""
        newest_entry = AlertRepository(self._session).get_newest_entry()
        for name, receiver in self._session.settings.notify.receivers.items():
            if newest_entry and not isinstance(receiver, WebhookReceiverSettings):
                self._session.write_field(RedisKey.DELIVERY_CURSORS, name, newest_entry.id)

    def open_cursor(self, name: str, channel: NotificationChannel) -> DeliveryCursor:
        return DeliveryCursor(self._session, name, channel)

    def create_lease(self, name: str) -> DeliveryLease:
        key = RedisKey.DELIVERY_LEASE + name
        return DeliveryLease(self._client.lock(key, LEASE_TTL_SECONDS, thread_local=False))


class DeliveryCursor:
    def __init__(self, session: Session, name: str, channel: NotificationChannel) -> None:
        self._session, self._name, self._channel = session, name, channel
        self._refused_key = RedisKey.REFUSED_DELIVERIES + name

    def list_pending(self, limit: int | None = None) -> list[AlertLogEntry]:
        # A restore loads the log before it advances the cursors.
        MetadataRepository(self._session).require_data()
        if not (cursor := self._session.read_field(RedisKey.DELIVERY_CURSORS, self._name)):
            return []
        entries = self._session.client.xrange(RedisKey.ALERTS, b"(" + cursor, count=limit)
        return parse_alert_entries(entries)

    def ensure_initialized(self) -> None:
        """Start at the beginning of the log if Redis was emptied after `initialize_cursors`."""
        self._session.write_command("HSETNX", RedisKey.DELIVERY_CURSORS, self._name, _LOG_START_ID)

    def record_success(self, last_entry: AlertLogEntry) -> None:
        def write_success(session: Session) -> None:
            self._advance_cursor(session, last_entry)
            session.delete_fields(RedisKey.DELIVERY_ERRORS, [self._name])

        self._session.run_transaction(write_success)

    def record_failure(self, error_message: str) -> None:
        self._session.run_transaction(lambda session: self._write_error(session, error_message))

    def record_refusal(self, entry: AlertLogEntry, error_message: str) -> None:
        """Skip `entry`, and keep its id for a manual retry."""

        def write_refusal(session: Session) -> None:
            self._advance_cursor(session, entry)
            self._write_error(session, error_message)
            session.write_command("SADD", self._refused_key, entry.id)

        self._session.run_transaction(write_refusal)

    def list_refused(self) -> list[AlertLogEntry]:
        client = self._session.client
        with client.pipeline() as pipeline:
            for entry_id in sorted(client.smembers(self._refused_key), key=_parse_stream_id):
                pipeline.xrange(RedisKey.ALERTS, entry_id, entry_id)
            return [*parse_alert_entries(entries) for entries in pipeline.execute()]

    def clear_refusal(self, entry: AlertLogEntry) -> None:
        self._session.write_command("SREM", self._refused_key, entry.id)

    def get_last_error(self) -> str | None:
        return self._session.read_field(RedisKey.DELIVERY_ERRORS, self._name).decode() or None

    def _advance_cursor(self, session: Session, entry: AlertLogEntry) -> None:
        # A suspended process may resume after another has advanced the cursor further.
        cursor = session.read_field(RedisKey.DELIVERY_CURSORS, self._name) or _LOG_START_ID
        if _parse_stream_id(entry.id) > _parse_stream_id(cursor):
            session.write_field(RedisKey.DELIVERY_CURSORS, self._name, entry.id)

    def _write_error(self, session: Session, error_message: str) -> None:
        session.write_field(RedisKey.DELIVERY_ERRORS, self._name, error_message.encode())
        CounterRepository(session).increment_counter(metrics.DELIVERY_FAILURES_TOTAL, self._channel)


class DeliveryLease:
    """An exclusive lock on one receiver, which expires after `LEASE_TTL_SECONDS`."""

    def __init__(self, lock: Lock) -> None:
        self._lock = lock

    def acquire_or_renew(self) -> None:
        try:
            self._lock.reacquire()
        except LockError:
            self._lock.acquire(blocking=False)

    def is_held(self) -> bool:
        return bool(self._lock.owned())

    def release_lock(self) -> None:
        with suppress(LockError):
            self._lock.release()


def _parse_stream_id(entry_id: bytes) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split(b"-")))
