"""Performance metrics, cluster summaries and SHAP importances of the 72-hour return study."""

import numpy as np

from batch.evaluation.bootstrap import IntervalEstimate, bootstrap_metrics
from batch.evaluation.metrics import compute_confusion_metrics, compute_roc_auc
from batch.studies.return72.cohort import TEST_SPLIT, TRAINING_SPLIT, Return72Cohort
from batch.studies.return72.dice import DiceModel
from batch.studies.return72.features import Return72Preprocessor
from batch.studies.return72.models import Return72Model
from batch.studies.return72.results import (
    DiceClusterSummary,
    ExclusionSummary,
    Return72Performance,
    ReturnCounts,
    ShapImportance,
)
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray

MIN_TEST_VISITS_PER_CLASS = 5
MAX_DISTINGUISHING_FEATURES = 5
MAX_EXPLAINED_FEATURES = 20


def count_returns(labels: BoolArray) -> ReturnCounts:
    return ReturnCounts(visits=len(labels), returns=int(labels.sum()))


def summarize_exclusions(cohort: Return72Cohort) -> ExclusionSummary:
    return ExclusionSummary(
        considered=cohort.considered_count,
        excluded=cohort.excluded_count_by_rule,
        **count_returns(cohort.has_return).model_dump(),
    )


def evaluate_scores(
    labels: BoolArray, scores: FloatArray, threshold: float, seed: int
) -> Return72Performance:
    """Return counts, and metrics if each class has at least MIN_TEST_VISITS_PER_CLASS rows."""
    result = Return72Performance(auc=None, confusion=None, **count_returns(labels).model_dump())
    if min(labels.sum(), (~labels).sum()) >= MIN_TEST_VISITS_PER_CLASS:
        estimates = bootstrap_metrics(
            lambda rows: {"auc": compute_roc_auc(labels[rows], scores[rows])}, len(labels), seed
        )
        result.auc = estimates["auc"]
        result.confusion = compute_confusion_metrics(labels, scores, threshold)
        likelihood_ratios = result.confusion.likelihood_ratios
        result.positive_likelihood_ratio, result.negative_likelihood_ratio = likelihood_ratios
    return result


def estimate_auc_gain(
    labels: BoolArray, scores: FloatArray, baseline_scores: FloatArray, seed: int
) -> IntervalEstimate:
    """Return the AUC of `scores` minus the AUC of `baseline_scores`, using a paired bootstrap."""

    def compute_gain(rows: IntArray) -> dict[str, float]:
        baseline_auc = compute_roc_auc(labels[rows], baseline_scores[rows])
        return {"gain": compute_roc_auc(labels[rows], scores[rows]) - baseline_auc}

    return bootstrap_metrics(compute_gain, len(labels), seed)["gain"]


def summarize_clusters(
    dice_model: DiceModel,
    preprocessor: Return72Preprocessor,
    cohort: Return72Cohort,
    mask_by_split: dict[str, BoolArray],
) -> list[DiceClusterSummary]:
    splits = TRAINING_SPLIT, TEST_SPLIT
    features_by_split = {
        split: preprocessor.build_matrix(cohort, mask_by_split[split]) for split in splits
    }
    labels_by_split = {split: cohort.has_return[mask_by_split[split]] for split in splits}
    cluster_ids_by_split = {
        split: dice_model.predict_clusters(features_by_split[split]) for split in splits
    }
    cluster_counts = [
        {
            split: count_returns(labels_by_split[split][cluster_ids_by_split[split] == cluster_id])
            for split in splits
        }
        for cluster_id in range(len(dice_model.cluster_order))
    ]
    reference_counts = cluster_counts[0]
    return [
        DiceClusterSummary(
            sets=counts_by_split,
            risk_ratios={
                split: _compute_risk_ratio(counts_by_split[split], reference_counts[split])
                for split in splits
            },
            marks=_find_distinguishing_features(
                features_by_split[TRAINING_SPLIT],
                cluster_ids_by_split[TRAINING_SPLIT] == cluster_id,
                preprocessor.feature_names,
            ),
        )
        for cluster_id, counts_by_split in enumerate(cluster_counts)
    ]


def explain_model(
    model: Return72Model, cohort: Return72Cohort, row_mask: BoolArray
) -> list[ShapImportance]:
    features = model.build_matrix(cohort, row_mask)
    feature_names = model.feature_names
    shap_values = model.compute_shap_values(features)
    importances = abs(shap_values).mean(axis=0)
    cross_products = (shap_values * (features - features.mean(axis=0))).sum(axis=0)
    return [
        ShapImportance(
            feature=feature_names[column],
            mean_absolute_shap=importances[column],
            raises_risk=bool(cross_products[column] > 0),
        )
        for column in np.argsort(-importances, kind="stable")[:MAX_EXPLAINED_FEATURES]
        if importances[column]
    ]


def _compute_risk_ratio(counts: ReturnCounts, reference: ReturnCounts) -> float | None:
    if not (counts.visits and reference.returns):
        return None
    return counts.returns / counts.visits / (reference.returns / reference.visits)


def _find_distinguishing_features(
    features: FloatArray, member_mask: BoolArray, feature_names: list[str]
) -> dict[str, float]:
    """Return the largest mean differences between the rows in `member_mask` and the other rows.

    Redundant columns (statistics of one vital sign; an order and its weighted form) are reported
    once, with their largest difference.
    """
    member_means = features.mean(axis=0, where=member_mask[:, None])
    differences = member_means - features.mean(axis=0, where=~member_mask[:, None])
    difference_by_feature: dict[str, float] = {}
    for column in np.argsort(-abs(differences), kind="stable"):
        name = feature_names[column]
        if name.startswith("vital:"):
            name = name.rpartition(" ")[0]
        name = name.removesuffix(", weighted")
        difference_by_feature.setdefault(name, float(differences[column]))
    return dict(list(difference_by_feature.items())[:MAX_DISTINGUISHING_FEATURES])
