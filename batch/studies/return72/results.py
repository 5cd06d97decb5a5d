"""The `--json` schema of the 72-hour return study. Metrics are on the test set unless stated."""

from pydantic import BaseModel, Field

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.metrics import ConfusionMetrics


class ReturnCounts(BaseModel):
    visits: int
    returns: int


class ExclusionSummary(ReturnCounts):
    considered: int = Field(description="Emergency visits before exclusions; calls if EMS-only.")
    excluded: dict[str, int] = Field(description="Visit count by the first matching rule.")


class Return72Performance(ReturnCounts):
    auc: IntervalEstimate | None = Field(description="None if a class has too few visits.")
    confusion: ConfusionMetrics | None = Field(
        description="Metrics at the Youden threshold of the validation set."
    )
    positive_likelihood_ratio: float | None = None
    negative_likelihood_ratio: float | None = None


class DiceTrialResult(BaseModel):
    clusters: int
    width: int = Field(description="Embedding size.")
    p_training: float = Field(description="Maximum p-value over all cluster pairs.")
    p_validation: float
    validation_auc: float
    chosen: bool = False


class DiceClusterSummary(BaseModel):
    sets: dict[str, ReturnCounts]
    risk_ratios: dict[str, float | None] = Field(description="Relative to cluster 1, by split.")
    marks: dict[str, float] = Field(
        description="Mean difference from other clusters by feature, in standard deviations."
    )


class ShapImportance(BaseModel):
    feature: str
    mean_absolute_shap: float = Field(description="In log odds.")
    raises_risk: bool = Field(description="Whether feature and SHAP values correlate positively.")


class Return72StudyResult(BaseModel):
    has_hospital: bool
    simulated: bool
    cohort: ExclusionSummary
    sets: dict[str, ReturnCounts]
    features: list[str]
    clinical_score: list[str] = Field(description="Clinical score features present in the data.")
    models: dict[str, Return72Performance]
    main: str = Field(description="The paper's final model; without DICE if no fit is significant.")
    selected: list[str] = Field(description="The main model's features, in selection order.")
    attempts: list[DiceTrialResult]
    clusters: list[DiceClusterSummary] = Field(
        description="In ascending order of risk. Empty if no DICE fit is significant."
    )
    dice_adds: dict[str, IntervalEstimate] = Field(
        description="AUC with cluster features minus AUC without, by algorithm."
    )
    explanations: dict[str, list[ShapImportance]]
    subgroups: dict[str, Return72Performance]
    without_discharge: Return72Performance | None
    second_cohort: ExclusionSummary | None
    second_site: Return72Performance | None
    not_done: list[str]
