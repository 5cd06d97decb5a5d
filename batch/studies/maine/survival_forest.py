"""A discrete-time survival forest and its feature selection."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from batch.evaluation.metrics import compute_roc_auc
from batch.population.tiers import HIGH_TIER_INDEX, RiskScale
from batch.studies.maine.cohort import MAINE_OUTCOME, MaineCohort
from batch.studies.maine.results import MaineCandidateMetrics
from batch.training.outcome_model import MIN_ROWS_PER_FEATURE, compute_input_ranges
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable
from emsrisk_core.domain.outcomes.model import FeatureRange, preprocess_features
from emsrisk_core.domain.primitives import BoolArray, FloatArray

TIME_GRID_DAYS = np.linspace(0, MAINE_OUTCOME.days, 8)[1:]
CANDIDATE_FEATURE_COUNTS = (25, 50, 75, 100)
MAX_VARIANCE_FILTER_FEATURES = 600
MIN_SAMPLES_PER_LEAF = 20


@dataclass(frozen=True)
class SurvivalForest:
    """A random forest whose split criterion is the Brier score summed over TIME_GRID_DAYS.

    Each leaf stores the cumulative incidence curve of its patients. No patient is censored before
    the horizon, so that curve equals the Kaplan-Meier estimate.
    """

    range_by_feature: dict[str, FeatureRange]
    regressor: RandomForestRegressor

    @classmethod
    def fit(
        cls,
        cohort: MaineCohort,
        row_mask: BoolArray,
        feature_names: list[str],
        tree_count: int,
        seed: int,
    ) -> Self:
        matrix = cohort.table.to_dense(feature_names)[row_mask]
        range_by_feature = compute_input_ranges(matrix, feature_names)
        regressor = RandomForestRegressor(
            tree_count,
            min_samples_leaf=MIN_SAMPLES_PER_LEAF,
            max_features=0.25,
            n_jobs=2,
            random_state=seed,
        )
        targets = cohort.days_to_first_visit[row_mask, None] <= TIME_GRID_DAYS
        regressor.fit(preprocess_features(matrix, range_by_feature), targets)
        # Parallel prediction sums the trees in nondeterministic order, which changes tie-breaking.
        return cls(range_by_feature, regressor.set_params(n_jobs=1))

    @property
    def importance_by_feature(self) -> dict[str, float]:
        """Impurity-based importances, in descending order."""
        importances = self.regressor.feature_importances_.tolist()
        feature_importance_pairs = zip(self.range_by_feature, importances, strict=True)
        return dict(sorted(feature_importance_pairs, key=lambda pair: -pair[1]))

    def predict_incidence_curves(
        self, feature_table: SparseFeatureTable, row_mask: BoolArray
    ) -> FloatArray:
        """Return each row's cumulative probability of a visit at each of TIME_GRID_DAYS."""
        matrix = feature_table.to_dense(list(self.range_by_feature))[row_mask]
        features = preprocess_features(matrix, self.range_by_feature)
        curves: FloatArray = self.regressor.predict(features)
        return curves

    def predict_probabilities(
        self, feature_table: SparseFeatureTable, row_mask: BoolArray
    ) -> FloatArray:
        return self.predict_incidence_curves(feature_table, row_mask)[:, -1]


def filter_features_by_variance(
    feature_table: SparseFeatureTable, row_mask: BoolArray
) -> list[str]:
    """Return up to MAX_VARIANCE_FILTER_FEATURES names with the highest variance, sorted by name.

    Variance is measured as the Gini impurity of a column's values, which is scale-invariant.
    """
    row_count = row_mask.sum()
    impurity_by_feature = {}
    for name in feature_table.select_column_names(MIN_ROWS_PER_FEATURE, row_mask):
        _, value_counts = np.unique(feature_table.to_dense([name])[row_mask], return_counts=True)
        non_modal_count = row_count - value_counts.max()
        if non_modal_count >= MIN_ROWS_PER_FEATURE:
            impurity_by_feature[name] = 1 - np.sum((value_counts / row_count) ** 2)
    ranked_features = sorted(impurity_by_feature, key=lambda name: -impurity_by_feature[name])
    return sorted(ranked_features[:MAX_VARIANCE_FILTER_FEATURES])


def select_best_forest(
    cohort: MaineCohort,
    training_mask: BoolArray,
    calibration_mask: BoolArray,
    ranked_features: list[str],
    tree_count: int,
    seed: int,
) -> tuple[SurvivalForest, list[MaineCandidateMetrics]]:
    """Fit forests on prefixes of `ranked_features`; return the best and the metrics of all.

    The best has the highest sensitivity at the target PPV, with ties resolved by the smallest
    feature count. If no forest reaches the target PPV, the highest AUC is selected.
    """
    labels = cohort.has_visit[calibration_mask]
    feature_counts = {min(count, len(ranked_features)) for count in CANDIDATE_FEATURE_COUNTS}
    forests = []
    candidates = []
    for feature_count in sorted(feature_counts):
        feature_names = ranked_features[:feature_count]
        forest = SurvivalForest.fit(cohort, training_mask, feature_names, tree_count, seed)
        probabilities = forest.predict_probabilities(cohort.table, calibration_mask)
        tier_indexes = RiskScale.from_probabilities(probabilities, labels).assign_tiers(
            probabilities
        )
        sensitivity = (tier_indexes[labels] == HIGH_TIER_INDEX).mean()
        auc = compute_roc_auc(labels, probabilities)
        forests.append(forest)
        candidates.append(
            MaineCandidateMetrics(features=feature_count, sensitivity=sensitivity, auc=auc)
        )
    selection_keys = [
        (candidate.sensitivity, 0 if candidate.sensitivity else candidate.auc)
        for candidate in candidates
    ]
    return forests[selection_keys.index(max(selection_keys))], candidates
