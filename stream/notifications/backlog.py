"""A receiver's undelivered alerts and their due time.

The due time depends only on the alert log, so a missed digest is overdue and is sent late.
"""

from datetime import UTC, datetime, time, timedelta, tzinfo

from emsrisk_core.storage.database import Database
from schemas.alerts import ReceiverStatus
from schemas.settings.notifications import ReceiverSettings, WebhookReceiverSettings

_MAX_BATCH_DELAY_SECONDS = 60


def compute_due_timestamp(
    receiver: ReceiverSettings, oldest_logged_at: float, newest_logged_at: float, timezone: tzinfo
) -> float:
    """Return the timestamp at which the receiver's pending alerts are due for delivery."""
    if isinstance(receiver, WebhookReceiverSettings):
        return oldest_logged_at
    if receiver.digest_hour is None:
        return min(
            newest_logged_at + receiver.gather_seconds, oldest_logged_at + _MAX_BATCH_DELAY_SECONDS
        )
    day = datetime.fromtimestamp(oldest_logged_at, timezone).date()
    digest_time = time(receiver.digest_hour)
    digest_timestamps = (
        datetime.combine(day + timedelta(day_offset), digest_time, timezone).timestamp()
        for day_offset in (0, 1)
    )
    return next(timestamp for timestamp in digest_timestamps if timestamp > oldest_logged_at)


class ReceiverBacklog:
    def __init__(self, db: Database, name: str, receiver: ReceiverSettings) -> None:
        self.name = name
        self.receiver = receiver
        self.cursor = db.deliveries.open_cursor(name, receiver.channel)
        self._db = db
        self._timezone = db.metadata.load_state().timezone or UTC

    def get_overdue_seconds(self) -> float:
        """Return the seconds since the oldest pending alert became due, or 0 if none is due."""
        pending_entries = self.cursor.list_pending(1)
        newest_entry = self._db.alerts.get_newest_entry()
        if not (pending_entries and newest_entry):
            return 0
        due_at = compute_due_timestamp(
            self.receiver, pending_entries[0].logged_at, newest_entry.logged_at, self._timezone
        )
        return max(self._db.alerts.get_server_time() - due_at, 0)

    def get_status(self) -> ReceiverStatus:
        return ReceiverStatus(
            receiver=self.name,
            waiting=len(self.cursor.list_pending()),
            overdue_seconds=self.get_overdue_seconds(),
            refused=[entry.alert.alert_id for entry in self.cursor.list_refused()],
            problem=self.cursor.get_last_error(),
        )


def list_receiver_backlogs(db: Database) -> list[ReceiverBacklog]:
    receivers_by_name = db.settings.notify.receivers
    return [ReceiverBacklog(db, name, receiver) for name, receiver in receivers_by_name.items()]
