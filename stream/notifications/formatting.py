"""Notification text: alert counts and a link, with no patient details or alert reasons."""

from collections.abc import Sequence
from typing import NamedTuple

from schemas.alerts import Alert


class NotificationMessage(NamedTuple):
    title: str
    body: str


_LABEL_BY_ALERT_KIND = {
    "referral": "new referral",
    "client_called": "client update",
    "outcome": "risk alert",
}
TEST_MESSAGE = NotificationMessage(
    "emsrisk: a test", "This is a test. News from the worklist will arrive here."
)


def format_notification(alerts: Sequence[Alert], public_url: str) -> NotificationMessage | None:
    """Return None if no alert needs action, such as when every referral has been withdrawn."""
    patients_by_kind: dict[str, set[str]] = {kind: set() for kind in _LABEL_BY_ALERT_KIND}
    for alert in alerts:
        if alert.kind == "withdrawn":
            patients_by_kind["referral"].discard(alert.patient)
        else:
            patients_by_kind[alert.kind].add(alert.patient)
    if not (patients := set().union(*patients_by_kind.values())):
        return None
    counts_by_label = {
        label: len(patients_by_kind[kind]) for kind, label in _LABEL_BY_ALERT_KIND.items()
    }
    summary = " and ".join(
        f"{count:,} {label}{'s' * (count > 1)}" for label, count in counts_by_label.items() if count
    )
    path = f"/patients/{patients.pop()}" if len(patients) == 1 else "/"
    return NotificationMessage(
        f"emsrisk: {summary}",
        f"The worklist has {summary}. Sign in to read more:\n\n{public_url}{path}",
    )
