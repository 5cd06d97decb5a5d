"""The root settings. Precedence: EMSRISK_* variables, ./emsrisk.toml, HOME/emsrisk.toml."""

import os
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from platformdirs import user_data_path
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    TomlConfigSettingsSource,
)
from tzlocal import get_localzone

from schemas.settings.base import AbsolutePath
from schemas.settings.county import (
    CodingSettings,
    FileSettings,
    HospitalSettings,
    IdentityRule,
    SavingsSettings,
    SuperUserSettings,
    TeamSettings,
)
from schemas.settings.notifications import NotificationSettings
from schemas.settings.outcomes import OutcomeDefinitions
from schemas.settings.services import (
    BackupSettings,
    BrokerAddresses,
    KafkaSecuritySettings,
    RedisUrl,
    TopicSettings,
    WebSettings,
)

DEFAULT_HOME = user_data_path("emsrisk")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="EMSRISK_", env_nested_delimiter="__", env_ignore_empty=True
    )

    home: AbsolutePath = Field(
        DEFAULT_HOME,
        description="Directory of the key, the Redis files and the snapshots. Commands with the "
        "same home share state.",
    )
    key_file: Path | None = Field(
        None, description="Path of the secret key. Defaults to `secret.key` in the home."
    )
    timezone: ZoneInfo | None = Field(
        None,
        description="Timezone of naive times and calendar years. Defaults to the machine's, "
        "unless that is UTC. It is stored with the data and cannot then change.",
    )
    clock: Literal["wall", "events"] | None = Field(
        None,
        description="`wall`, or `events` to use the newest dispatch as the current time and run "
        "the nightly job only on command. Defaults to the mode that `up` was started "
        "in, initially `wall`.",
    )
    redis_url: RedisUrl | None = Field(
        None, description="URL of an external Redis. If unset, `up` starts a local one."
    )
    redis_ca: AbsolutePath | None = Field(
        None,
        description="Path of a CA certificate to trust for `rediss://`, in addition to the "
        "system's.",
    )
    redis_password_file: AbsolutePath | None = Field(
        None, description="Path of a file with the Redis password, used if `redis_url` has none."
    )
    kafka: BrokerAddresses | None = Field(
        None,
        description="`local`, or `HOST:PORT[,HOST:PORT]`; equivalent to `up --kafka`. If unset, "
        "no broker is used.",
    )
    ingest_token: SecretStr | None = Field(
        None,
        description="Bearer token for `POST /v1/events`. If unset, one is generated as "
        "`ingest.token` in the home.",
    )
    watch: AbsolutePath | None = Field(
        None, description="Directory to watch for scheduled exports; equivalent to `up --watch`."
    )
    watch_settle_seconds: PositiveFloat = Field(
        5, description="Seconds that a watched file must be unchanged before it is read."
    )
    watch_trust_last_row: bool = Field(
        False,
        description="Submit a last row that has no line terminator. Only for files that arrive "
        "complete.",
    )
    rejected_days: PositiveInt = Field(30, description="Retention of dead letters, in days.")
    # The minimum is the three-year super-user window plus the one-year training horizon.
    retention_years: int = Field(
        7,
        ge=4,
        le=100,
        description="Retention of records, closed cases and the audit log, in years.",
    )
    feed_silent_hours: PositiveFloat = Field(
        6, description="Hours without a live event that raise an alarm; 30 suits a daily file."
    )
    nightly_hour: int = Field(
        2,
        ge=0,
        le=23,
        description="Local hour of the nightly job, which starts at 15 minutes past.",
    )
    identity: IdentityRule = Field(
        "id",
        description="How patients are identified: `id` (the patient id, or else name and birth "
        "date) or `name` (the name only).",
    )
    seed: NonNegativeInt = Field(0, description="Random seed for training.")
    census_table: Annotated[Path, AfterValidator(Path.expanduser)] | None = Field(
        None, description="Path of a table of census statistics by ZIP code."
    )
    census_racial_composition: bool = Field(
        False, description="Also use the census table's share of Black residents as a feature."
    )
    geojson: AbsolutePath | None = Field(
        None, description="Path of a GeoJSON file of ZIP code boundaries, for the report's map."
    )

    super_user: SuperUserSettings = Field(
        SuperUserSettings(), description="The super-user definition and the prediction horizon."
    )
    team: TeamSettings = Field(TeamSettings(), description="Team capacity and referral criteria.")
    savings: SavingsSettings = Field(
        SavingsSettings(), description="Assumptions of the savings estimate."
    )
    coding: CodingSettings = Field(CodingSettings(), description="Classification of record text.")
    files: FileSettings = Field(
        FileSettings(), description="Column mapping and date order of input files."
    )
    hospital: HospitalSettings = Field(
        HospitalSettings(), description="Hospital identifiers and lookup tables."
    )
    outcomes: OutcomeDefinitions = Field(
        {},
        description="Enabled outcomes by name, at most 16. A built-in outcome needs only its name.",
    )
    web: WebSettings = Field(WebSettings(), description="The web server's address and TLS.")
    kafka_security: KafkaSecuritySettings = Field(
        KafkaSecuritySettings(), description="TLS and SASL for an external Kafka."
    )
    notify: NotificationSettings = Field(
        NotificationSettings(), description="Receivers of alert notifications."
    )
    backup: BackupSettings = Field(BackupSettings(), description="Backup directory and retention.")
    topics: TopicSettings = Field(
        TopicSettings(), description="Kafka topics and the consumer group."
    )

    @property
    def key_path(self) -> Path:
        return self.key_file or self.home / "secret.key"

    @property
    def backup_directory(self) -> Path:
        return self.backup.folder or self.home / "backups"

    @property
    def effective_timezone(self) -> ZoneInfo | None:
        """`timezone` if set, otherwise the system timezone, or None if the latter is UTC."""
        if self.timezone:
            return self.timezone
        machine_timezone = get_localzone()
        offsets = {machine_timezone.utcoffset(datetime(2025, month, 1)) for month in (1, 7)}
        return machine_timezone if any(offsets) else None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        local_source = TomlConfigSettingsSource(settings_cls, Path("emsrisk.toml"))
        home = (
            init_settings().get("home") or os.getenv("EMSRISK_HOME") or local_source().get("home")
        )
        home_file = Path(home or DEFAULT_HOME).expanduser() / "emsrisk.toml"
        return (
            init_settings,
            env_settings,
            local_source,
            TomlConfigSettingsSource(settings_cls, home_file),
        )
