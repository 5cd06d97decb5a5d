"""Addresses and security settings of Redis, Kafka and the web server, and backup settings."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, SecretStr, model_validator

from schemas.settings.base import AbsolutePath, SettingsSection


def _build_pattern_validator(pattern: str, example: str) -> AfterValidator:
    def validate_text(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {example}")
        return text

    return AfterValidator(validate_text)


RedisUrl = Annotated[
    str,
    _build_pattern_validator(
        r"rediss?://(.*@)?[^:/@]+(:\d+)?([/?].*)?|unix://.+", "redis://:PASSWORD@HOST:PORT"
    ),
]
HttpOrigin = Annotated[
    str, _build_pattern_validator(r"https?://[^/\s]+", "https://HOST, with no path")
]
BrokerAddresses = Annotated[
    str, _build_pattern_validator(r"local|([^\s,/]+:\d+(,(?!$)|$))+", "local, or HOST:PORT")
]


class CertificateSettings(SettingsSection):
    certificate: AbsolutePath | None = Field(
        None, description="Path of the PEM certificate, followed by its chain."
    )
    key: AbsolutePath | None = Field(None, description="Path of the certificate's PEM private key.")

    @model_validator(mode="after")
    def _validate_key_pair(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("`certificate` and `key` must be set together")
        return self


class KafkaSecuritySettings(CertificateSettings):
    """TLS and SASL for an external Kafka. `certificate` is a client certificate."""

    tls: bool | None = Field(
        None,
        description="Whether to use TLS. Defaults to true if `ca`, `certificate` or `user` is set.",
    )
    ca: AbsolutePath | None = Field(
        None,
        description="Path of the CA certificate that signed the brokers' certificates. Defaults "
        "to the system's trust store.",
    )
    mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = Field(
        "SCRAM-SHA-512", description="SASL mechanism. `PLAIN` requires TLS."
    )
    user: str | None = Field(None, description="SASL user name.")
    password: SecretStr | None = Field(None, description="SASL password.")

    @property
    def is_encrypted(self) -> bool:
        return bool(self.ca or self.certificate or self.user) if self.tls is None else self.tls

    @model_validator(mode="after")
    def _validate_security_options(self) -> Self:
        if bool(self.user) != bool(self.password):
            raise ValueError("`user` and `password` must be set together")
        if self.tls is False and (self.ca or self.certificate or self.mechanism == "PLAIN"):
            raise ValueError("`ca`, `certificate` or the PLAIN `mechanism` requires tls = true")
        return self


class WebSettings(CertificateSettings):
    host: str = Field("127.0.0.1", description="Address to listen on; equivalent to `--host`.")
    port: int = Field(
        0,
        ge=0,
        le=65_535,
        description="Port to listen on; equivalent to `--port`. 0 selects a free port, which is "
        "stored in the home.",
    )
    public_url: HttpOrigin | None = Field(
        None,
        description="Origin used in links and notifications. Defaults to the listening address.",
    )
    tls_proxy: bool = Field(
        False,
        description="Whether the server is reachable only through a proxy that terminates TLS.",
    )
    loopback_forward: bool = Field(
        False,
        description="Whether the server runs in a container whose port is published only on the "
        "host's loopback interface.",
    )


class BackupSettings(SettingsSection):
    folder: Path | None = Field(
        None, description="Backup directory. Defaults to `backups` in the home."
    )
    days: PositiveInt = Field(14, description="Retention of nightly backups, in days.")


class TopicSettings(SettingsSection):
    dispatches: str = Field("ems.dispatches", description="Topic of input events.")
    alerts: str = Field("ems.alerts", description="Topic of alerts.")
    rejected: str = Field("ems.rejected", description="Topic of rejection notices.")
    group: str = Field("emsrisk", description="Consumer group of the workers.")
    partitions: PositiveInt = Field(
        6, description="Partition count of the topics that emsrisk creates."
    )
    retention_days: PositiveInt = Field(
        14,
        description="Retention in days of the topics that emsrisk creates. Dispatches contain "
        "names in plaintext, so keep it short.",
    )
