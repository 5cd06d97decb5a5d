"""Display labels and text formatting for Medicaid study results."""

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.suppression import SUPPRESSED_MARKER
from batch.studies.medicaid.cohort import COVERAGE_LOSS_OUTCOME
from batch.studies.medicaid.features import (
    AREA_FEATURE_SET,
    BASELINE_FEATURE_SET,
    SOCIAL_FEATURE_SET,
    TRAJECTORY_FEATURE_SET,
)
from batch.studies.medicaid.results import AblationSummary, EstimateByMetric, MedicaidModelResult

LABEL_BY_FEATURE_SET = {
    BASELINE_FEATURE_SET: "Baseline",
    TRAJECTORY_FEATURE_SET: "+ cumulative risk and trajectories",
    AREA_FEATURE_SET: "+ area",
    SOCIAL_FEATURE_SET: "+ individual social factors",
}
LABEL_BY_ANALYSIS = {
    COVERAGE_LOSS_OUTCOME: "Loss of coverage, and so the first stage",
    "non_emergent": "Non-emergent acute care",
    "emergency_visits": "Emergency visits",
    "cost": "Cost",
    BASELINE_FEATURE_SET: "The baseline features",
    TRAJECTORY_FEATURE_SET: "Cumulative risk and trajectories",
    AREA_FEATURE_SET: "Area figures",
    SOCIAL_FEATURE_SET: "Individual social factors",
    "adults_only": "Adults only",
    "equity": "Results by race",
}
LABEL_BY_METRIC = {
    "mcc": "MCC",
    "f1": "F1",
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "r2": "R-squared",
}
_INCREMENTAL_FEATURE_SETS = (TRAJECTORY_FEATURE_SET, AREA_FEATURE_SET, SOCIAL_FEATURE_SET)


def capitalize_first_letter(text: str) -> str:
    return text[0].upper() + text[1:]


def format_metric(estimates: EstimateByMetric, metric: str, format_spec: str = ".2f") -> str:
    if metric in estimates:
        return format(estimates[metric], format_spec)
    # Threshold metrics are suppressed together, so a missing PPV or NPV alone is undefined.
    if "sensitivity" in estimates and metric in ("ppv", "npv"):
        return "of nobody"
    return SUPPRESSED_MARKER


def get_primary_metric(model: MedicaidModelResult) -> str:
    return "r2" if model.threshold is None else "auc"


def format_model_name(model: MedicaidModelResult) -> str:
    algorithm_label = capitalize_first_letter(model.algorithm)
    if not model.features:
        return algorithm_label
    prefix = "+ " if model.features in _INCREMENTAL_FEATURE_SETS else ""
    return f"{algorithm_label}, {prefix}{model.features}"


def format_finding(summary: AblationSummary) -> str:
    metric = get_primary_metric(summary.best)
    estimate = summary.best.measures[metric]
    outcome_label = capitalize_first_letter(summary.outcome)
    metric_text = f"{LABEL_BY_METRIC[metric]} {estimate:.2f}"
    if estimate.low <= (0.5 if metric == "auc" else 0):
        return f"{outcome_label} is predicted no better than by chance: {metric_text}"
    return f"{outcome_label} is predicted with {metric_text}"


def select_direction_label(
    difference: IntervalEstimate, positive_label: str, negative_label: str, neutral_label: str
) -> str:
    """Return the label for the sign of `difference`; `neutral_label` if its interval includes 0."""
    if difference.low > 0:
        return positive_label
    return negative_label if difference.high < 0 else neutral_label
