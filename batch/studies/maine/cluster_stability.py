"""Clustering of high-risk patients, and the stability of the clusters between two periods."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

from batch.population.clustering import TraitClusterModel
from batch.population.traits import build_trait_masks
from batch.studies.maine.cohort import MaineCohort
from batch.studies.maine.results import (
    MaineClusteringResult,
    MaineClusterStatistics,
    MaineClusterSummary,
)
from emsrisk_core.domain.primitives import BoolArray, IntArray

type HighRiskSubset = tuple[MaineCohort, BoolArray]  # a cohort and its high-risk mask


def evaluate_cluster_stability(
    retrospective: HighRiskSubset, prospective: HighRiskSubset, seed: int
) -> MaineClusteringResult | None:
    """Compare two clusterings of `prospective`: by the `retrospective` model and by a refit.

    Return None if `retrospective` cannot be clustered.
    """
    retrospective_traits = _build_high_risk_traits(retrospective)
    prospective_traits = _build_high_risk_traits(prospective)
    if not (model := TraitClusterModel.from_traits(retrospective_traits, seed)):
        return None
    retrospective_ids = model.assign_clusters(retrospective_traits)
    prospective_ids = model.assign_clusters(prospective_traits)
    refit_model = TraitClusterModel.from_traits(prospective_traits, seed, len(model.centroids))
    refit_ids = refit_model.assign_clusters(prospective_traits) if refit_model else None

    def summarize_cluster(cluster_id: int) -> MaineClusterSummary:
        trait_names = model.defining_traits[cluster_id]
        retrospective_mask = retrospective_ids == cluster_id
        prospective_mask = prospective_ids == cluster_id
        return MaineClusterSummary(
            words=model.cluster_labels[cluster_id],
            retrospective=_compute_statistics(retrospective, retrospective_mask, trait_names),
            prospective=_compute_statistics(prospective, prospective_mask, trait_names),
            jaccard=_compute_max_jaccard(prospective_mask, refit_ids)
            if refit_ids is not None
            else None,
        )

    rand_index = None if refit_ids is None else adjusted_rand_score(prospective_ids, refit_ids)
    return MaineClusteringResult(
        components=model.principal_axes.shape[1],
        silhouette=model.silhouette,
        adjusted_rand=rand_index,
        clusters=[summarize_cluster(cluster_id) for cluster_id in range(len(model.cluster_labels))],
    )


def _build_high_risk_traits(subset: HighRiskSubset) -> dict[str, BoolArray]:
    cohort, high_risk_mask = subset
    return build_trait_masks(cohort.table, cohort.aggregates, high_risk_mask)


def _compute_max_jaccard(member_mask: BoolArray, cluster_ids: IntArray) -> float:
    masks = (cluster_ids == cluster_id for cluster_id in np.unique(cluster_ids))
    return float(max((member_mask & mask).sum() / (member_mask | mask).sum() for mask in masks))


def _compute_statistics(
    subset: HighRiskSubset, member_mask: BoolArray, trait_names: list[str]
) -> MaineClusterStatistics:
    """Summarize one cluster. `member_mask` has one entry per high-risk patient in `subset`."""
    if not member_mask.any():
        return MaineClusterStatistics(
            patients=0, ppv=None, mean_visits=None, chronic_conditions=None, traits={}
        )
    cohort, high_risk_mask = subset
    mask_by_trait = _build_high_risk_traits(subset)
    rows = np.flatnonzero(high_risk_mask)[member_mask]
    chronic_counts = cohort.table.to_dense(["chronic:count"])[:, 0]
    return MaineClusterStatistics(
        patients=len(rows),
        ppv=cohort.has_visit[rows].mean(),
        mean_visits=cohort.visit_counts[rows].mean(),
        chronic_conditions=chronic_counts[rows].mean() if chronic_counts.any() else None,
        traits={
            name: mask_by_trait[name][member_mask].mean() if name in mask_by_trait else 0
            for name in trait_names
        },
    )
