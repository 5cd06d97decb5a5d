"""The `--json` schema of the Guilford study. It contains no patient-level data."""

from pydantic import BaseModel, Field

from batch.backtest.guilford.cohort import GuilfordWindows
from batch.evaluation.metrics import ConfusionMetrics, ScoreMetrics, TopKMetrics


class GuilfordCohortCounts(BaseModel):
    visits: int
    patients: int
    super_users: int
    first_year_patients: int
    already_super: int
    became_super: int


class GuilfordThresholdMetrics(ConfusionMetrics):
    risk: float = Field(description="The threshold as a probability, corrected for downsampling.")


class GuilfordModelResult(ScoreMetrics):
    """Metrics of one model, on the test set unless a field states otherwise."""

    brier_corrected: float = Field(description="Brier score, corrected for downsampling.")
    hyperparameters: dict[str, float]
    cross_validated: ScoreMetrics
    top: list[TopKMetrics]
    confusion: GuilfordThresholdMetrics
    thresholds: list[GuilfordThresholdMetrics] = Field(description="From out-of-fold scores.")


class GuilfordStudyResult(BaseModel):
    timezone: str
    windows: GuilfordWindows
    cohort: GuilfordCohortCounts
    training_patients: int
    test_patients: int
    test_positives: int
    census_figures: list[str]
    selected: str = Field(description="The model with the highest cross-validated PR-AUC.")
    models: dict[str, GuilfordModelResult]
