"""System-wide state: the format header, time zone, event clock, settings and thresholds."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from zoneinfo import ZoneInfo

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.models.prediction import OnlineModelState, RiskModel
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.outcomes.model import OutcomeModelBundle
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.history import MAX_FEED_IDLE_DAYS, FeedCoverage
from emsrisk_core.domain.referrals.policy import compute_default_thresholds
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.errors import DataLostError
from emsrisk_core.storage.format_version import FORMAT_VERSION, validate_format_version
from emsrisk_core.storage.redis.client import RedisClient
from emsrisk_core.storage.redis.session import Clock, RedisRepository, run_atomically
from schemas.alerts import Lane
from schemas.errors import UserError
from schemas.settings.county import CodingSettings, TeamSettings
from schemas.settings.root import Settings

# Members of a sorted set: `ZADD GT` advances a score without a conflict between workers.
_NEWEST_DISPATCH_MEMBER, _LIVE_SINCE_MEMBER = "newest", "live_since"


class MetadataField(StrEnum):
    FORMAT_VERSION = "format"
    KEY_FINGERPRINT = "key"
    GENERATION = "opened"
    TIMEZONE = "timezone"
    CODING = "coding"
    IS_RECODING = "recoding"
    TEAM_OVERRIDES = "team"
    THRESHOLDS = "thresholds"
    MODEL_VERSION = "model:super_user"
    ONLINE_STATE = "online:super_user"
    PROMOTED_AT = "promoted_at:super_user"
    OUTCOME_MODELS_VERSION = "outcome_models"
    HAS_CHARTS = "charts_in_use"
    PURGED_TOMBSTONE_COUNT = "tombstones_swept"
    ALERT_RELOAD_COUNT = "alert_reloads"
    LAST_IMPORT_NUMBER = "last_import"
    LAST_BACKUP = "last_backup"
    JOURNAL_CURSOR_PREFIX = "journal:"


@dataclass(frozen=True)
class SystemState:
    """Every input of a referral decision other than the patient's history and case."""

    settings: Settings  # with the supervisor's overrides of `team`
    timezone: ZoneInfo | None  # None until it is configured
    encoder: VisitEncoder  # of the stored histories; `settings.coding` may be newer
    newest_dispatch_at: int  # 0 if there is no dispatch
    live_since: int | None  # when live events began, in the time base of `now`
    visits_by_day: Mapping[int, int]
    model: RiskModel | None
    online_state: OnlineModelState | None
    promoted_at: float | None
    stored_thresholds: Mapping[Lane, float]
    outcome_models: OutcomeModelBundle | None
    wall_clock: Clock = field(compare=False)

    @property
    def now(self) -> int:
        is_event_clock = self.settings.clock == "events"
        return self.newest_dispatch_at if is_event_clock else int(self.wall_clock())

    @property
    def as_of(self) -> int:
        """`newest_dispatch_at` if it is over MAX_FEED_IDLE_DAYS before `now`, otherwise `now`."""
        dispatch_at = self.newest_dispatch_at
        is_feed_idle = dispatch_at and self.now - dispatch_at > MAX_FEED_IDLE_DAYS * SECONDS_PER_DAY
        return dispatch_at if is_feed_idle else self.now

    def build_context(self, visit_deltas_by_day: Mapping[int, int] | None = None) -> ScoringContext:
        """`visit_deltas_by_day` accounts for a batch that is not committed yet."""
        visits_by_day = Counter(self.visits_by_day)
        visits_by_day.update(visit_deltas_by_day)
        coverage = FeedCoverage(day for day, visit_count in visits_by_day.items() if visit_count)
        phrases = self.encoder.settings.phrases
        return ScoringContext.from_settings(self.settings, self.timezone, coverage, phrases)

    def build_scorer(self, visit_deltas_by_day: Mapping[int, int] | None = None) -> RiskScorer:
        return RiskScorer(self.build_context(visit_deltas_by_day), self.model, self.online_state)

    def get_thresholds(self, context: ScoringContext) -> dict[Lane, float]:
        defaults = compute_default_thresholds(context)
        return {**defaults, **self.stored_thresholds, **context.team.thresholds}


class MetadataRepository(RedisRepository):
    def load_state(self) -> SystemState:
        """Raise DataLostError if Redis is empty.

        In a transaction, the commit fails if the coding settings change or charts are first used.
        """
        with self._client.pipeline() as pipeline:
            pipeline.hgetall(RedisKey.METADATA)
            pipeline.zmscore(RedisKey.CLOCKS, [_NEWEST_DISPATCH_MEMBER, _LIVE_SINCE_MEMBER])
            pipeline.hgetall(RedisKey.VISITS_BY_DAY)
            raw_fields, (newest_dispatch_at, live_since), day_counts = pipeline.execute()
        values_by_field = {name.decode(): value for name, value in raw_fields.items()}
        if MetadataField.FORMAT_VERSION not in values_by_field:
            raise DataLostError
        for name in MetadataField.FORMAT_VERSION, MetadataField.CODING, MetadataField.HAS_CHARTS:
            self._session.guard_field(RedisKey.METADATA, name, values_by_field.get(name, b""))

        timezone = values_by_field.get(MetadataField.TIMEZONE)
        model_version = values_by_field.get(MetadataField.MODEL_VERSION)
        online_json = values_by_field.get(MetadataField.ONLINE_STATE)
        thresholds_by_lane = json.loads(values_by_field.get(MetadataField.THRESHOLDS, "{}"))
        outcomes_version = values_by_field.get(MetadataField.OUTCOME_MODELS_VERSION)
        return SystemState(
            settings=self._override_team(values_by_field.get(MetadataField.TEAM_OVERRIDES)),
            timezone=ZoneInfo(timezone.decode()) if timezone else None,
            encoder=_parse_encoder(values_by_field.get(MetadataField.CODING, b"{}")),
            newest_dispatch_at=int(newest_dispatch_at or 0),
            live_since=None if live_since is None else int(live_since),
            visits_by_day=dict(
                zip(map(int, day_counts), map(int, day_counts.values()), strict=True)
            ),
            model=load_risk_model(self._client, model_version.decode()) if model_version else None,
            online_state=_parse_online_state(online_json) if online_json else None,
            promoted_at=float(values_by_field[MetadataField.PROMOTED_AT])
            if model_version
            else None,
            stored_thresholds={Lane(lane): value for lane, value in thresholds_by_lane.items()},
            outcome_models=outcomes_version
            and _load_outcome_models(self._client, outcomes_version),
            wall_clock=self._session.clock,
        )

    def has_data(self) -> bool:
        return bool(self._read_value(MetadataField.FORMAT_VERSION))

    def require_data(self) -> None:
        if not self.has_data():
            raise DataLostError

    def get_generation(self) -> bytes:
        """Return a value that each restore changes, which invalidates cached offsets."""
        return self._read_value(MetadataField.GENERATION)

    def write_header(self, restored_fields: Mapping[bytes, bytes]) -> None:
        header = {
            MetadataField.FORMAT_VERSION.encode(): b"%d" % FORMAT_VERSION,
            MetadataField.KEY_FINGERPRINT.encode(): self._keyring.fingerprint.encode(),
            MetadataField.GENERATION.encode(): str(self._session.clock()).encode(),
        }
        self._session.write_fields(RedisKey.METADATA, {**restored_fields, **header}.items())

    def initialize_settings(self) -> None:
        """Store the coding settings and time zone. Refuse a zone change if incidents exist."""
        settings, has_incidents = self._session.settings, self._client.exists(RedisKey.INCIDENTS)
        if not has_incidents:
            self._write_value(MetadataField.CODING, settings.coding.model_dump_json())
        stored_timezone = self._read_value(MetadataField.TIMEZONE).decode()
        if not stored_timezone:
            if timezone := settings.effective_timezone:
                self._session.write_command(
                    "HSETNX", RedisKey.METADATA, MetadataField.TIMEZONE, timezone.key
                )
        elif settings.timezone and settings.timezone.key != stored_timezone:
            if has_incidents:
                raise UserError(
                    f"This data was stored in the time zone {stored_timezone}, not "
                    f"{settings.timezone.key}. Set EMSRISK_TIMEZONE={stored_timezone}, "
                    "or set EMSRISK_HOME to an empty directory."
                )
            self._write_value(MetadataField.TIMEZONE, settings.timezone.key)

    def get_journal_cursor(self, journal_id: str) -> int:
        """Return the number of the last applied entry. Raise DataLostError if Redis is empty."""
        fields = [MetadataField.FORMAT_VERSION, MetadataField.JOURNAL_CURSOR_PREFIX + journal_id]
        format_version, cursor = self._session.read_fields(RedisKey.METADATA, fields)
        if not format_version:
            raise DataLostError
        return int(cursor or 0)

    def save_journal_cursor(self, journal_id: str, entry_number: int) -> None:
        self._write_value(MetadataField.JOURNAL_CURSOR_PREFIX + journal_id, str(entry_number))

    def advance_clock(self, newest_dispatch_at: int, live_since: int | None) -> None:
        """The event clock never decreases, and only the first `live_since` is stored."""
        write_command = self._session.write_command
        write_command("ZADD", RedisKey.CLOCKS, "GT", newest_dispatch_at, _NEWEST_DISPATCH_MEMBER)
        if live_since is not None:
            write_command("ZADD", RedisKey.CLOCKS, "NX", live_since, _LIVE_SINCE_MEMBER)

    def save_thresholds(self, thresholds: Mapping[Lane, float]) -> None:
        self._write_value(MetadataField.THRESHOLDS, json.dumps(thresholds))

    def save_team_overrides(self, overrides: Mapping[str, float]) -> None:
        self._write_value(MetadataField.TEAM_OVERRIDES, json.dumps(overrides))

    @run_atomically
    def save_coding(self, coding: CodingSettings) -> bool:
        """Return whether any history may still be encoded with earlier settings."""
        if _parse_encoder(self._read_value(MetadataField.CODING) or b"{}").settings != coding:
            self._write_value(MetadataField.CODING, coding.model_dump_json())
            self._write_value(MetadataField.IS_RECODING, "1")
        return bool(self._read_value(MetadataField.IS_RECODING))

    def finish_recoding(self) -> None:
        self._write_value(MetadataField.IS_RECODING, "")

    def get_backup_time(self) -> float:
        return float(self._read_value(MetadataField.LAST_BACKUP) or 0)

    def save_backup_time(self, timestamp: float) -> None:
        self._write_value(MetadataField.LAST_BACKUP, str(timestamp))

    def _override_team(self, overrides_json: bytes | None) -> Settings:
        settings = self._session.settings
        if not overrides_json:
            return settings
        team = TeamSettings.model_validate(settings.team.model_dump() | json.loads(overrides_json))
        return settings.model_copy(update={"team": team})

    def _read_value(self, name: str) -> bytes:
        return self._session.read_field(RedisKey.METADATA, name)

    def _write_value(self, name: str, value: str) -> None:
        self._session.write_field(RedisKey.METADATA, name, value.encode())


def read_key_fingerprint(client: RedisClient) -> str:
    """Return "" if Redis is empty. Raise UserError if its format is newer than this release."""
    fields = [MetadataField.FORMAT_VERSION, MetadataField.KEY_FINGERPRINT]
    format_version, fingerprint = client.hmget(RedisKey.METADATA, fields)
    validate_format_version(int(format_version or 0))
    return (fingerprint or b"").decode()


@lru_cache(maxsize=4)
def load_risk_model(client: RedisClient, version: str) -> RiskModel:
    return RiskModel.model_validate_json(client.hget(RedisKey.RISK_MODELS, version) or b"")


@lru_cache(maxsize=1)
def _load_outcome_models(client: RedisClient, version: bytes) -> OutcomeModelBundle | None:
    """`version` is only the cache key."""
    bundle_json = client.hget(RedisKey.OUTCOME_MODELS, "all")
    return OutcomeModelBundle.model_validate_json(bundle_json) if bundle_json else None


@lru_cache(maxsize=1)
def _parse_encoder(coding_json: bytes) -> VisitEncoder:
    return VisitEncoder(CodingSettings.model_validate_json(coding_json))


_parse_online_state = lru_cache(maxsize=1)(OnlineModelState.model_validate_json)
