"""Outcome scores of one patient, and the nightly survey of the population's risk."""

from enum import StrEnum

from pydantic import BaseModel, Field

POPULATION_OUTCOME_NAME = "emergency_6m"


class RiskTier(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class PopulationGroup(BaseModel):
    """Counts per survey date. None is a suppressed count."""

    key: str = Field(description="Identifies the group's patient list.")
    label: str
    people: list[int | None]
    high: list[int | None]

    @property
    def share(self) -> float:
        """The high-risk fraction on the last date, or 0 if suppressed."""
        return (self.high[-1] or 0) / (self.people[-1] or 1)


class PopulationSurvey(BaseModel):
    """Aggregate counts, without patient-level data."""

    dates: list[int] = Field(
        description="Month-end timestamps, ascending, followed by the survey's timestamp."
    )
    has_hospital: bool
    is_filling: bool = Field(
        description="True if less than a year of records precedes the first date."
    )
    chances: dict[RiskTier, float] = Field(
        description="The minimum probability in each non-empty tier."
    )
    tiers: dict[RiskTier, list[int | None]]
    rising: int | None
    rising_since: int | None = Field(description="None if there is no earlier date to compare.")
    zips: list[PopulationGroup]
    ages: list[PopulationGroup]
    clusters: list[PopulationGroup]


class PopulationMember(BaseModel):
    patient: str
    tier: RiskTier
    chance: float
    before: float | None = Field(
        description="Probability at `rising_since`, if the patient had records then."
    )


class PopulationMemberList(BaseModel):
    """The top-ranked patients of a group."""

    title: str
    total: int
    first: list[PopulationMember]


class OutcomeScore(BaseModel):
    outcome: str
    of: str = Field(description="The outcome's display label.")
    is_cost: bool
    score: float = Field(description="A probability, or dollars per month if `is_cost`.")
    threshold: float | None
    drivers: list[str] = Field(description="Labels of the features that raise the score most.")

    @property
    def summary_text(self) -> str:
        if self.is_cost:
            return f"About ${self.score:,.0f} of {self.of}"
        probability_text = "Under 1%" if self.score < 0.01 else f"About {min(self.score, 0.99):.0%}"
        return f"{probability_text} chance of {self.of}"
