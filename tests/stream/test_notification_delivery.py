import base64
import hashlib
import hmac
import logging
import time
from datetime import datetime
from functools import partial

from structlog.testing import capture_logs

from emsrisk_core.storage.catalogue import RedisKey
from stream.notifications.backlog import list_receiver_backlogs
from stream.notifications.delivery import NotificationService
from tests.support.events import EASTERN_TIMEZONE, make_call_events
from tests.support.metric_samples import get_metric_value
from tests.support.polling import wait_until
from tests.support.receivers import URL_PASSWORD, WEBHOOK_SIGNING_KEY, SmtpReceiver, WebhookReceiver

WORKLIST_URL = "https://worklist.example.org"


def create_notification_service(harness, **notify_settings):
    harness.reopen_database(notify=notify_settings, web={"public_url": WORKLIST_URL})
    return NotificationService(harness.db)


def trigger_referrals(harness, *patients, **fields):
    for patient in patients:
        harness.send_events(*make_call_events(patient, range(6), **fields))
    return [alert.alert_id for alert in harness.get_alerts()[-len(patients) :]]


def wait_until_delivered(harness):
    def is_delivered():
        backlogs = list_receiver_backlogs(harness.db)
        return not any(backlog.cursor.list_pending() for backlog in backlogs)

    wait_until(is_delivered, 20)


def test_email_contains_link_and_no_patient_data(harness):
    with (
        SmtpReceiver() as smtp,
        create_notification_service(
            harness, people={"team": {"url": smtp.url, "gather_seconds": 0}}
        ).run_workers(),
    ):
        trigger_referrals(
            harness, "MRN7731", last_name="Quillfeather", chief_complaint="lift assist"
        )
        wait_until_delivered(harness)
    (alert,) = harness.get_alerts()
    assert smtp.get_subjects() == ["emsrisk: 1 new referral"]
    assert f"{WORKLIST_URL}/patients/{alert.patient}" in smtp.get_decoded_text()
    assert smtp.messages[0].get_content_type() == "text/plain"
    assert "lift assist" in alert.reasons[0]
    for private_text in ("Quillfeather", "MRN7731", "lift assist", alert.lane, *alert.reasons):
        assert private_text.lower() not in smtp.get_decoded_text().lower()


def test_alert_burst_is_sent_as_one_email(harness):
    with (
        SmtpReceiver() as smtp,
        create_notification_service(
            harness, people={"team": {"url": smtp.url, "gather_seconds": 1.5}}
        ).run_workers(),
    ):
        for patient in "ABC":
            trigger_referrals(harness, patient)
            time.sleep(0.3)
        wait_until_delivered(harness)
    assert smtp.get_subjects() == ["emsrisk: 3 new referrals"]
    assert "/patients/" not in smtp.get_decoded_text()


def test_digest_waits_for_digest_hour_and_overdue_digest_is_sent(harness):
    trigger_referrals(harness, "A", "B")
    first_payload, second_payload = (alert.model_dump_json() for alert in harness.get_alerts())
    harness.reset_store()
    with SmtpReceiver() as smtp:
        digest_receiver = {
            "url": smtp.url,
            "digest_hour": (datetime.now(EASTERN_TIMEZONE).hour + 12) % 24,
        }
        service = create_notification_service(harness, people={"team": digest_receiver})
        harness.db.redis.xadd(
            RedisKey.ALERTS, {"alert": first_payload}, id=f"{int(time.time() - 86_400) * 1000}-0"
        )
        with service.run_workers():
            wait_until_delivered(harness)
            harness.db.redis.xadd(RedisKey.ALERTS, {"alert": second_payload})
            time.sleep(0.6)
    assert smtp.get_subjects() == ["emsrisk: 1 new referral"]
    assert list_receiver_backlogs(harness.db)[0].get_status().waiting == 1
    assert get_metric_value(harness, "undelivered_age_seconds", channel="people") == 0


def test_webhook_receives_signed_alert(harness):
    with (
        WebhookReceiver() as webhook,
        create_notification_service(harness, webhooks={"cases": webhook.settings}).run_workers(),
    ):
        trigger_referrals(harness, "A")
        wait_until_delivered(harness)
    ((_, headers, body),) = webhook.requests
    (alert,) = harness.get_alerts()
    assert body.decode() == alert.model_dump_json()
    assert headers["webhook-id"] == alert.alert_id
    assert abs(int(headers["webhook-timestamp"]) - time.time()) < 60
    signed_content = f"{alert.alert_id}.{headers['webhook-timestamp']}.".encode() + body
    digest = hmac.new(WEBHOOK_SIGNING_KEY, signed_content, hashlib.sha256).digest()
    assert headers["webhook-signature"] == "v1," + base64.b64encode(digest).decode()


def test_delivery_resumes_in_order_after_outage_without_logging_urls(harness, caplog):
    caplog.set_level(logging.DEBUG)
    smtp = SmtpReceiver()
    webhook = WebhookReceiver()
    authenticated_smtp = SmtpReceiver()
    receivers_by_name = {
        "team": {"url": smtp.url, "gather_seconds": 0},
        "authenticated": {
            "url": authenticated_smtp.url.replace("//", f"//me:{URL_PASSWORD}@"),
            "gather_seconds": 0,
        },
    }
    service = create_notification_service(
        harness, people=receivers_by_name, webhooks={"cases": webhook.settings}
    )
    alert_ids = trigger_referrals(harness, "A", "B", "C")
    with capture_logs() as logs, service.run_workers():
        for channel in ("people", "webhooks"):
            wait_until(
                partial(get_metric_value, harness, "delivery_failures_total", channel=channel)
            )
            assert get_metric_value(harness, "undelivered_age_seconds", channel=channel) > 0
        with smtp, webhook:
            wait_until(lambda: smtp.messages and len(webhook.requests) == 3)
    assert (webhook.get_alert_ids(), smtp.get_subjects()) == (
        alert_ids,
        ["emsrisk: 3 new referrals"],
    )
    assert get_metric_value(harness, "undelivered_age_seconds", channel="webhooks") == 0
    assert {"people.authenticated", "webhooks.cases"} <= {
        log_entry["receiver"] for log_entry in logs
    }
    statuses = [backlog.get_status() for backlog in list_receiver_backlogs(harness.db)]
    assert URL_PASSWORD not in f"{logs} {caplog.text} {statuses}"
    assert not [record for record in caplog.records if record.name.startswith("apprise")]


def test_cursor_starts_at_startup_and_survives_restart_url_change_and_erasure(harness):
    trigger_referrals(harness, "preexisting")
    with WebhookReceiver() as webhook:
        first_service = create_notification_service(harness, webhooks={"cases": webhook.settings})
        alert_ids = trigger_referrals(harness, "A")
        with first_service.run_workers():
            wait_until_delivered(harness)
        alert_ids += trigger_referrals(harness, "B", "erased")[:1]
        delivered_id = harness.db.redis.xrange(RedisKey.ALERTS)[1][0]
        erased_id = harness.db.alerts.get_newest_entry().id
        harness.db.redis.xdel(RedisKey.ALERTS, delivered_id, erased_id)
        alert_ids += trigger_referrals(harness, "C")
        with create_notification_service(
            harness, webhooks={"cases": webhook.settings | {"url": webhook.url + "2"}}
        ).run_workers():
            wait_until_delivered(harness)
    assert webhook.get_alert_ids() == alert_ids


def test_unresponsive_receiver_does_not_block_other_receivers(harness):
    with WebhookReceiver(None) as unresponsive_webhook, WebhookReceiver() as healthy_webhook:
        with create_notification_service(
            harness, webhooks={"a": unresponsive_webhook.settings, "b": healthy_webhook.settings}
        ).run_workers():
            alert_ids = trigger_referrals(harness, "A")
            wait_until(lambda: unresponsive_webhook.requests)
            alert_ids += trigger_referrals(harness, "B")
            wait_until(lambda: healthy_webhook.get_alert_ids() == alert_ids)
        status = list_receiver_backlogs(harness.db)[0].get_status()
    assert (status.waiting, status.problem) == (2, None)  # the first request is still in flight


def test_client_error_is_recorded_as_refusal_and_redirect_or_429_is_retried(harness):
    with (
        WebhookReceiver(422, 307, 204, 429) as webhook,
        create_notification_service(harness, webhooks={"cases": webhook.settings}).run_workers(),
    ):
        first_id, second_id, third_id = trigger_referrals(harness, "A", "B", "C")
        wait_until_delivered(harness)
    assert webhook.get_alert_ids() == [first_id, second_id, second_id, third_id, third_id]
    assert all(path.startswith("/alerts") for path, _, _ in webhook.requests)
    assert list_receiver_backlogs(harness.db)[0].get_status().refused == [first_id]
    assert get_metric_value(harness, "refused_alerts") == 1
    harness.db.redis.xdel(RedisKey.ALERTS, harness.db.redis.xrange(RedisKey.ALERTS)[0][0])
    assert get_metric_value(harness, "refused_alerts") == 0


def test_one_service_delivers_at_a_time_and_standby_acquires_released_lease(harness):
    with WebhookReceiver() as webhook:
        first_service, second_service = (
            create_notification_service(harness, webhooks={"cases": webhook.settings})
            for _ in range(2)
        )
        alert_ids = trigger_referrals(harness, *"ABCDEFGH")
        with second_service.run_workers():
            with first_service.run_workers():
                wait_until_delivered(harness)
            alert_ids += trigger_referrals(harness, "I")
            wait_until_delivered(harness)
        with create_notification_service(
            harness, webhooks={"cases": webhook.settings}
        ).run_workers():
            alert_ids += trigger_referrals(harness, "J")
            wait_until_delivered(harness)
    assert webhook.get_alert_ids() == alert_ids


def test_lease_is_exclusive_until_released(harness):
    first_lease, second_lease = (
        harness.db.deliveries.create_lease("webhooks.cases") for _ in range(2)
    )
    for lease in (first_lease, second_lease, first_lease, second_lease):
        lease.acquire_or_renew()
    assert (first_lease.is_held(), second_lease.is_held()) == (True, False)
    first_lease.release_lock()
    second_lease.acquire_or_renew()
    first_lease.acquire_or_renew()
    assert (first_lease.is_held(), second_lease.is_held()) == (False, True)
