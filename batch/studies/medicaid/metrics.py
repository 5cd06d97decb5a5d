"""The paper's metrics on the test set, with bootstrap confidence intervals."""

import numpy as np

from batch.evaluation.bootstrap import bootstrap_metrics
from batch.evaluation.metrics import compute_confusion_metrics, compute_roc_auc
from batch.studies.medicaid.models import PredictionTask
from batch.studies.medicaid.results import EstimateByMetric, MedicaidModelResult
from emsrisk_core.domain.primitives import FloatArray, IntArray
from emsrisk_core.domain.referrals.funnel import is_small_count

# Candidate thresholds, expressed as the fraction of patients flagged.
_FLAG_RATE_GRID = np.geomspace(0.02, 0.5, 25)


def compute_r_squared(observed: FloatArray, predicted: FloatArray) -> float:
    variance = observed.var()
    return float(1 - np.square(observed - predicted).mean() / variance) if variance else np.nan


def select_threshold(task: PredictionTask, scores: FloatArray) -> float:
    """Return the threshold that maximizes MCC on the validation set."""
    labels = task.target[task.split.validation] > 0
    validation_scores = scores[task.split.validation]

    def compute_mcc(threshold: float) -> float:
        return compute_confusion_metrics(labels, validation_scores, threshold).mcc

    thresholds = np.quantile(validation_scores, 1 - _FLAG_RATE_GRID).tolist()
    return float(max(thresholds, key=compute_mcc))


def compute_selection_metric(task: PredictionTask, scores: FloatArray) -> float:
    """Return the model selection metric: validation R-squared if `task.is_cost`, else MCC."""
    target = task.target[task.split.validation]
    validation_scores = scores[task.split.validation]
    if task.is_cost:
        return compute_r_squared(target, validation_scores)
    threshold = select_threshold(task, scores)
    return compute_confusion_metrics(target > 0, validation_scores, threshold).mcc


def evaluate_model(
    variant_name: str,
    algorithm: str,
    task: PredictionTask,
    scores: FloatArray,
    threshold: float | None = None,
) -> MedicaidModelResult:
    """Evaluate `scores` on the test set. If `threshold` is None, use `select_threshold`."""
    target = task.target[task.split.test]
    test_scores = scores[task.split.test]
    if task.is_cost:
        estimates = bootstrap_metrics(
            lambda rows: {"r2": compute_r_squared(target[rows], test_scores[rows])},
            len(target),
            task.seed,
        )
    else:
        if threshold is None:
            threshold = select_threshold(task, scores)
        estimates = _estimate_classification_metrics(target, test_scores, threshold, task.seed)
    return MedicaidModelResult(
        features=variant_name, algorithm=algorithm, threshold=threshold, measures=estimates
    )


def estimate_metric_gain(
    task: PredictionTask, baseline_scores: FloatArray, candidate_scores: FloatArray
) -> EstimateByMetric:
    """Return candidate minus baseline test metrics, using a paired bootstrap."""
    test_rows = np.flatnonzero(task.split.test)
    score_threshold_pairs = [
        (scores, 0 if task.is_cost else select_threshold(task, scores))
        for scores in (baseline_scores, candidate_scores)
    ]

    def compute_metrics(scores: FloatArray, threshold: float, rows: IntArray) -> dict[str, float]:
        target, sample_scores = task.target[rows], scores[rows]
        if task.is_cost:
            return {"r2": compute_r_squared(target, sample_scores)}
        return {
            "auc": compute_roc_auc(target > 0, sample_scores),
            "mcc": compute_confusion_metrics(target > 0, sample_scores, threshold).mcc,
        }

    def compute_differences(sample: IntArray) -> dict[str, float]:
        baseline, candidate = (
            compute_metrics(*pair, test_rows[sample]) for pair in score_threshold_pairs
        )
        return {metric: candidate[metric] - baseline[metric] for metric in candidate}

    gain_by_metric = bootstrap_metrics(compute_differences, len(test_rows), task.seed)
    if not task.is_cost and any(
        _has_small_confusion_cell(task.target[test_rows], scores[test_rows], threshold)
        for scores, threshold in score_threshold_pairs
    ):
        del gain_by_metric["mcc"]
    return gain_by_metric


def _has_small_confusion_cell(target: FloatArray, scores: FloatArray, threshold: float) -> bool:
    """Return whether any confusion matrix cell requires suppression.

    One cell and the margins determine the other cells, so the whole matrix is then suppressed.
    """
    cell_counts = np.bincount(2 * (target > 0) + (scores >= threshold))
    return any(map(is_small_count, cell_counts.tolist()))


def _estimate_classification_metrics(
    target: FloatArray, scores: FloatArray, threshold: float, seed: int
) -> EstimateByMetric:
    labels = target > 0
    is_suppressed = _has_small_confusion_cell(target, scores, threshold)

    def compute_metrics(rows: IntArray) -> dict[str, float | None]:
        auc = compute_roc_auc(labels[rows], scores[rows])
        if is_suppressed:
            return {"auc": auc}
        confusion = compute_confusion_metrics(labels[rows], scores[rows], threshold)
        return {
            "auc": auc,
            "mcc": confusion.mcc,
            "f1": confusion.f1,
            "sensitivity": confusion.recall,
            "specificity": confusion.specificity,
            "ppv": confusion.precision,
            "npv": confusion.npv,
            "accuracy": confusion.accuracy,
        }

    return bootstrap_metrics(compute_metrics, len(labels), seed)
