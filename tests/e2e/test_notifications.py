"""Email and webhook notifications, through the CLI."""

import json
from pathlib import Path

from tests.support.events import make_call_events, write_events_csv
from tests.support.polling import wait_until
from tests.support.receivers import URL_PASSWORD, WEBHOOK_SECRET, SmtpReceiver, WebhookReceiver


def test_alerts_are_delivered_and_refused_delivery_can_be_retried(cli, tmp_path):
    with (
        SmtpReceiver() as smtp,
        WebhookReceiver(400) as webhook,
        WebhookReceiver(None) as stalled_webhook,
    ):
        recipients_by_name = {"team": {"url": smtp.url, "gather_seconds": 0}}
        webhooks_by_name = {"cases": webhook.settings, "stalled": stalled_webhook.settings}
        cli.settings["notify"] = json.dumps(
            {"people": recipients_by_name, "webhooks": webhooks_by_name}
        )
        with cli.start_system() as supervisor:
            cli.run_command(
                "send", write_events_csv(tmp_path / "calls.csv", make_call_events("P1", range(6)))
            )
            wait_until(lambda: smtp.messages and webhook.requests and stalled_webhook.requests)
            refused_by_receiver = {
                row["receiver"]: row["refused"] for row in cli.run_json_command("notify")
            }
            assert refused_by_receiver["webhooks.cases"] == webhook.get_alert_ids()
            (attempt,) = cli.run_json_command("notify", "retry", "webhooks.cases")
            assert attempt["delivered"]
            assert not any(row["refused"] for row in cli.run_json_command("notify"))
        assert supervisor.returncode == 0
    assert f"{cli.url}/patients/{webhook.get_alerts()[0]['patient']}" in smtp.get_decoded_text()


def test_notify_test_reports_each_receiver_and_invalid_url_blocks_startup(cli):
    with SmtpReceiver() as smtp, WebhookReceiver(500) as webhook:
        cli.settings |= {
            "notify__people__team__url": smtp.url,
            "notify__webhooks__cases__url": webhook.url,
            "notify__webhooks__cases__secret": WEBHOOK_SECRET,
        }
        process = cli.run_command("notify", "test", "--json", expect_success=False)
    assert [row["problem"] for row in json.loads(process.stdout)] == [None, "HTTP 500"]
    assert (smtp.get_subjects(), webhook.get_alerts()[0]["kind"]) == (["emsrisk: a test"], "test")
    cli.settings["notify__people__team__url"] = f"mialto://me:{URL_PASSWORD}@127.0.0.1"
    error_message = cli.run_command("up", expect_success=False).stderr
    assert "notify.people.team.url" in error_message
    assert URL_PASSWORD not in error_message + process.stdout + process.stderr


def test_demo_ignores_user_settings(cli):
    with WebhookReceiver() as webhook:
        Path("emsrisk.toml").write_text(
            'watch = "missing"\n[notify.webhooks.a]\n'
            f'url = "{webhook.url}"\nsecret = "{WEBHOOK_SECRET}"'
        )
        cli.settings["notify"] = json.dumps({"webhooks": {"b": webhook.settings}})
        cli.settings["team__minimum_age"] = 200
        process = cli.run_command("demo", "--scale", "0.1", "--days", "20", "--no-stay")
    assert "referral, " in process.stdout
    assert webhook.requests == []
