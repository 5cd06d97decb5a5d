import numpy as np
import pytest

from batch.evaluation.metrics import (
    compute_confusion_metrics,
    compute_score_metrics,
    compute_top_k_metrics,
    correct_for_downsampling,
)

LABELS = np.array([1, 0, 1, 0, 0, 1, 0, 0], bool)
SCORES = np.array([0.9, 0.8, 0.5, 0.5, 0.2, 0.1, 0.0, 0.0])


def test_top_k_precision_and_recall():
    metrics = compute_top_k_metrics(LABELS, SCORES, 2)
    assert (metrics.precision, metrics.recall) == (1 / 2, 1 / 3)


def test_top_k_averages_over_tied_scores():
    assert compute_top_k_metrics(LABELS, SCORES, 3).true_positives == 1.5


def test_score_equal_to_threshold_is_flagged():
    metrics = compute_confusion_metrics(LABELS, SCORES, 0.5)
    assert (metrics.true_positives, metrics.false_positives) == (2, 2)
    assert (metrics.false_negatives, metrics.true_negatives) == (1, 3)
    assert (metrics.precision, metrics.recall) == (1 / 2, 2 / 3)
    assert (metrics.specificity, metrics.f1) == (3 / 5, 4 / 7)


def test_precision_is_none_without_flagged_rows():
    assert compute_confusion_metrics(LABELS, SCORES, 1).precision is None


def test_score_metrics_match_manual_calculation():
    assert compute_score_metrics(LABELS, SCORES).model_dump() == pytest.approx(
        {"pr_auc": (1 + 2 / 4 + 3 / 6) / 3, "roc_auc": 10.5 / 15, "brier": 2 / 8}
    )


def test_downsampling_correction_maps_half_to_prevalence():
    risks = correct_for_downsampling(np.array([0.5, 0.3]), 0.014)
    assert risks == pytest.approx([0.014, 0.006], abs=1e-4)
