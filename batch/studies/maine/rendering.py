"""Rendering of Maine study results as text, tables and plots."""

from collections.abc import Sequence

from batch.evaluation.documents.blocks import DocumentBlock, TableBlock
from batch.population.tiers import HIGH_TIER_PPV_PERCENT
from batch.studies.document import StudyDocument, format_provenance
from batch.studies.maine.cohort import MAINE_OUTCOME
from batch.studies.maine.plots import plot_predictive_value, plot_time_to_visit
from batch.studies.maine.results import (
    MaineClusteringResult,
    MaineClusterStatistics,
    MaineStudyResult,
    MaineValidationResult,
)
from emsrisk_core.domain.outcomes.formatting import format_feature_label, format_outcome_label
from schemas.outcome_scores import RiskTier

_LABEL_BY_MODEL = {
    "forest": "Survival forest",
    "live_model": "The live model",
    "prior_visits": "Visits in the year before",
}
_MAX_DISPLAYED_FEATURES = 15


def build_maine_document(study: MaineStudyResult, file_names: Sequence[str]) -> StudyDocument:
    introduction = (
        f"{format_provenance(file_names, study.simulated)} The outcome is "
        f"{format_outcome_label(MAINE_OUTCOME, study.has_hospital)}, which is called a visit "
        "here. Small counts are not suppressed, so keep this within the team."
    )
    blocks: list[DocumentBlock] = [
        introduction,
        _build_cohort_table(study),
        _build_feature_selection_table(study),
        _build_importance_table(study),
        _build_auc_table(study),
        _build_threshold_table(study),
        plot_predictive_value(_get_validation_by_period(study)),
        _build_tier_table(study),
        plot_time_to_visit(study),
        *_build_cluster_blocks(study.clustering),
    ]
    return StudyDocument("Who will make an emergency visit in the next six months?", blocks)


def _get_validation_by_period(study: MaineStudyResult) -> dict[str, MaineValidationResult]:
    return {"Blind test": study.blind_test, "Prospective": study.prospective}


def _build_cohort_table(study: MaineStudyResult) -> TableBlock:
    death_count_by_cohort = study.deaths_excluded
    return TableBlock(
        "Cohorts",
        "Everyone seen or covered in the year before the date, less those who had died by six "
        f"months after it ({death_count_by_cohort['retrospective']:,}, "
        f"then {death_count_by_cohort['prospective']:,}). The first "
        "three share nobody. Many of their people are in the prospective cohort too.",
        ["Cohort", "As of", "Patients", "Visited"],
        [
            [
                name.replace("_", " ").capitalize(),
                str(counts.as_of),
                f"{counts.patients:,}",
                f"{counts.visited / counts.patients:.1%}",
            ]
            for name, counts in study.cohorts.items()
        ],
    )


def _build_feature_selection_table(study: MaineStudyResult) -> TableBlock:
    selection = study.features
    return TableBlock(
        f"{len(selection.selected)} features were kept",
        f"Of {selection.described:,}, {selection.after_variance_filter:,} passed the variance "
        "filter. Forests on the most important were compared on the calibration cohort.",
        ["Features", f"Sensitivity at a PPV of {HIGH_TIER_PPV_PERCENT}%", "AUC"],
        [
            [str(candidate.features), f"{candidate.sensitivity:.1%}", f"{candidate.auc:.3f}"]
            for candidate in selection.candidates
        ],
    )


def _build_importance_table(study: MaineStudyResult) -> TableBlock:
    top_features = list(study.features.selected.items())[:_MAX_DISPLAYED_FEATURES]
    return TableBlock(
        "The most important features",
        "Each one's share of the fall in error in training. Related features split their credit.",
        ["Feature", "Importance"],
        [[format_feature_label(name), f"{importance:.1%}"] for name, importance in top_features],
    )


def _build_auc_table(study: MaineStudyResult) -> TableBlock:
    validation_by_period = _get_validation_by_period(study)
    return TableBlock(
        "How well each ranks people",
        "AUC, with a 95% bootstrap interval. Chance is 0.5.",
        ["Ranking", *validation_by_period],
        [
            [label, *(f"{result.auc[name]:.3f}" for result in validation_by_period.values())]
            for name, label in _LABEL_BY_MODEL.items()
        ],
    )


def _build_threshold_table(study: MaineStudyResult) -> TableBlock:
    return TableBlock(
        "What a score means",
        "In the calibration cohort, L% of those who scored L or more visited, so the lowest score "
        "is everyone's rate. PPV is that share here, in the prospective cohort.",
        ["Score", "Patients", "PPV", "Sensitivity", "Mean visits"],
        [
            [
                f"{metrics.score} or more",
                f"{metrics.patients:,}",
                f"{metrics.ppv:.1%}",
                f"{metrics.sensitivity:.1%}",
                f"{metrics.mean_visits:.2f}",
            ]
            for metrics in study.prospective.cuts
        ],
    )


def _build_tier_table(study: MaineStudyResult) -> TableBlock:
    return TableBlock(
        "Tiers",
        f"Medium is a score from {study.thresholds[RiskTier.MEDIUM]:.0f}, and high from "
        f"{study.thresholds[RiskTier.HIGH]:.0f}. Empty tiers are left out.",
        ["Tier", "Patients", "Visited", "Mean visits", "Median days to a visit"],
        [
            [
                f"{period}: {tier}",
                f"{metrics.patients:,}",
                f"{metrics.ppv:.1%}",
                f"{metrics.mean_visits:.2f}",
                _format_median_days(metrics.median_days),
            ]
            for period, validation in _get_validation_by_period(study).items()
            for tier, metrics in validation.tiers.items()
        ],
    )


def _build_cluster_blocks(clustering: MaineClusteringResult | None) -> list[DocumentBlock]:
    if not clustering:
        return ["The high-risk patients are too few, or too alike, to sort into clusters."]
    cluster_table = TableBlock(
        f"{len(clustering.clusters)} kinds of high-risk patient",
        f"By k-means on {clustering.components} principal components of their traits (silhouette "
        f"{clustering.silhouette:.2f}), in the whole retrospective population. A third of it "
        "trained the forest, which flatters the share who visited.",
        ["Cluster", "Patients", "Visited", "Mean visits", "Chronic conditions"],
        [
            _format_cluster_row(cluster.words, cluster.retrospective)
            for cluster in clustering.clusters
        ],
    )
    stability_table = TableBlock(
        "The same clusters six months later",
        "The later high-risk patients, put in the earlier clusters. Overlap (Jaccard) is with "
        "clusters found anew among them; 1 is the same people. The adjusted Rand index is "
        f"{_format_optional_value(clustering.adjusted_rand, '.2f')}, where chance gives 0. People "
        "who are at high risk in both periods raise both figures.",
        [*cluster_table.header, "Overlap"],
        [
            [
                *_format_cluster_row(cluster.words, cluster.prospective),
                _format_optional_value(cluster.jaccard, ".2f"),
            ]
            for cluster in clustering.clusters
        ],
    )
    return [cluster_table, stability_table]


def _format_cluster_row(label: str, statistics: MaineClusterStatistics) -> list[str]:
    prevalences = ", ".join(f"{prevalence:.0%}" for prevalence in statistics.traits.values())
    return [
        f"{label} ({prevalences})" if prevalences else label,
        f"{statistics.patients:,}",
        _format_optional_value(statistics.ppv, ".0%"),
        _format_optional_value(statistics.mean_visits, ".1f"),
        _format_optional_value(statistics.chronic_conditions, ".1f"),
    ]


def _format_median_days(median_days: float | None) -> str:
    return f"over {MAINE_OUTCOME.days}" if median_days is None else f"{median_days:.0f}"


def _format_optional_value(value: float | None, format_spec: str) -> str:
    return "unknown" if value is None else format(value, format_spec)
