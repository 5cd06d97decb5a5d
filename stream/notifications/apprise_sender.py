"""Sends e-mail and chat notifications through Apprise."""

from collections.abc import Sequence

from apprise import Apprise, NotifyFormat

from schemas.alerts import Alert
from schemas.errors import UserError
from schemas.settings.notifications import AppriseReceiverSettings
from stream.notifications.formatting import TEST_MESSAGE, NotificationMessage, format_notification
from stream.notifications.sender_protocol import DeliveryError, disable_library_loggers

disable_library_loggers("apprise", "urllib3")


class AppriseSender:
    def __init__(self, name: str, receiver: AppriseReceiverSettings, public_url: str) -> None:
        service = Apprise.instantiate(receiver.url.get_secret_value())
        if service is None or (service.service_name == "E-Mail" and not vars(service)["targets"]):
            raise UserError(
                f"notify.{name}.url is not a valid Apprise URL. For e-mail, specify "
                "mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS, and percent-encode "
                "special characters in the password. See docs/operations/notifications.md."
            )
        # Apprise returns one result for all recipients, so a retry would send duplicates.
        if len(service) > 1 or any(getattr(service, field, None) for field in ("cc", "bcc")):
            raise UserError(
                f"notify.{name}.url has multiple recipients. Configure one receiver for each, "
                "or use a mailing list, so that an invalid address does not block the others."
            )
        self._receiver_name = name
        self._service = service
        self._public_url = public_url

    def send_alerts(self, alerts: Sequence[Alert]) -> None:
        if message := format_notification(alerts, self._public_url):
            self._send_message(message)

    def send_test_message(self) -> None:
        self._send_message(TEST_MESSAGE)

    def _send_message(self, message: NotificationMessage) -> None:
        # Apprise.notify uses a shared thread pool, where a hung service would block process exit.
        try:
            is_sent = self._service.notify(**message._asdict(), body_format=NotifyFormat.TEXT)
        except Exception as error:  # plugins raise any type, and the message may contain the URL
            raise DeliveryError(f"sending failed ({type(error).__name__})") from None
        if not is_sent:
            raise DeliveryError(
                "connection failed or message rejected; check the host, password and address in "
                f"notify.{self._receiver_name}.url"
            )
