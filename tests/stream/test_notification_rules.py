from datetime import datetime

import pytest

from emsrisk.runtime.settings_loader import load_settings
from schemas.alerts import Alert
from schemas.errors import UserError
from schemas.settings.notifications import AppriseReceiverSettings
from stream.notifications.backlog import compute_due_timestamp
from stream.notifications.delivery import compute_backoff_seconds
from stream.notifications.formatting import format_notification
from stream.notifications.sender_factory import create_senders
from tests.support.events import EASTERN_TIMEZONE
from tests.support.receivers import URL_PASSWORD, WEBHOOK_SECRET

EMAIL_URL = f"mailtos://me:{URL_PASSWORD}@example.org"


@pytest.mark.parametrize(
    ("hour", "logged_time", "expected_time"),
    [
        (7, "2025-06-02T06:59-04:00", "2025-06-02T07:00-04:00"),
        (7, "2025-06-02T07:00-04:00", "2025-06-03T07:00-04:00"),
        (0, "2025-06-02T23:59-04:00", "2025-06-03T00:00-04:00"),
        (2, "2025-03-08T12:00-05:00", "2025-03-09T03:00-04:00"),  # DST skips this hour
        (1, "2025-11-02T01:30-04:00", "2025-11-03T01:00-05:00"),  # DST repeats this hour
    ],
)
def test_digest_is_due_at_next_local_digest_hour(hour, logged_time, expected_time):
    receiver = AppriseReceiverSettings(url="", digest_hour=hour)
    logged_at = datetime.fromisoformat(logged_time).timestamp()
    due_at = compute_due_timestamp(receiver, logged_at, logged_at, EASTERN_TIMEZONE)
    assert due_at == datetime.fromisoformat(expected_time).timestamp()


def test_batch_is_due_after_gather_seconds_or_max_delay():
    assert [
        compute_due_timestamp(
            AppriseReceiverSettings(url=""), 0, newest_logged_at, EASTERN_TIMEZONE
        )
        for newest_logged_at in (0, 20, 59)
    ] == [5, 25, 60]


def test_backoff_doubles_up_to_five_minutes():
    assert [compute_backoff_seconds(failure_count) for failure_count in (1, 2, 3, 10, 100_000)] == [
        1,
        2,
        4,
        300,
        300,
    ]


def test_notification_omits_withdrawn_referrals():
    def format_alerts(*alerts):
        return format_notification(
            [Alert.model_construct(kind=kind, patient=patient) for kind, patient in alerts], ""
        )

    assert format_alerts(("referral", "a"), ("withdrawn", "a"), ("withdrawn", "b")) is None
    message = format_alerts(("referral", "a"), ("client_called", "b"), ("client_called", "c"))
    assert message.title == "emsrisk: 1 new referral and 2 client updates"


@pytest.mark.parametrize(
    ("channel", "receiver", "expected_text"),
    [
        ("people", {"url": EMAIL_URL.replace("mailtos", "mailtoss")}, "not a valid Apprise URL"),
        ("people", {"url": URL_PASSWORD}, "not a valid Apprise URL"),
        ("people", {"url": f"{EMAIL_URL}?to=team@@example.org"}, "not a valid Apprise URL"),
        ("people", {"url": f"{EMAIL_URL}?to=a@example.org,b@example.org"}, "multiple recipients"),
        (
            "people",
            {"url": f"{EMAIL_URL}?to=a@example.org&cc=b@example.org"},
            "multiple recipients",
        ),
        ("people", {"url": EMAIL_URL, "digest_hour": 24}, "digest_hour"),
        (
            "webhooks",
            {"url": f"http://example.org/{URL_PASSWORD}", "secret": WEBHOOK_SECRET},
            "https",
        ),
        (
            "webhooks",
            {"url": f"htps://example.org/{URL_PASSWORD}", "secret": WEBHOOK_SECRET},
            "https",
        ),
        ("webhooks", {"url": f"https://example.org/{URL_PASSWORD}"}, "secret"),
        ("webhooks", {"url": "https://example.org", "secret": URL_PASSWORD}, "random bytes"),
    ],
)
def test_invalid_receiver_error_names_setting_and_omits_url(channel, receiver, expected_text):
    with pytest.raises(UserError, match=rf"notify\.{channel}\.team.*{expected_text}") as exc_info:
        create_senders(load_settings(notify={channel: {"team": receiver}}))
    assert URL_PASSWORD not in str(exc_info.value)
