"""Alerts, referral state and notification delivery status."""

from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field

AlertKind = Literal["referral", "client_called", "withdrawn", "outcome"]
NotificationChannel = Literal["people", "webhooks"]


class Lane(StrEnum):
    RISING = "rising"
    ESTABLISHED = "established"


class Alert(BaseModel):
    """A message on the alerts topic. It contains no identifying fields."""

    alert_id: str = Field(description="Deterministic id, for deduplicating redeliveries.")
    kind: AlertKind
    patient: str = Field(description="The patient's pseudonym.")
    lane: Lane | None = Field(description="Null if `kind` is 'outcome'.")
    outcome: str | None = Field(None, description="The outcome's name, if `kind` is 'outcome'.")
    raised_at: AwareDatetime
    score: float = Field(description="The lane's ranking score, or the outcome's score.")
    threshold: float = Field(description="The alert threshold, in the units of `score`.")
    risk: float | None = Field(
        description="Probability of the outcome, or otherwise of becoming a super user."
    )
    batch_risk: float | None = Field(description="The nightly model's risk.")
    online_risk: float | None = Field(description="The online model's risk.")
    reasons: list[str]
    model: str = Field(description="The model's version, or 'call counts' before one is trained.")


class Referral(BaseModel):
    """A patient's latest referral."""

    number: int = Field(description="Per-patient sequence number, starting at 1.")
    open: bool
    calls: int = Field(description="The patient's call count when the referral was raised.")
    closed_at: int = Field(
        0, description="Closing timestamp. Earlier calls cannot raise a new referral."
    )
    alert: Alert = Field(description="The alert that opened the referral.")


class ReceiverStatus(BaseModel):
    """The delivery status of one receiver."""

    receiver: str
    waiting: int = Field(description="Number of alerts after the receiver's cursor.")
    overdue_seconds: float = Field(
        description="Seconds since the oldest undelivered alert became due."
    )
    refused: list[str] = Field(description="Ids of the alerts that the receiver rejected.")
    problem: str | None = Field(description="The error of the last attempt, if it failed.")


class DeliveryAttempt(BaseModel):
    """The result of a delivery requested from the command line."""

    receiver: str
    message: str = Field(description="'test', or an alert's id.")
    delivered: bool
    problem: str | None = None
