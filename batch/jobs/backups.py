"""Creation and rotation of the backups in the backup directory."""

import time
from datetime import UTC, datetime
from pathlib import Path

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.files import TEMPORARY_FILE_PREFIX
from emsrisk_core.storage.backup import write_backup
from emsrisk_core.storage.database import Database
from schemas.settings.root import Settings

_BACKUP_FILE_PATTERN = "emsrisk-*.backup"


def create_backup(db: Database) -> Path:
    """Write a timestamped backup. If that succeeds, delete expired backups and temporary files."""
    directory = db.settings.backup_directory
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = directory / f"emsrisk-{datetime.now(UTC):%Y%m%dT%H%M%S}Z.backup"
    write_backup(db, path)
    _delete_expired_files(directory, _BACKUP_FILE_PATTERN, db.settings.backup.days)
    _delete_expired_files(directory, f"{TEMPORARY_FILE_PREFIX}*", max_age_days=1)
    return path


def find_latest_backup(settings: Settings) -> Path | None:
    return max(settings.backup_directory.glob(_BACKUP_FILE_PATTERN), default=None)


def _delete_expired_files(directory: Path, pattern: str, max_age_days: float) -> None:
    # Modification times come from the system clock, not from `db.clock`.
    cutoff = time.time() - max_age_days * SECONDS_PER_DAY
    for path in directory.glob(pattern):
        if path.stat().st_mtime < cutoff:
            path.unlink()
