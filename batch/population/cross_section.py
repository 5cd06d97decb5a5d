"""Population risk at one timestamp, and its breakdowns by ZIP code, age and cluster."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from batch.datasets.population import Population
from batch.population.clustering import TraitClusterModel
from batch.population.tiers import HIGH_TIER_INDEX, RiskScale
from batch.population.traits import AGE_BAND_LABELS, TraitMasks, assign_age_bands, build_trait_masks
from emsrisk_core.domain.outcomes.events import select_active_patients
from emsrisk_core.domain.outcomes.model import OutcomeModel
from emsrisk_core.domain.primitives import FloatArray, IntArray
from emsrisk_core.domain.records.visit import MISSING_CODE
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE
from schemas.outcome_scores import PopulationGroup

MAX_ZIP_GROUPS = 30


@dataclass(frozen=True)
class RiskCrossSection:
    """The risk of every active, living patient at `as_of`."""

    as_of: int
    scale: RiskScale
    patients: IntArray
    probabilities: FloatArray
    tier_indexes: IntArray
    zip_codes: IntArray
    age_band_indexes: IntArray
    high_tier_traits: TraitMasks  # rows of the high tier only

    @classmethod
    def from_population(
        cls,
        population: Population,
        model: OutcomeModel,
        as_of: int,
        excluded_at: IntArray,
        scale: RiskScale | None,
    ) -> Self | None:
        """Return None if no patient qualifies. `scale` defaults to one fitted to the scores."""
        patients = select_active_patients(population.histories, as_of)
        patients = patients[excluded_at[patients] > as_of]
        if not len(patients):
            return None
        feature_table, aggregates = population.build_features(
            patients, np.full(len(patients), as_of)
        )
        probabilities = model.predict_scores(feature_table)
        is_alive = ~aggregates.is_dead
        if not is_alive.any():
            return None
        alive_probabilities = probabilities[is_alive]
        scale = scale or RiskScale.from_probabilities(alive_probabilities, alive_probabilities)
        tier_indexes = scale.assign_tiers(probabilities)
        is_high_tier = is_alive & (tier_indexes == HIGH_TIER_INDEX)
        return cls(
            as_of=as_of,
            scale=scale,
            patients=patients[is_alive],
            probabilities=alive_probabilities,
            tier_indexes=tier_indexes[is_alive],
            zip_codes=aggregates.zip_code[is_alive],
            age_band_indexes=assign_age_bands(aggregates)[is_alive],
            high_tier_traits=build_trait_masks(feature_table, aggregates, is_high_tier),
        )


@dataclass(frozen=True)
class PopulationBreakdown:
    cross_sections: list[RiskCrossSection]  # the last one defines the groups
    labels_by_key: dict[str, str]
    list_titles: list[str]  # the title of each group's member list
    # Per cross section, each patient's index into `labels_by_key`, or -1.
    group_indexes: list[IntArray]

    def count_groups(self) -> list[PopulationGroup]:
        """Return the patient counts per group, omitting groups that are always empty."""
        indexes_with_sections = list(zip(self.group_indexes, self.cross_sections, strict=True))
        groups = (
            PopulationGroup(
                key=key,
                label=label,
                people=[np.sum(indexes == group_index) for indexes, _ in indexes_with_sections],
                high=[
                    np.sum(indexes[section.tier_indexes == HIGH_TIER_INDEX] == group_index)
                    for indexes, section in indexes_with_sections
                ],
            )
            for group_index, (key, label) in enumerate(self.labels_by_key.items())
        )
        return [group for group in groups if any(group.people)]


def group_by_zip_code(cross_sections: list[RiskCrossSection]) -> PopulationBreakdown:
    """Group by the most populous ZIP codes. Those under MIN_CELL_SIZE are pooled for privacy."""
    current_codes = cross_sections[-1].zip_codes
    codes, patient_counts = np.unique(
        current_codes[current_codes != MISSING_CODE], return_counts=True
    )
    top_indexes = np.argsort(-patient_counts, kind="stable")[:MAX_ZIP_GROUPS]
    listed_codes = np.sort(codes[top_indexes][patient_counts[top_indexes] >= MIN_CELL_SIZE])
    labels_by_key = {f"zip-{code:05}": f"{code:05}" for code in listed_codes.tolist()}
    group_indexes = [
        np.where(
            np.isin(section.zip_codes, listed_codes),
            np.searchsorted(listed_codes, section.zip_codes),
            len(listed_codes),
        )
        for section in cross_sections
    ]
    titles = [*(f"High risk in {code}" for code in labels_by_key.values()), "High risk elsewhere"]
    labels_by_key["zip-other"] = "Other or unknown"
    return PopulationBreakdown(cross_sections, labels_by_key, titles, group_indexes)


def group_by_age_band(cross_sections: list[RiskCrossSection]) -> PopulationBreakdown:
    bands = [*AGE_BAND_LABELS, "unknown"]
    labels_by_key = {f"age-{index}": band.capitalize() for index, band in enumerate(bands)}
    titles = [*(f"High risk, aged {band}" for band in AGE_BAND_LABELS), "High risk, age unknown"]
    group_indexes = [section.age_band_indexes for section in cross_sections]
    return PopulationBreakdown(cross_sections, labels_by_key, titles, group_indexes)


def group_by_cluster(cross_sections: list[RiskCrossSection], seed: int) -> PopulationBreakdown:
    group_indexes = [np.full(len(section.tier_indexes), -1) for section in cross_sections]
    cluster_model = TraitClusterModel.from_traits(cross_sections[-1].high_tier_traits, seed)
    if not cluster_model:
        return PopulationBreakdown(cross_sections, {}, [], group_indexes)
    for indexes, section in zip(group_indexes, cross_sections, strict=True):
        is_high_tier = section.tier_indexes == HIGH_TIER_INDEX
        indexes[is_high_tier] = cluster_model.assign_clusters(section.high_tier_traits)
    labels_by_key = {
        f"cluster-{index}": label for index, label in enumerate(cluster_model.cluster_labels)
    }
    titles = [f"High risk: {label}" for label in cluster_model.cluster_labels]
    return PopulationBreakdown(cross_sections, labels_by_key, titles, group_indexes)
