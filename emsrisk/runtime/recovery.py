"""Recovery of lost data from a backup, Kafka and the decision journal."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field

from emsrisk.runtime.discovery import connect_database, find_running_instance, lock_home
from emsrisk.runtime.servers.kafka_server import run_local_kafka
from emsrisk.runtime.servers.redis_server import run_local_redis
from emsrisk_core.services.decisions import apply_pending_decisions
from emsrisk_core.services.referrals import reload_alerts
from emsrisk_core.services.search import create_index_lock
from emsrisk_core.storage.backup import BackupFile, read_backup_header
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis_dump import load_redis_dump
from schemas.errors import UserError
from schemas.settings.root import Settings
from stream.kafka.broker_client import BrokerClient


class RestoreResult(BaseModel):
    backup: Path | None
    taken_at: AwareDatetime | None
    patients: int
    alerts_reloaded: int = Field(
        description="Alerts published after the backup. They are not raised again."
    )
    events_to_replay: int
    lost: list[str] = Field(description="Descriptions of the data that could not be recovered.")
    note: str


def restore_database(settings: Settings, path: Path | None, *, replace: bool) -> RestoreResult:
    """Restore the backup at `path`, or initialize an empty store if `path` is None.

    Running workers pause during the restore and resume automatically.
    """
    if path:
        read_backup_header(path)
        if not settings.key_path.exists():
            raise UserError(
                f"The key file {settings.key_path} is missing. "
                f"Restore the key that encrypted {path}."
            )
    with _connect_for_restore(settings) as db, ExitStack() as stack:
        backup = BackupFile(db, path) if path else None
        if db.metadata.has_data() and db.histories.count_patients() and not replace:
            raise UserError("Redis already contains patients. Add --replace to overwrite them.")
        broker = stack.enter_context(BrokerClient(db.settings)) if db.settings.kafka else None
        if broker:
            broker.create_topics()  # If Kafka is unavailable, raises before data is overwritten.

        with create_index_lock(db):
            metadata = backup.restore_data() if backup else load_redis_dump(db, [])
        alert_count = reload_alerts(db, broker.read_published_alerts(db.keyring)) if broker else 0
        db.deliveries.advance_cursors_after_restore()
        data_losses = broker.detect_data_loss(db, backup is not None) if broker else []
        for description in data_losses:
            db.offsets.record_data_loss(description)
        replay_count = broker.get_total_lag(db) if broker else 0
        db.mark_initialized(metadata)
        db.tombstones.save_purged_count(0)
        db.metadata.initialize_settings()
        apply_pending_decisions(db)
        if broker:
            note = "Repeat any import that was run after the backup."
        else:
            note = "kafka is not set, so no events are replayed. Resend all data since the backup."
        return RestoreResult(
            backup=path,
            taken_at=datetime.fromtimestamp(backup.created_at, UTC) if backup else None,
            patients=db.histories.count_patients(),
            alerts_reloaded=alert_count,
            events_to_replay=replay_count,
            lost=data_losses,
            note=note,
        )


@contextmanager
def _connect_for_restore(settings: Settings) -> Iterator[Database]:
    """Connect to the running instance. If there is none, run local servers until exit."""
    with ExitStack() as stack:
        if not find_running_instance(settings):
            stack.enter_context(lock_home(settings))
            redis_url = settings.redis_url
            if not redis_url:
                redis_url = stack.enter_context(run_local_redis(settings.home / "redis")).address
            kafka_address = settings.kafka
            kafka_directory = settings.home / "kafka"
            if kafka_address == "local" or (not kafka_address and kafka_directory.exists()):
                kafka_address = stack.enter_context(run_local_kafka(kafka_directory)).address
            settings = settings.model_copy(update={"redis_url": redis_url, "kafka": kafka_address})
        yield connect_database(settings)
