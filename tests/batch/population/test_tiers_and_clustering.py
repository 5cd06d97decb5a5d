import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from batch.evaluation.suppression import suppress_survey
from batch.population.clustering import TraitClusterModel
from batch.population.tiers import HIGH_TIER_INDEX, LOW_TIER_INDEX, MEDIUM_TIER_INDEX, RiskScale
from emsrisk_core.domain.referrals.funnel import is_small_count
from schemas.outcome_scores import PopulationGroup, PopulationSurvey

CLUSTER_TRAIT_NAMES = [("a", "b", "c"), ("d", "e"), ("f", "g", "h")]
COUNT_STRATEGY = st.one_of(st.integers(0, 14), st.integers(11, 300))


def test_score_equals_ppv_at_or_above_probability():
    probabilities = np.repeat([0.1, 0.2, 0.3], [300, 60, 40])
    group_counts = [(300, 30), (60, 20), (40, 30)]
    labels = np.concatenate([np.arange(size) < positives for size, positives in group_counts])
    scale = RiskScale.from_probabilities(probabilities, labels)
    query_probabilities = np.array([0, 0.1, 0.25, 0.3, 1])
    assert scale.compute_scores(query_probabilities).tolist() == [20, 20, 50, 75, 75]
    assert scale.tier_thresholds == (45, 70)
    assert scale.assign_tiers(query_probabilities).tolist() == [
        LOW_TIER_INDEX,
        LOW_TIER_INDEX,
        MEDIUM_TIER_INDEX,
        HIGH_TIER_INDEX,
        HIGH_TIER_INDEX,
    ]


def test_small_top_group_does_not_form_high_tier():
    probabilities = np.linspace(0, 1, 1000)
    scale = RiskScale.from_probabilities(probabilities, probabilities > 0.99)
    assert scale.compute_scores(probabilities).max() == pytest.approx(100 / 3)


def generate_clustered_traits(seed, patient_count=450):
    """Return trait masks and each patient's true cluster."""
    rng = np.random.default_rng(seed)
    true_clusters = rng.integers(3, size=patient_count)
    trait_masks = {
        name: rng.random(patient_count) < np.where(true_clusters == cluster, 0.92, 0.04)
        for cluster, names in enumerate(CLUSTER_TRAIT_NAMES)
        for name in names
    }
    noise_trait_masks = {f"noise {index}": rng.random(patient_count) < 0.5 for index in range(4)}
    return trait_masks | noise_trait_masks, true_clusters


def test_clustering_recovers_true_clusters_on_new_patients():
    training_traits, _ = generate_clustered_traits(1)
    cluster_model = TraitClusterModel.from_traits(training_traits, seed=0)
    test_traits, true_clusters = generate_clustered_traits(2)
    assert (
        sorted(tuple(sorted(names)) for names in cluster_model.defining_traits)
        == CLUSTER_TRAIT_NAMES
    )
    assert adjusted_rand_score(cluster_model.assign_clusters(test_traits), true_clusters) > 0.9


def test_clustering_returns_none_for_few_or_identical_patients():
    trait_masks, _ = generate_clustered_traits(1, patient_count=59)
    assert TraitClusterModel.from_traits(trait_masks, seed=0) is None
    assert TraitClusterModel.from_traits({"a": np.ones(500, bool)}, seed=0) is None


@given(
    st.lists(st.tuples(COUNT_STRATEGY, COUNT_STRATEGY, COUNT_STRATEGY), min_size=1, max_size=6),
    COUNT_STRATEGY,
)
def test_small_counts_are_neither_published_nor_derivable(rows, rising_count):
    low_total, medium_total, high_total = np.sum(rows, axis=0).tolist()
    survey = suppress_survey(
        PopulationSurvey(
            dates=[0],
            has_hospital=False,
            is_filling=False,
            chances={},
            tiers={"low": [low_total], "medium": [medium_total], "high": [high_total]},
            rising=min(rising_count, medium_total + high_total),
            rising_since=0,
            zips=[
                PopulationGroup(key="", label="", people=[sum(row)], high=[row[2]]) for row in rows
            ],
            ages=[],
            clusters=[],
        )
    )
    tier_counts = [counts[0] for counts in survey.tiers.values()]
    cells = [
        (group.high[0], group.people[0] - group.high[0])
        for group in survey.zips
        if group.high[0] is not None
    ]
    derivable_counts = [*tier_counts, survey.rising, *np.ravel(cells)]
    if None in tier_counts:
        assert not cells
    else:
        derivable_counts.append(high_total - sum(high_count for high_count, _ in cells))
        derivable_counts.append(
            low_total + medium_total - sum(other_count for _, other_count in cells)
        )
        derivable_counts.append(medium_total + high_total - (survey.rising or 0))
    assert not any(is_small_count(count) for count in derivable_counts if count is not None)
    if min(map(min, rows)) > 10:
        assert len(cells) == len(rows)
