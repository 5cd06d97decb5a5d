"""Notification receivers. URLs contain credentials, so no error message includes one."""

import base64
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field, HttpUrl, SecretStr

from schemas.alerts import NotificationChannel
from schemas.settings.base import SettingsSection

_MIN_SIGNING_KEY_BYTES = 24


def is_loopback_url(url: str) -> bool:
    host = HttpUrl(url).host or ""
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def decode_signing_key(secret: SecretStr) -> bytes:
    return base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)


def _validate_webhook_url(secret: SecretStr) -> SecretStr:
    with suppress(ValueError):
        url = HttpUrl(secret.get_secret_value())
        if url.scheme == "https" or is_loopback_url(str(url)):
            return SecretStr(str(url))
    raise ValueError("expected https://HOST/PATH; http is allowed only for loopback hosts")


def _validate_signing_secret(secret: SecretStr) -> SecretStr:
    with suppress(ValueError):
        if len(decode_signing_key(secret)) >= _MIN_SIGNING_KEY_BYTES:
            return secret
    raise ValueError(
        f"expected at least {_MIN_SIGNING_KEY_BYTES} random bytes in base64, "
        "such as the output of `echo whsec_$(openssl rand -base64 32)`"
    )


class AppriseReceiverSettings(SettingsSection):
    """An email or chat receiver, notified through Apprise."""

    channel: ClassVar[NotificationChannel] = "people"

    url: SecretStr = Field(description="Apprise URL of the mailbox or chat room.")
    digest_hour: int | None = Field(
        None,
        ge=0,
        le=23,
        description="Local hour of a daily digest. If unset, alerts are sent immediately.",
    )
    gather_seconds: float = Field(
        5,
        ge=0,
        le=60,
        description="Without a digest, alerts are batched until this many seconds pass without "
        "one, for at most a minute.",
    )


class WebhookReceiverSettings(SettingsSection):
    """A receiver of signed HTTP requests, such as a case-management system."""

    channel: ClassVar[NotificationChannel] = "webhooks"

    url: Annotated[SecretStr, AfterValidator(_validate_webhook_url)] = Field(
        description="Endpoint URL. HTTPS is required, except for loopback hosts."
    )
    secret: Annotated[SecretStr, AfterValidator(_validate_signing_secret)] = Field(
        description="Signing key: at least 24 bytes in base64, optionally prefixed `whsec_`."
    )


ReceiverSettings = AppriseReceiverSettings | WebhookReceiverSettings


class NotificationSettings(SettingsSection):
    """Receivers by name. The name is the key of the receiver's cursor in the alert log."""

    people: dict[str, AppriseReceiverSettings] = Field(
        {}, description="Email and chat receivers, by name."
    )
    webhooks: dict[str, WebhookReceiverSettings] = Field(
        {}, description="Webhook receivers, by name."
    )

    @property
    def receivers(self) -> dict[str, ReceiverSettings]:
        """All receivers by qualified name, such as `people.team`."""
        named_receivers: list[tuple[str, ReceiverSettings]] = [
            *self.people.items(),
            *self.webhooks.items(),
        ]
        return {f"{receiver.channel}.{name}": receiver for name, receiver in named_receivers}
