"""Aggregate results of a backtest. They contain no patient identifiers."""

from datetime import date

from pydantic import BaseModel, Field

from batch.backtest.policies import BacktestPolicy
from batch.evaluation.bootstrap import IntervalEstimate
from schemas.alerts import Lane


class PolicyResult(BaseModel):
    """Means over the tie-breaks. An outcome is null if it is unknown or not applicable."""

    filled: float = Field(description="The number of the lane's slots that the policy filled.")
    became_super: IntervalEstimate | None = Field(
        None, description="The fraction of referred patients who became super users."
    )
    later_calls: IntervalEstimate | None = Field(
        None, description="Follow-up calls per slot. An empty slot counts as 0."
    )
    lead_days: IntervalEstimate | None = Field(
        None, description="Days from referral to becoming a super user."
    )


class LaneResult(BaseModel):
    places: int
    followed_up: int = Field(description="The number of slots with known outcomes.")
    policies: dict[BacktestPolicy, PolicyResult]
    best_rival: BacktestPolicy | None = Field(
        None, description="The baseline policy with the highest `later_calls`."
    )
    advantage: IntervalEstimate | None = Field(
        None, description="`later_calls` of emsrisk minus that of `best_rival`."
    )
    verdict: str


class BacktestResult(BaseModel):
    start: date = Field(serialization_alias="from")
    until: date = Field(description="The exclusive end date.")
    timezone: str
    places: int
    buffer_days: int
    horizon_days: int
    models: int = Field(description="The number of models promoted during the replay.")
    outcomes_known: bool = Field(description="Whether every slot has a known outcome.")
    lanes: dict[Lane, LaneResult]
    notes: list[str]
