"""Classification and ranking metrics, shared by the studies and the reports."""

import math

import numpy as np
from pydantic import BaseModel, Field
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score, roc_curve

from emsrisk_core.domain.primitives import BoolArray, FloatArray


class ScoreMetrics(BaseModel):
    pr_auc: float = Field(description="Average precision. Random scores give the prevalence.")
    roc_auc: float
    brier: float


class TopKMetrics(BaseModel):
    size: int
    true_positives: float = Field(description="Fractional if scores are tied at the cutoff.")
    precision: float = Field(description="True positives divided by `size`.")
    recall: float = Field(description="True positives divided by all positives.")


class ConfusionMetrics(BaseModel):
    """Metrics of the rule `score >= threshold`. A ratio with a zero denominator is None."""

    threshold: float
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    flagged: float
    accuracy: float
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None
    npv: float | None = Field(description="Negative predictive value.")
    mcc: float = Field(description="Matthews correlation coefficient. Random scores give 0.")

    @property
    def likelihood_ratios(self) -> tuple[float | None, float | None]:
        """The positive and the negative likelihood ratio."""
        recall, specificity = self.recall or 0, self.specificity or 0
        return (
            recall / (1 - specificity) if specificity < 1 else None,
            (1 - recall) / specificity if specificity else None,
        )


def compute_score_metrics(labels: BoolArray, scores: FloatArray) -> ScoreMetrics:
    """Compute the threshold-free metrics. `labels` must contain both classes."""
    return ScoreMetrics(
        pr_auc=average_precision_score(labels, scores),
        roc_auc=roc_auc_score(labels, scores),
        brier=brier_score_loss(labels, scores),
    )


def compute_top_k_metrics(labels: BoolArray, scores: FloatArray, size: int) -> TopKMetrics:
    """Evaluate the `size` highest scores, averaged over all tie-breaking orders."""
    cutoff = np.sort(scores)[-size]
    labels_above, labels_tied = labels[scores > cutoff], labels[scores == cutoff]
    true_positives = labels_above.sum() + labels_tied.mean() * (size - len(labels_above))
    return TopKMetrics(
        size=size,
        true_positives=true_positives,
        precision=true_positives / size,
        recall=true_positives / labels.sum(),
    )


def compute_confusion_metrics(
    labels: BoolArray, scores: FloatArray, threshold: float
) -> ConfusionMetrics:
    is_flagged = scores >= threshold
    counts = np.bincount(2 * labels + is_flagged, minlength=4).tolist()
    true_negatives, false_positives, false_negatives, true_positives = counts
    margins = (
        true_positives + false_negatives,
        true_positives + false_positives,
        true_negatives + false_negatives,
        true_negatives + false_positives,
    )
    determinant = true_positives * true_negatives - false_positives * false_negatives
    return ConfusionMetrics(
        threshold=threshold,
        true_positives=true_positives,
        false_positives=false_positives,
        false_negatives=false_negatives,
        true_negatives=true_negatives,
        flagged=is_flagged.mean(),
        accuracy=(true_positives + true_negatives) / len(labels),
        precision=_compute_proportion(true_positives, false_positives),
        recall=_compute_proportion(true_positives, false_negatives),
        specificity=_compute_proportion(true_negatives, false_positives),
        f1=_compute_proportion(2 * true_positives, false_positives + false_negatives),
        npv=_compute_proportion(true_negatives, false_negatives),
        mcc=determinant / math.sqrt(math.prod(margins) or 1),
    )


def compute_roc_auc(labels: BoolArray, scores: FloatArray) -> float:
    """Return the ROC-AUC, or NaN if a class is absent. Fast enough for bootstrap loops."""
    positive_scores, negative_scores = scores[labels], np.sort(scores[~labels])
    if not (len(positive_scores) and len(negative_scores)):
        return math.nan
    lower_ranks = np.searchsorted(negative_scores, positive_scores, "left")
    upper_ranks = np.searchsorted(negative_scores, positive_scores, "right")
    return float((lower_ranks + upper_ranks).mean() / 2 / len(negative_scores))


def find_youden_threshold(labels: BoolArray, scores: FloatArray) -> float:
    """Return the threshold that maximizes sensitivity plus specificity."""
    false_positive_rates, true_positive_rates, thresholds = roc_curve(labels, scores)
    return float(thresholds[1:][np.argmax((true_positive_rates - false_positive_rates)[1:])])


def correct_for_downsampling(scores: FloatArray, prevalence: float) -> FloatArray:
    """Convert the `scores` of a model trained on balanced classes to probabilities."""
    return scores * prevalence / (scores * prevalence + (1 - scores) * (1 - prevalence))


def _compute_proportion(count: int, complement_count: int) -> float | None:
    return count / (count + complement_count) if count + complement_count else None
