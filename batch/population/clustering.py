"""Clustering of high-risk patients by k-means on the principal components of their traits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin, silhouette_score
from threadpoolctl import threadpool_limits

from batch.population.traits import TraitMasks
from emsrisk_core.domain.primitives import FloatArray, IntArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE

MIN_PATIENTS = 60
MAX_CLUSTERS = 8
MIN_MEAN_CLUSTER_SIZE = 50  # with smaller clusters, the silhouette score favours fragmentation
MIN_TRAIT_PREVALENCE = 0.03
_MIN_DEFINING_PREVALENCE = 0.5
_MIN_DEFINING_PREVALENCE_DIFFERENCE = 0.2
_MAX_DEFINING_TRAITS = 3
_SILHOUETTE_SAMPLE_SIZE = 2_000


@dataclass(frozen=True)
class TraitClusterModel:
    """Clusters in descending order of size. Each has at least MIN_CELL_SIZE patients."""

    trait_names: list[str]
    trait_means: FloatArray
    principal_axes: FloatArray  # projection from traits to components
    centroids: FloatArray
    defining_traits: list[list[str]]  # each cluster's traits, most distinctive first
    silhouette: float

    @classmethod
    def from_traits(
        cls, trait_masks: TraitMasks, seed: int, cluster_count: int | None = None
    ) -> Self | None:
        """Fit `cluster_count` clusters, or by default the count with the best silhouette score.

        Return None if there are fewer than MIN_PATIENTS patients, no trait varies sufficiently, or
        every candidate has a cluster smaller than MIN_CELL_SIZE.
        """
        patient_count = len(next(iter(trait_masks.values())))
        min_count = max(MIN_CELL_SIZE, MIN_TRAIT_PREVALENCE * patient_count)
        max_count = patient_count - min_count
        names = [name for name, mask in trait_masks.items() if min_count <= mask.sum() <= max_count]
        if patient_count < MIN_PATIENTS or not names:
            return None
        matrix = _build_trait_matrix(trait_masks, names)
        max_cluster_count = np.clip(patient_count // MIN_MEAN_CLUSTER_SIZE, 2, MAX_CLUSTERS)
        cluster_counts = [cluster_count] if cluster_count else range(2, max_cluster_count + 1)
        with threadpool_limits(1):
            mean, axes = matrix.mean(axis=0), _compute_principal_axes(matrix)
            candidates = _fit_k_means_candidates((matrix - mean) @ axes, cluster_counts, seed)
        if not candidates:
            return None
        silhouette, k_means = max(candidates, key=lambda candidate: candidate[0])
        order = np.argsort(-np.bincount(k_means.labels_), kind="stable")
        defining_traits = [
            _select_defining_traits(matrix[k_means.labels_ == label], matrix, names)
            for label in order
        ]
        return cls(names, mean, axes, k_means.cluster_centers_[order], defining_traits, silhouette)

    @property
    def cluster_labels(self) -> list[str]:
        labels = (", ".join(names) or "no trait stands out" for names in self.defining_traits)
        return [label[0].upper() + label[1:] for label in labels]

    def assign_clusters(self, trait_masks: TraitMasks) -> IntArray:
        matrix = _build_trait_matrix(trait_masks, self.trait_names)
        points = (matrix - self.trait_means) @ self.principal_axes
        if not len(points):
            return np.zeros(0, np.int64)
        cluster_indexes: IntArray = pairwise_distances_argmin(points, self.centroids)
        return cluster_indexes


def _build_trait_matrix(trait_masks: TraitMasks, names: list[str]) -> FloatArray:
    empty_mask = np.zeros_like(next(iter(trait_masks.values())))
    return np.column_stack([trait_masks.get(name, empty_mask) for name in names]).astype(np.float64)


def _compute_principal_axes(matrix: FloatArray) -> FloatArray:
    """Return the components above the Marchenko-Pastur noise bound, and at least two."""
    patient_count, trait_count = matrix.shape
    scale = matrix.std(axis=0)
    pca = PCA(svd_solver="full").fit(matrix / scale)
    noise_bound = (1 + np.sqrt(trait_count / patient_count)) ** 2
    component_count = np.count_nonzero(pca.explained_variance_ > noise_bound)
    axes: FloatArray = (pca.components_[: max(component_count, 2)] / scale).T
    return axes


def _fit_k_means_candidates(
    points: FloatArray, cluster_counts: range | list[int], seed: int
) -> list[tuple[float, KMeans]]:
    unique_point_count = len(np.unique(points.round(6), axis=0))
    candidates = []
    sample = np.random.default_rng(seed).permutation(len(points))[:_SILHOUETTE_SAMPLE_SIZE]
    for count in (count for count in cluster_counts if count <= unique_point_count):
        k_means = KMeans(count, n_init=10, random_state=seed).fit(points)
        if np.bincount(k_means.labels_).min() >= MIN_CELL_SIZE:
            silhouette = float(silhouette_score(points[sample], k_means.labels_[sample]))
            candidates.append((silhouette, k_means))
    return candidates


def _select_defining_traits(
    cluster_matrix: FloatArray, full_matrix: FloatArray, names: list[str]
) -> list[str]:
    """Return the traits that are prevalent in the cluster and much less so outside it."""
    prevalence = cluster_matrix.mean(axis=0)
    outside_counts = full_matrix.sum(axis=0) - cluster_matrix.sum(axis=0)
    difference = prevalence - outside_counts / (len(full_matrix) - len(cluster_matrix))
    is_distinctive = difference >= _MIN_DEFINING_PREVALENCE_DIFFERENCE
    is_defining = (prevalence >= _MIN_DEFINING_PREVALENCE) & is_distinctive
    order = np.argsort(-difference, kind="stable")
    return [names[index] for index in order if is_defining[index]][:_MAX_DEFINING_TRAITS]
