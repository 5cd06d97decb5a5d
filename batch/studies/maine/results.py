"""The `--json` schema of the Maine study."""

from datetime import date

from pydantic import BaseModel, Field

from batch.evaluation.bootstrap import IntervalEstimate
from schemas.outcome_scores import RiskTier


class MaineCohortCounts(BaseModel):
    as_of: date
    patients: int
    visited: int


class MaineCandidateMetrics(BaseModel):
    """Calibration-set metrics of a forest trained on the top `features` features."""

    features: int
    sensitivity: float = Field(description="Sensitivity at the target PPV.")
    auc: float


class MaineFeatureSelection(BaseModel):
    described: int = Field(description="Feature count before filtering.")
    after_variance_filter: int
    candidates: list[MaineCandidateMetrics]
    selected: dict[str, float] = Field(description="Importance by feature, in descending order.")


class MaineThresholdMetrics(BaseModel):
    """Metrics of the patients whose score is at least `score`."""

    score: int
    patients: int
    ppv: float
    sensitivity: float
    mean_visits: float


class MaineTierMetrics(BaseModel):
    patients: int
    ppv: float
    mean_visits: float
    median_days: float | None = Field(description="Days to the next visit; None if censored.")
    observed: list[float] = Field(description="Cumulative incidence at each of `curve_days`.")
    predicted: list[float]


class MaineValidationResult(BaseModel):
    auc: dict[str, IntervalEstimate] = Field(description="AUC by model.")
    cuts: list[MaineThresholdMetrics]
    tiers: dict[RiskTier, MaineTierMetrics] = Field(description="Non-empty tiers only.")


class MaineClusterStatistics(BaseModel):
    """Statistics of one cluster in one period."""

    patients: int
    ppv: float | None
    mean_visits: float | None
    chronic_conditions: float | None
    traits: dict[str, float] = Field(description="Prevalence of each defining trait.")


class MaineClusterSummary(BaseModel):
    words: str = Field(description="Display label of the cluster.")
    retrospective: MaineClusterStatistics
    prospective: MaineClusterStatistics
    jaccard: float | None = Field(description="Maximum Jaccard index with a refitted cluster.")


class MaineClusteringResult(BaseModel):
    components: int
    silhouette: float
    adjusted_rand: float | None = Field(description="Agreement with the refitted clusters.")
    clusters: list[MaineClusterSummary]


class MaineStudyResult(BaseModel):
    simulated: bool
    has_hospital: bool
    deaths_excluded: dict[str, int]
    cohorts: dict[str, MaineCohortCounts]
    features: MaineFeatureSelection
    thresholds: dict[RiskTier, float] = Field(description="Minimum medium and high tier scores.")
    curve_days: list[int]
    blind_test: MaineValidationResult
    prospective: MaineValidationResult
    clustering: MaineClusteringResult | None = Field(
        description="None if there are too few high-risk patients."
    )
