"""The interface and errors shared by notification senders."""

import logging
from collections.abc import Sequence
from typing import Protocol

from schemas.alerts import Alert


class DeliveryError(Exception):
    """A retryable failure. The message never contains any part of the receiver URL."""


class PermanentDeliveryError(DeliveryError):
    """The receiver rejected the alert, and a retry would fail too."""


class NotificationSender(Protocol):
    def send_alerts(self, alerts: Sequence[Alert]) -> None:
        """Block until the receiver accepts `alerts`, or raise DeliveryError."""

    def send_test_message(self) -> None:
        """Send a message with no patient data, or raise DeliveryError."""


def disable_library_loggers(*logger_names: str) -> None:
    """Disable the named loggers, whose messages contain URLs with credentials."""
    for logger_name in logger_names:
        logging.getLogger(logger_name).setLevel(logging.CRITICAL + 1)
