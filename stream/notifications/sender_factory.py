"""Creates the sender of each configured receiver."""

from schemas.settings.notifications import ReceiverSettings, WebhookReceiverSettings
from schemas.settings.root import Settings
from stream.notifications.sender_protocol import NotificationSender
lazy from stream.notifications.apprise_sender import AppriseSender
lazy from stream.notifications.webhook_sender import WebhookSender


def create_senders(settings: Settings) -> dict[str, NotificationSender]:
    """Return the senders by receiver name, without sending. Raise UserError for an invalid URL."""
    return {
        name: _create_sender(name, receiver, settings.web.public_url or "")
        for name, receiver in settings.notify.receivers.items()
    }


def _create_sender(name: str, receiver: ReceiverSettings, public_url: str) -> NotificationSender:
    # The senders are imported lazily, because importing Apprise takes about 1 s.
    if isinstance(receiver, WebhookReceiverSettings):
        return WebhookSender(receiver)
    return AppriseSender(name, receiver, public_url)
