"""Commands that inspect and test notification receivers."""

from collections.abc import Callable
from functools import partial
from typing import Annotated
lazy from concurrent.futures import ThreadPoolExecutor

from typer import Argument, Context, Exit, Option, Typer

from emsrisk.cli.options import JsonOption
lazy from emsrisk.cli.console import show_rows
lazy from emsrisk.cli.context import open_database
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from schemas.alerts import DeliveryAttempt
lazy from schemas.errors import UserError
lazy from stream.notifications.backlog import list_receiver_backlogs
lazy from stream.notifications.sender_factory import create_senders
lazy from stream.notifications.sender_protocol import DeliveryError

_NO_RECEIVERS_MESSAGE = (
    "No receivers are configured in the notify setting. See docs/operations/notifications.md."
)

commands = Typer()
receiver_commands = Typer()
commands.add_typer(receiver_commands, name="notify")


@receiver_commands.callback(invoke_without_command=True)
def run_list_receivers_command(context: Context, as_json: JsonOption = False) -> None:
    """Show each notification receiver's backlog, or test or retry deliveries."""
    if not context.invoked_subcommand:
        statuses = [backlog.get_status() for backlog in list_receiver_backlogs(open_database())]
        show_rows(statuses, as_json, _NO_RECEIVERS_MESSAGE)


@receiver_commands.command("test")
def run_test_receivers_command(as_json: JsonOption = False) -> None:
    """Send each receiver a test message that contains no patient data.

    Does not require a running system. Exits with code 1 if a delivery fails.
    """
    if not (senders_by_name := create_senders(load_settings())):
        raise UserError(_NO_RECEIVERS_MESSAGE)
    with ThreadPoolExecutor(len(senders_by_name)) as executor:
        attempts = executor.map(
            lambda name: _attempt_delivery(name, "test", senders_by_name[name].send_test_message),
            senders_by_name,
        )
    _report_attempts(list(attempts), as_json)


@receiver_commands.command("retry")
def run_retry_command(
    receiver_name: Annotated[
        str, Argument(metavar="name", help="A receiver name from `emsrisk notify`.")
    ],
    discard_failures: Annotated[
        bool, Option("--discard", help="Discard the alerts whose delivery fails again.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Resend the alerts that a webhook refused. Exits with code 1 if a delivery fails."""
    db = open_database()
    if not (receiver := db.settings.notify.receivers.get(receiver_name)):
        raise UserError(
            f"Receiver {receiver_name!r} is not configured. `emsrisk notify` lists the receivers."
        )
    cursor = db.deliveries.open_cursor(receiver_name, receiver.channel)
    sender = create_senders(db.settings)[receiver_name]
    attempts = []
    for entry in cursor.list_refused():
        send_message = partial(sender.send_alerts, [entry.alert])
        attempt = _attempt_delivery(receiver_name, entry.alert.alert_id, send_message)
        attempts.append(attempt)
        if attempt.delivered or discard_failures:
            cursor.clear_refusal(entry)
    _report_attempts(attempts, as_json)


def _attempt_delivery(
    receiver_name: str, message_id: str, send_message: Callable[[], None]
) -> DeliveryAttempt:
    try:
        send_message()
    except DeliveryError as error:
        return DeliveryAttempt(
            receiver=receiver_name, message=message_id, delivered=False, problem=str(error)
        )
    return DeliveryAttempt(receiver=receiver_name, message=message_id, delivered=True)


def _report_attempts(attempts: list[DeliveryAttempt], as_json: bool) -> None:
    show_rows(attempts, as_json, "There are no alerts to resend.")
    if not all(attempt.delivered for attempt in attempts):
        raise Exit(1)
