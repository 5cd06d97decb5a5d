"""Tests of the Maine study on a simulated county, with original and shuffled labels."""

from dataclasses import replace

import numpy as np
import pytest

from batch.studies.maine.cohort import build_maine_cohorts
from batch.studies.maine.rendering import build_maine_document
from batch.studies.maine.study import analyze_cohorts, run_maine_study
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from schemas.errors import UserError
from tests.support.hospital_simulation import simulate_study_subjects

pytestmark = pytest.mark.slow

SEED = 0
TREE_COUNT = 25


@pytest.fixture(scope="module")
def cohorts():
    return build_maine_cohorts(simulate_study_subjects())


@pytest.fixture(scope="module")
def study_result(cohorts):
    return analyze_cohorts(simulate_study_subjects(), *cohorts, SEED, TREE_COUNT)


def shuffle_labels(cohort):
    order = np.random.default_rng(SEED).permutation(len(cohort.visit_counts))
    return replace(
        cohort,
        visit_counts=cohort.visit_counts[order],
        days_to_first_visit=cohort.days_to_first_visit[order],
    )


def test_splits_are_disjoint_and_stratified(cohorts):
    retrospective, prospective = cohorts
    split_masks = retrospective.split_stratified("use:emergency", SEED)
    chronic_counts, visit_counts = retrospective.table.to_dense(
        ["chronic:count", "use:emergency"]
    ).T
    stratum_mask = (chronic_counts > 0) & (visit_counts >= 2)
    assert (np.sum(split_masks, axis=0) == retrospective.is_alive).all()
    assert np.ptp([np.sum(mask & stratum_mask) for mask in split_masks]) <= 1
    assert prospective.as_of - retrospective.as_of == 182 * SECONDS_PER_DAY


def test_cohorts_exclude_deaths_before_and_during_follow_up(cohorts):
    retrospective, prospective = cohorts
    assert (~retrospective.is_alive).sum() > retrospective.aggregates.is_dead.sum() > 0
    assert not (prospective.is_alive & prospective.aggregates.is_dead).any()


def test_forest_outperforms_prior_visits_and_is_calibrated_prospectively(study_result):
    for validation in (study_result.blind_test, study_result.prospective):
        assert validation.auc["forest"].low > 0.7
        assert validation.auc["forest"].value > validation.auc["prior_visits"].value
    for metrics in study_result.prospective.cuts[1:]:
        assert metrics.patients < 150 or metrics.ppv == pytest.approx(metrics.score / 100, abs=0.1)


def test_incidence_increases_with_tier_and_matches_prediction(study_result):
    low_tier, medium_tier, high_tier = study_result.prospective.tiers.values()
    assert (
        np.diff([low_tier.observed, medium_tier.observed, high_tier.observed], axis=0) > 0
    ).all()
    assert low_tier.predicted == pytest.approx(low_tier.observed, abs=0.02)


def test_simulated_clusters_are_recovered_and_stable(study_result):
    labels = [cluster.words.lower() for cluster in study_result.clustering.clusters]
    for expected_condition in ("heart failure", "pulmonary", "alcohol"):
        assert sum(expected_condition in label for label in labels) == 1, labels
    assert study_result.clustering.adjusted_rand > 0.7


def test_shuffled_labels_yield_chance_auc_and_no_high_tier_or_clusters(cohorts):
    shuffled_cohorts = map(shuffle_labels, cohorts)
    result = analyze_cohorts(simulate_study_subjects(), *shuffled_cohorts, SEED, TREE_COUNT)
    for validation in (result.blind_test, result.prospective):
        assert validation.auc["forest"].value == pytest.approx(0.5, abs=0.04)
        assert list(validation.tiers) == ["low"]
    assert result.clustering is None
    assert "too few" in build_maine_document(result, ["calls.csv"]).blocks[-1]


def test_html_includes_simulation_notice_and_plots(study_result):
    html = build_maine_document(study_result, ["calls.csv"]).to_html()
    assert "Simulated data" in html
    assert html.count('role="img"') == 2


def test_study_rejects_short_dataset_with_required_day_count():
    population = simulate_study_subjects()
    end_timestamp = population.observed_period[0] + 400 * SECONDS_PER_DAY
    histories = population.histories.truncate_to_timestamp(end_timestamp)
    with pytest.raises(UserError, match="needs 544 days"):
        run_maine_study(population.replace_histories(histories), SEED)
