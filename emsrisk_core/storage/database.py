"""The entry point to storage: a connection, its repositories and transactions."""

import time
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property

from emsrisk_core.storage.crypto import Keyring
from emsrisk_core.storage.redis.client import RedisClient
from emsrisk_core.storage.redis.metadata import read_key_fingerprint
from emsrisk_core.storage.redis.session import Clock, Session, open_redis
from emsrisk_core.storage.sql.connection import SqliteDatabase
from emsrisk_core.storage.sql.journal import Journal
from schemas.errors import UserError
from schemas.settings.root import Settings
lazy from emsrisk_core.storage.redis.dead_letters import DeadLetterRepository, WatchedFileRepository
lazy from emsrisk_core.storage.redis.deliveries import DeliveryRepository
lazy from emsrisk_core.storage.redis.histories import (
    ChangeLogRepository,
    ChartRepository,
    HistoryRepository,
)
lazy from emsrisk_core.storage.redis.imports import ImportRepository
lazy from emsrisk_core.storage.redis.incidents import (
    AliasRepository,
    IncidentRepository,
    TombstoneRepository,
)
lazy from emsrisk_core.storage.redis.kafka_state import OffsetRepository, OutboxRepository
lazy from emsrisk_core.storage.redis.merge_proposals import MergeProposalRepository
lazy from emsrisk_core.storage.redis.metadata import MetadataRepository
lazy from emsrisk_core.storage.redis.models import ModelRepository
lazy from emsrisk_core.storage.redis.monitoring import (
    CounterRepository,
    FeedHealthRepository,
    ProcessStatusRepository,
)
lazy from emsrisk_core.storage.redis.referrals import (
    AlertRepository,
    CaseRepository,
    ReferralRepository,
)
lazy from emsrisk_core.storage.redis.reports import PopulationRepository, ReportRepository
lazy from emsrisk_core.storage.redis.scores import (
    IssuedScoreRepository,
    PendingLabelRepository,
    RankingRepository,
)
lazy from emsrisk_core.storage.sql.audit import AuditRepository, ReadMarkerRepository
lazy from emsrisk_core.storage.sql.sessions import LoginSessionRepository
lazy from emsrisk_core.storage.sql.users import UserRepository


class Repositories:
    """The Redis repositories, bound to one session."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.settings, self.keyring, self.clock = session.settings, session.keyring, session.clock

    @cached_property
    def metadata(self) -> MetadataRepository:
        return MetadataRepository(self.session)

    @cached_property
    def incidents(self) -> IncidentRepository:
        return IncidentRepository(self.session)

    @cached_property
    def aliases(self) -> AliasRepository:
        return AliasRepository(self.session)

    @cached_property
    def tombstones(self) -> TombstoneRepository:
        return TombstoneRepository(self.session)

    @cached_property
    def histories(self) -> HistoryRepository:
        return HistoryRepository(self.session)

    @cached_property
    def charts(self) -> ChartRepository:
        return ChartRepository(self.session)

    @cached_property
    def change_log(self) -> ChangeLogRepository:
        return ChangeLogRepository(self.session)

    @cached_property
    def rankings(self) -> RankingRepository:
        return RankingRepository(self.session)

    @cached_property
    def issued_scores(self) -> IssuedScoreRepository:
        return IssuedScoreRepository(self.session)

    @cached_property
    def pending_labels(self) -> PendingLabelRepository:
        return PendingLabelRepository(self.session)

    @cached_property
    def cases(self) -> CaseRepository:
        return CaseRepository(self.session)

    @cached_property
    def referrals(self) -> ReferralRepository:
        return ReferralRepository(self.session)

    @cached_property
    def alerts(self) -> AlertRepository:
        return AlertRepository(self.session)

    @cached_property
    def models(self) -> ModelRepository:
        return ModelRepository(self.session)

    @cached_property
    def offsets(self) -> OffsetRepository:
        return OffsetRepository(self.session)

    @cached_property
    def outbox(self) -> OutboxRepository:
        return OutboxRepository(self.session)

    @cached_property
    def dead_letters(self) -> DeadLetterRepository:
        return DeadLetterRepository(self.session)

    @cached_property
    def watched_files(self) -> WatchedFileRepository:
        return WatchedFileRepository(self.session)

    @cached_property
    def deliveries(self) -> DeliveryRepository:
        return DeliveryRepository(self.session)

    @cached_property
    def merge_proposals(self) -> MergeProposalRepository:
        return MergeProposalRepository(self.session)

    @cached_property
    def imports(self) -> ImportRepository:
        return ImportRepository(self.session)

    @cached_property
    def reports(self) -> ReportRepository:
        return ReportRepository(self.session)

    @cached_property
    def population(self) -> PopulationRepository:
        return PopulationRepository(self.session)

    @cached_property
    def counters(self) -> CounterRepository:
        return CounterRepository(self.session)

    @cached_property
    def feed_health(self) -> FeedHealthRepository:
        return FeedHealthRepository(self.session)

    @cached_property
    def process_status(self) -> ProcessStatusRepository:
        return ProcessStatusRepository(self.session)


class Transaction(Repositories):
    """Repositories whose writes are committed together, if no field that they read has changed."""


class Database(Repositories):
    """Repositories whose writes are committed immediately, and the SQLite repositories."""

    def __init__(self, url: str, settings: Settings, clock: Clock = time.time) -> None:
        self.url, self.redis = url, open_redis(url, settings)
        weakref.finalize(self, self.redis.close)
        super().__init__(Session(self.redis, _load_keyring(self.redis, settings), settings, clock))
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.sqlite = SqliteDatabase(settings.home / "journal.db")
        self.sqlite.create_schema()
        self.journal = Journal(self.sqlite, self.keyring, clock)
        # If this marker exists, an empty Redis means data loss, not a first start.
        self._in_use_marker = settings.home / "in-use"
        if not self._in_use_marker.exists():
            self.mark_initialized({})

    @cached_property
    def audit(self) -> AuditRepository:
        return AuditRepository(self.sqlite, self.keyring, self.clock)

    @cached_property
    def read_markers(self) -> ReadMarkerRepository:
        return ReadMarkerRepository(self.sqlite, self.keyring, self.clock)

    @cached_property
    def users(self) -> UserRepository:
        return UserRepository(self.sqlite, self.keyring, self.clock)

    @cached_property
    def login_sessions(self) -> LoginSessionRepository:
        return LoginSessionRepository(self.sqlite, self.keyring, self.clock)

    def run_transaction[T](self, operation: Callable[[Transaction], T]) -> T:
        """Call `operation` and commit its writes. After a conflict, call it again."""
        return self.session.run_transaction(lambda session: operation(Transaction(session)))

    def mark_initialized(self, metadata: Mapping[bytes, bytes]) -> None:
        """Store `metadata` with the format version, which lets every process use the data."""
        self.metadata.write_header(metadata)
        self._in_use_marker.touch()


def _load_keyring(client: RedisClient, settings: Settings) -> Keyring:
    """Raise UserError if the data in Redis was encrypted with a different key."""
    fingerprint, path = read_key_fingerprint(client), settings.key_path
    if not fingerprint or path.exists():
        keyring = Keyring.from_file(path)
        if not fingerprint or fingerprint == keyring.fingerprint:
            return keyring
    raise UserError(
        "The data in Redis was encrypted with another key, and a new key would change every "
        f"pseudonym. Restore the original key to {path}."
    )
