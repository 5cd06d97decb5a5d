"""Posts each alert as JSON, signed by the Standard Webhooks scheme."""

import base64
import hmac
import json
import time
import uuid
from collections.abc import Sequence

import httpx

from schemas.alerts import Alert
from schemas.settings.notifications import (
    WebhookReceiverSettings,
    decode_signing_key,
    is_loopback_url,
)
from stream.notifications.sender_protocol import (
    DeliveryError,
    PermanentDeliveryError,
    disable_library_loggers,
)

_REQUEST_TIMEOUT_SECONDS = 15
# Request Timeout, Too Early and Too Many Requests: the retryable client errors.
_RETRYABLE_STATUS_CODES = {408, 425, 429}

disable_library_loggers("httpx", "httpcore")


def sign_message(key: bytes, message_id: str, timestamp: str, body: str) -> str:
    digest = hmac.digest(key, f"{message_id}.{timestamp}.{body}".encode(), "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


class WebhookSender:
    def __init__(self, webhook: WebhookReceiverSettings) -> None:
        self._url = webhook.url.get_secret_value()
        self._signing_key = decode_signing_key(webhook.secret)
        # Ignore proxy variables for a loopback HTTP URL, so that plaintext stays on this host.
        trust_env = not (self._url.startswith("http:") and is_loopback_url(self._url))
        self._client = httpx.Client(
            timeout=_REQUEST_TIMEOUT_SECONDS, follow_redirects=False, trust_env=trust_env
        )

    def send_alerts(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            self._post_message(alert.alert_id, alert.model_dump_json())

    def send_test_message(self) -> None:
        message_id = f"test-{uuid.uuid4().hex}"
        self._post_message(message_id, json.dumps({"alert_id": message_id, "kind": "test"}))

    def _post_message(self, message_id: str, body: str) -> None:
        timestamp = str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": sign_message(self._signing_key, message_id, timestamp, body),
        }
        try:
            # Streamed, so that the response body, whose size is unbounded, is never read.
            with self._client.stream("POST", self._url, content=body, headers=headers) as response:
                status_code = response.status_code
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise DeliveryError(f"request failed ({type(error).__name__})") from None
        if response.is_client_error and status_code not in _RETRYABLE_STATUS_CODES:
            raise PermanentDeliveryError(f"refused with HTTP {status_code}")
        if 300 <= status_code < 400:
            raise DeliveryError(
                f"HTTP {status_code}; redirects are not followed, so set "
                "notify.webhooks.NAME.url to the redirect target"
            )
        if not response.is_success:
            raise DeliveryError(f"HTTP {status_code}")
