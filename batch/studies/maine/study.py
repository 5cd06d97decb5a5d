"""The Maine study pipeline: training, calibration, blind test and prospective validation."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from batch.datasets.subjects import StudyPopulation
from batch.evaluation.bootstrap import bootstrap_metrics
from batch.evaluation.metrics import compute_roc_auc
from batch.population.tiers import HIGH_TIER_INDEX, TIERS, RiskScale
from batch.studies.maine.cluster_stability import evaluate_cluster_stability
from batch.studies.maine.cohort import MAINE_OUTCOME, MaineCohort, build_maine_cohorts
from batch.studies.maine.results import (
    MaineCohortCounts,
    MaineFeatureSelection,
    MaineStudyResult,
    MaineThresholdMetrics,
    MaineTierMetrics,
    MaineValidationResult,
)
from batch.studies.maine.survival_forest import (
    TIME_GRID_DAYS,
    SurvivalForest,
    filter_features_by_variance,
    select_best_forest,
)
from batch.training.outcome_model import fit_outcome_model
from emsrisk_core.domain.outcomes.model import OutcomeModel
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray

TREE_COUNT = 200


def run_maine_study(
    population: StudyPopulation, seed: int, tree_count: int = TREE_COUNT
) -> MaineStudyResult:
    return analyze_cohorts(population, *build_maine_cohorts(population), seed, tree_count)


def analyze_cohorts(
    population: StudyPopulation,
    retrospective: MaineCohort,
    prospective: MaineCohort,
    seed: int,
    tree_count: int,
) -> MaineStudyResult:
    feature_table = retrospective.table
    labels = retrospective.has_visit
    prior_visits_feature = "use:emergency" if population.has_hospital_data else "ems:calls_365d"
    training_mask, calibration_mask, test_mask = retrospective.split_stratified(
        prior_visits_feature, seed
    )
    feature_names = filter_features_by_variance(feature_table, training_mask) or [
        prior_visits_feature
    ]
    full_forest = SurvivalForest.fit(retrospective, training_mask, feature_names, tree_count, seed)
    # Established risk factors rank first; the stable sort keeps the others in importance order.
    priority_features = {prior_visits_feature, "chronic:count", "demographic:age"}
    ranked_features = sorted(
        full_forest.importance_by_feature, key=lambda name: name not in priority_features
    )
    del full_forest  # release its trees before fitting the candidates
    forest, candidates = select_best_forest(
        retrospective, training_mask, calibration_mask, ranked_features, tree_count, seed
    )
    risk_scale = RiskScale.from_probabilities(
        forest.predict_probabilities(feature_table, calibration_mask), labels[calibration_mask]
    )
    live_model = fit_outcome_model(
        MAINE_OUTCOME, feature_table, labels.astype(float), training_mask
    )
    models = _MaineModels(forest, risk_scale, live_model, prior_visits_feature)

    def count_patients(cohort: MaineCohort, row_mask: BoolArray) -> MaineCohortCounts:
        as_of_date = datetime.fromtimestamp(cohort.as_of, population.context.timezone).date()
        return MaineCohortCounts(
            as_of=as_of_date, patients=row_mask.sum(), visited=cohort.has_visit[row_mask].sum()
        )

    return MaineStudyResult(
        simulated=population.is_simulated,
        has_hospital=population.has_hospital_data,
        deaths_excluded={
            "retrospective": sum(~retrospective.is_alive),
            "prospective": sum(~prospective.is_alive),
        },
        cohorts={
            "training": count_patients(retrospective, training_mask),
            "calibration": count_patients(retrospective, calibration_mask),
            "blind_test": count_patients(retrospective, test_mask),
            "prospective": count_patients(prospective, prospective.is_alive),
        },
        features=MaineFeatureSelection(
            described=len(feature_table.select_column_names(1, training_mask)),
            after_variance_filter=len(feature_names),
            candidates=candidates,
            selected=forest.importance_by_feature,
        ),
        thresholds=dict(zip(TIERS[1:], risk_scale.tier_thresholds, strict=True)),
        curve_days=TIME_GRID_DAYS.round().tolist(),
        blind_test=models.evaluate_cohort(retrospective, test_mask, seed),
        prospective=models.evaluate_cohort(prospective, prospective.is_alive, seed),
        clustering=evaluate_cluster_stability(
            (retrospective, models.compute_high_risk_mask(retrospective)),
            (prospective, models.compute_high_risk_mask(prospective)),
            seed,
        ),
    )


@dataclass(frozen=True)
class _MaineModels:
    forest: SurvivalForest
    risk_scale: RiskScale
    live_model: OutcomeModel
    prior_visits_feature: str

    def compute_high_risk_mask(self, cohort: MaineCohort) -> BoolArray:
        probabilities = self.forest.predict_probabilities(cohort.table, cohort.is_alive)
        mask = cohort.is_alive.copy()
        mask[cohort.is_alive] = self.risk_scale.assign_tiers(probabilities) == HIGH_TIER_INDEX
        return mask

    def evaluate_cohort(
        self, cohort: MaineCohort, row_mask: BoolArray, seed: int
    ) -> MaineValidationResult:
        curves = self.forest.predict_incidence_curves(cohort.table, row_mask)
        probabilities = curves[:, -1]
        visit_counts = cohort.visit_counts[row_mask]
        days_to_first_visit = cohort.days_to_first_visit[row_mask]
        prior_visits = cohort.table.to_dense([self.prior_visits_feature])[row_mask, 0]
        predictions_by_model = {
            "forest": probabilities,
            "live_model": self.live_model.predict_scores(cohort.table)[row_mask],
            "prior_visits": prior_visits.astype(np.float64),
        }

        def compute_aucs(rows: IntArray) -> dict[str, float]:
            return {
                name: compute_roc_auc(visit_counts[rows] > 0, predictions[rows])
                for name, predictions in predictions_by_model.items()
            }

        scores = self.risk_scale.compute_scores(probabilities)
        thresholds = range(int(self.risk_scale.scores[0]) // 10 * 10, int(scores.max()) + 1, 10)
        tier_indexes = self.risk_scale.assign_tiers(probabilities)
        mask_by_tier = {TIERS[index]: tier_indexes == index for index in np.unique(tier_indexes)}
        return MaineValidationResult(
            auc=bootstrap_metrics(compute_aucs, len(visit_counts), seed),
            cuts=[
                _compute_threshold_metrics(threshold, scores >= threshold, visit_counts)
                for threshold in thresholds
            ],
            tiers={
                tier: _compute_tier_metrics(
                    visit_counts[mask], days_to_first_visit[mask], curves[mask]
                )
                for tier, mask in mask_by_tier.items()
            },
        )


def _compute_threshold_metrics(
    threshold: int, is_flagged: BoolArray, visit_counts: IntArray
) -> MaineThresholdMetrics:
    return MaineThresholdMetrics(
        score=threshold,
        patients=is_flagged.sum(),
        ppv=np.mean(visit_counts[is_flagged] > 0),
        sensitivity=is_flagged[visit_counts > 0].mean(),
        mean_visits=visit_counts[is_flagged].mean(),
    )


def _compute_tier_metrics(
    visit_counts: IntArray, days_to_first_visit: FloatArray, curves: FloatArray
) -> MaineTierMetrics:
    median_days = np.sort(days_to_first_visit)[(len(days_to_first_visit) - 1) // 2]
    return MaineTierMetrics(
        patients=len(visit_counts),
        ppv=np.mean(visit_counts > 0),
        mean_visits=visit_counts.mean(),
        median_days=median_days if np.isfinite(median_days) else None,
        observed=(days_to_first_visit[:, None] <= TIME_GRID_DAYS).mean(axis=0).tolist(),
        predicted=curves.mean(axis=0).tolist(),
    )
