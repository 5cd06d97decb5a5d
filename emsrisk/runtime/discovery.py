"""Discovery of the instance that `emsrisk up` started in the same home directory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel

from emsrisk_core.files import write_file_atomically
from emsrisk_core.services.decisions import apply_pending_decisions
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.session import Clock
from schemas.errors import UserError
from schemas.settings.root import Settings
from schemas.settings.services import TopicSettings

_INSTANCE_INFO_FILENAME = "running.json"
_LOCK_FILENAME = "up.lock"


class InstanceInfo(BaseModel):
    redis_url: str
    kafka: str | None
    clock: Literal["wall", "events"]
    topics: TopicSettings
    url: str
    public_url: str | None = None
    prometheus: str | None = None
    ready: bool = False


@contextmanager
def lock_home(settings: Settings) -> Iterator[None]:
    """Lock `settings.home` exclusively. The kernel releases the lock when the process exits."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    info_path = settings.home / _INSTANCE_INFO_FILENAME
    try:
        lock = _create_home_lock(settings).acquire(timeout=1)
    except Timeout:
        raise UserError(
            f"emsrisk is already running in {settings.home}. Stop that instance, "
            "or set EMSRISK_HOME to a different directory."
        ) from None
    with lock:
        info_path.unlink(missing_ok=True)
        try:
            yield
        finally:
            info_path.unlink(missing_ok=True)


def write_instance_info(settings: Settings, instance: InstanceInfo) -> None:
    info_path = settings.home / _INSTANCE_INFO_FILENAME
    write_file_atomically(info_path, instance.model_dump_json().encode())


def find_running_instance(settings: Settings) -> InstanceInfo | None:
    """Return None if the instance file is missing, or is stale because the home is not locked."""
    info_path = settings.home / _INSTANCE_INFO_FILENAME
    try:
        instance = InstanceInfo.model_validate_json(info_path.read_text())
        with _create_home_lock(settings).acquire(blocking=False):
            return None
    except FileNotFoundError:
        return None
    except Timeout:
        return instance


def connect_database(settings: Settings, clock: Clock = time.time) -> Database:
    """Connect, and apply pending decisions. A running instance's values override `settings`."""
    if instance := find_running_instance(settings):
        public_url = instance.public_url or settings.web.public_url or instance.url
        overrides = {
            "redis_url": instance.redis_url,
            "kafka": instance.kafka,
            "clock": instance.clock,
            "topics": instance.topics,
            "web": settings.web.model_copy(update={"public_url": public_url}),
        }
        settings = settings.model_copy(update=overrides)
    if not settings.redis_url:
        raise UserError(
            f"emsrisk is not running in {settings.home}. Start it with `emsrisk up`, "
            "or set EMSRISK_HOME to the home of the running instance."
        )
    db = Database(settings.redis_url, settings, clock)
    if db.metadata.has_data():
        db.metadata.initialize_settings()
        apply_pending_decisions(db)
    return db


def _create_home_lock(settings: Settings) -> FileLock:
    return FileLock(settings.home / _LOCK_FILENAME)
