"""The result of `emsrisk status`."""

from urllib.parse import urlsplit

from kafka.errors import KafkaError
from pydantic import BaseModel, Field

from emsrisk.runtime.discovery import connect_database, find_running_instance
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import OUTAGE_ERRORS, DataLostError
from schemas.settings.root import Settings
from stream.kafka.credentials import BrokerConnectionError
from stream.submitter import EventSubmitter


class SystemStatus(BaseModel):
    """A field is null if its value could not be read."""

    ready: bool = False
    url: str | None = None
    prometheus: str | None = None
    kafka: str | None = None
    redis: str | None = Field(None, description="The Redis URL, without credentials.")
    timezone: str | None = None
    clock: str | None = None
    patients: int | None = None
    visits: int | None = None
    rejected: int | None = None
    lag: int | None = Field(None, description="Unprocessed events plus unpublished alerts.")
    model: str | None = Field(None, description="The live version; null until one is trained.")
    labels_learned: int | None = Field(None, description="Labels applied to the online model.")
    alarms: list[str] = []


def read_status(settings: Settings) -> SystemStatus:
    """Return the status. A Redis or Kafka outage is reported in `alarms` and does not raise."""
    status = SystemStatus()
    instance = find_running_instance(settings)
    if not (instance or settings.redis_url):
        return status
    status.prometheus = instance.prometheus if instance else None
    try:
        db = connect_database(settings)
        status.redis = _remove_credentials(db.settings.redis_url or "")
        status.url = instance.url if instance else None
        status.kafka = db.settings.kafka
        try:
            # The lag is read first, so that a lag of 0 implies that the counts are up to date.
            status.lag = EventSubmitter(db).get_pending_count()
        finally:
            _fill_storage_fields(status, db)
        status.ready = instance.ready if instance else True
    except (DataLostError, BrokerConnectionError) as error:
        status.alarms.append(str(error))
    except OUTAGE_ERRORS:
        status.alarms.append("Redis is not responding.")
    except KafkaError:
        status.alarms.append("Kafka is not responding.")
    return status


def _fill_storage_fields(status: SystemStatus, db: Database) -> None:
    state = db.metadata.load_state()
    status.timezone = state.timezone.key if state.timezone else None
    status.clock = db.settings.clock or "wall"
    status.patients = db.histories.count_patients()
    status.visits = sum(state.visits_by_day.values())
    status.alarms = db.offsets.list_data_losses() + db.feed_health.list_alarms(state)
    status.rejected = db.dead_letters.count_dead_letters()
    status.model = state.model.version if state.model else None
    status.labels_learned = state.online_state.learned if state.online_state else None


def _remove_credentials(url: str) -> str:
    """Remove the user information and the query string, either of which may contain a password."""
    url_parts = urlsplit(url)
    return url_parts._replace(netloc=url_parts.netloc.rpartition("@")[2], query="").geturl()
