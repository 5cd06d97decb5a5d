"""The `--json` schema of the Medicaid study.

A value that describes 1 to 10 patients is suppressed: it is None or omitted.
"""

from datetime import date

from pydantic import BaseModel, Field

from batch.evaluation.bootstrap import IntervalEstimate

EstimateByMetric = dict[str, IntervalEstimate]


class MedicaidModelResult(BaseModel):
    features: str = Field(description="Name of the feature set or robustness variant.")
    algorithm: str
    threshold: float | None = None
    measures: EstimateByMetric = Field(description="Test set metrics.")


class AblationSummary(BaseModel):
    outcome: str
    mean: float = Field(description="Outcome prevalence, or mean cost in dollars per month.")
    entries: list[MedicaidModelResult]
    best: MedicaidModelResult = Field(description="Selected by validation MCC or R-squared.")
    live_model: MedicaidModelResult | None = None
    gains: dict[str, EstimateByMetric] = Field(description="Metric differences by comparison.")
    importance: dict[str, float] = Field(description="Fraction of XGBoost's total gain by feature.")


class FeatureInteraction(BaseModel):
    clinical: str
    social: str
    ratio: IntervalEstimate = Field(
        description="Ratio of the social factor's odds ratios with and without the clinical factor."
    )
    rates: list[float] = Field(
        description="Outcome rates with neither factor, social only, clinical only, and both."
    )


class TrajectoryEffect(BaseModel):
    rates: dict[str, tuple[float | None, float | None]] = Field(
        description="Outcome rates for (falling, rising) utilization, by visit count."
    )
    difference: IntervalEstimate = Field(
        description="Risk difference, rising minus falling, stratified by visit count."
    )


class MedicaidEquityResult(BaseModel):
    model: str
    groups: dict[str, EstimateByMetric]
    equalized_odds_gap: IntervalEstimate | None


class RobustnessResult(BaseModel):
    """Robustness checks of the best model for one outcome."""

    variants: list[MedicaidModelResult]
    equity: list[MedicaidEquityResult]


class CostModelComparison(BaseModel):
    by_subgroup: dict[str, EstimateByMetric] = Field(
        description="R-squared of the baseline and the best model, and their difference."
    )
    by_race: dict[str, EstimateByMetric] = Field(
        description="Mean cost and mean errors (predicted minus observed), in dollars per month."
    )


class MedicaidStudyResult(BaseModel):
    simulated: bool
    has_hospital: bool
    has_members: bool
    first_as_of: date
    last_as_of: date
    eligible: int | None
    patients: int
    test_patients: int
    features: dict[str, int] = Field(description="Feature count by feature set.")
    outcomes: dict[str, AblationSummary]
    interactions: list[FeatureInteraction]
    trajectory: TrajectoryEffect | None
    checks: dict[str, RobustnessResult]
    costs: CostModelComparison | None
    not_run: dict[str, str] = Field(description="Reason for each skipped analysis.")
