"""Tests of the 72-hour return study on simulated counties with known ground truth."""

import csv
import stat
import sys
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
import xgboost
from scipy.special import logit
from scipy.stats import chi2_contingency
from sklearn.linear_model import LogisticRegression

from batch.evaluation.metrics import compute_roc_auc
from batch.simulator.hospital.records import LEAKAGE_LAB_CODE
from batch.studies.return72.cohort import (
    TEST_SPLIT,
    TRAINING_SPLIT,
    build_return72_cohort,
    convert_to_month_indexes,
)
from batch.studies.return72.dice import LabeledMatrix, compute_max_p_value
from batch.studies.return72.feature_selection import run_forward_selection
from batch.studies.return72.features import Return72Preprocessor
from batch.studies.return72.models import Return72Model
from batch.studies.return72.rendering import build_return72_document
from batch.studies.return72.study import analyze_cohort, run_return72_study
from emsrisk.cli.commands.study import run_return72_command
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from schemas.errors import UserError
from tests.support.events import EASTERN_TIMEZONE
from tests.support.hospital_simulation import simulate_study_subjects

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _reduced_search_grid():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("batch.studies.return72.study.SEARCH_GRID", ((2, 16), (3, 8)))
        yield


@pytest.fixture(scope="module")
def cohort():
    return build_return72_cohort(simulate_study_subjects())


@pytest.fixture(scope="module")
def second_site():
    return simulate_study_subjects(seed=2, scale=0.04)


@pytest.fixture(scope="module")
def review_path(tmp_path_factory):
    return tmp_path_factory.mktemp("return72") / "review.csv"


@pytest.fixture(scope="module")
def study_result(second_site, review_path):
    return run_return72_study(simulate_study_subjects(), 0, second_site, review_path)


@pytest.fixture
def labeled_matrices():
    """Training and validation sets.

    Labels depend strongly on column 3 and weakly on column 7. Column 4 duplicates column 3.
    """
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4_000, 30))
    features[:, 4] = features[:, 3]
    labels = 2 * features[:, 3] - features[:, 7] > rng.logistic(size=len(features))
    return LabeledMatrix(features[::2], labels[::2]), LabeledMatrix(features[1::2], labels[1::2])


def drop_hospital_charts(population):
    return population.replace_histories(replace(population.histories, charts=None))


def test_dice_recovers_simulated_cluster(study_result):
    highest_risk = study_result.clusters[-1]
    expected_features = {"vital:pulse", "stay_lab:lactate", "stay_order:BLOOD CULTURE"}
    assert set(list(highest_risk.marks)[:3]) == expected_features
    assert all(highest_risk.marks[name] > 0 for name in expected_features)
    assert highest_risk.risk_ratios[TEST_SPLIT] > 3
    assert study_result.models[study_result.main].auc.low > 0.5
    assert study_result.explanations[study_result.main][0].feature.startswith("cluster:")
    assert len([name for name in study_result.selected if not name.startswith("cluster:")]) == 20


def test_shuffled_labels_yield_no_clusters_and_chance_auc(cohort):
    shuffled_labels = np.random.default_rng(0).permutation(cohort.has_return)
    result = analyze_cohort(replace(cohort, has_return=shuffled_labels), 0)
    assert (result.clusters, result.dice_adds, result.main) == ([], {}, "forward")
    assert all(model.auc.low < 0.5 < model.auc.high for model in result.models.values())
    assert "No DICE fit" in build_return72_document(result, ["hospital.jsonl"]).to_html()


def test_features_exclude_lab_result_reported_after_discharge(cohort, study_result):
    feature_name = f"stay_lab:{LEAKAGE_LAB_CODE}"
    assert np.isnan(cohort.table.to_dense([feature_name])).all()
    assert feature_name not in study_result.features
    # Control: two days after discharge, the result is available and predicts later returns.
    is_at_risk = cohort.days_to_return > 2
    delayed_table, _ = cohort.population.build_features(
        cohort.patients, cohort.timestamps + 2 * SECONDS_PER_DAY, include_latest_encounter=True
    )
    lab_values = np.nan_to_num(delayed_table.to_dense([feature_name])[is_at_risk, 0])
    assert compute_roc_auc(cohort.has_return[is_at_risk], lab_values) > 0.7


def test_each_visit_is_included_or_counted_under_one_exclusion(cohort):
    excluded_counts = cohort.excluded_count_by_rule.values()
    assert all(excluded_counts)
    assert cohort.considered_count - sum(excluded_counts) == len(cohort.timestamps)
    years = convert_to_month_indexes(cohort.timestamps, cohort.population.context.timezone) // 12
    _, visits_per_patient_year = np.unique(cohort.patients << 32 | years, return_counts=True)
    assert visits_per_patient_year.max() == 5
    assert np.nanmin(cohort.table.to_dense(["demographic:age"])) == 18
    excluded_features = ["stay:disposition=left_unseen", "stay_diagnosis:aftercare"]
    assert not cohort.table.to_dense(excluded_features).any()


def test_split_is_stratified_by_month_and_label(cohort):
    mask_by_split = cohort.split_by_month(np.random.default_rng(0))
    month_indexes = convert_to_month_indexes(cohort.timestamps, cohort.population.context.timezone)
    _, months = np.unique(month_indexes, return_inverse=True)
    assert (sum(mask_by_split.values()) == 1).all()
    for mask, fraction in zip(mask_by_split.values(), (0.8, 0.1, 0.1), strict=True):
        assert abs(np.bincount(months, mask) - fraction * np.bincount(months)).max() < 4
        assert abs(cohort.has_return[mask].sum() - fraction * cohort.has_return.sum()) < 2


def test_month_index_changes_at_local_midnight():
    midnight = int(datetime.fromisoformat("2024-01-01T00:00-05:00").timestamp())
    timezone = simulate_study_subjects().context.timezone
    assert str(timezone) == str(EASTERN_TIMEZONE)
    assert convert_to_month_indexes(np.array([midnight - 1, midnight]), timezone).tolist() == [
        647,
        648,
    ]


def test_order_weights_use_only_training_patients(cohort):
    training_mask = cohort.split_by_month(np.random.default_rng(0))[TRAINING_SPLIT]
    feature_name = "stay_order:BLOOD CULTURE"
    has_order = cohort.table.to_dense([feature_name])[:, 0] > 0
    patient_count = len(set(cohort.patients[training_mask]))
    frequency = len(set(cohort.patients[training_mask & has_order])) / patient_count
    preprocessor = Return72Preprocessor.fit(cohort, [feature_name], training_mask)
    expected = {feature_name: pytest.approx(1 - np.log(frequency))}
    assert preprocessor.inverse_frequency_by_order == expected


def test_max_p_value_matches_g_test_of_least_significant_pair():
    cluster_ids = np.repeat([0, 1, 2], 100)
    labels = np.tile(np.arange(100), 3) < np.array([2, 20, 30])[cluster_ids]
    expected = chi2_contingency([[20, 80], [30, 70]], False, "log-likelihood").pvalue
    assert compute_max_p_value(cluster_ids, labels, 3) == pytest.approx(expected, rel=1e-4)
    assert compute_max_p_value(2 - cluster_ids, labels, 3) == 1  # descending risk
    assert compute_max_p_value(cluster_ids, labels, 4) == 1  # empty cluster


def test_forward_selection_skips_redundant_feature(labeled_matrices):
    assert run_forward_selection(*labeled_matrices)[:2] == [3, 7]


@pytest.mark.parametrize(
    "classifier", [LogisticRegression(), xgboost.XGBClassifier(n_estimators=5)]
)
def test_shap_values_sum_to_log_odds(labeled_matrices, classifier):
    training, (features, _) = labeled_matrices
    shap_values = Return72Model(None, [], classifier.fit(*training)).compute_shap_values(features)
    log_odds = logit(classifier.predict_proba(features)[:, 1])
    assert np.ptp(log_odds - shap_values.sum(axis=1)) < 1e-4


def test_second_site_uses_first_site_model_and_threshold(study_result):
    performance = study_result.second_site
    main_threshold = study_result.models[study_result.main].confusion.threshold
    assert performance.visits == study_result.second_cohort.visits != study_result.cohort.visits
    assert performance.auc.low > 0.6
    assert performance.confusion.threshold == main_threshold


def test_race_defines_subgroups_and_is_excluded_from_features(study_result):
    assert study_result.subgroups["Race: Black"].auc
    assert study_result.subgroups["Race: Asian"].auc is None
    assert not [name for name in study_result.features if "race" in name.lower()]


def test_encounter_ids_appear_only_in_private_review_file(cohort, study_result, review_path):
    rows = list(csv.DictReader(review_path.read_text().splitlines()))
    expected_ids = {
        cohort.population.files.incidents.get_encounter(source_index)[0]
        for source_index in cohort.source_indexes[cohort.has_return].tolist()
    }
    assert len({row["encounter_id"] for row in rows} & expected_ids) == len(rows) == 160
    highest_scores, lowest_scores = (
        [float(row["score"]) for row in rows if row["scored"] == tail]
        for tail in ("highest", "lowest")
    )
    assert min(highest_scores) > max(lowest_scores)
    assert stat.S_IMODE(review_path.stat().st_mode) == 0o600
    html = build_return72_document(
        study_result, ["hospital.jsonl"], ["second_site.jsonl"]
    ).to_html()
    assert "Simulated data" in html
    assert "SIM" not in html + study_result.model_dump_json()


def test_ems_only_dataset_skips_hospital_analyses(second_site, tmp_path):
    review_path = tmp_path / "review.csv"
    result = run_return72_study(drop_hospital_charts(second_site), 0, review_path=review_path)
    assert result.without_discharge is None
    assert result.clinical_score == ["demographic:age"]
    assert "no hospital encounters" in result.not_done[0]
    introduction = build_return72_document(result, ["calls.csv"]).blocks[0]
    assert "another ambulance call within 72 hours" in introduction
    assert review_path.read_text().startswith("scored,incident_id,")


def test_study_rejects_sites_with_different_outcomes(second_site):
    with pytest.raises(UserError, match="same file types"):
        run_return72_study(second_site, 0, drop_hospital_charts(second_site))


def test_study_rejects_insufficient_returns(cohort):
    labels = np.arange(len(cohort.timestamps)) < 49
    with pytest.raises(UserError, match="needs 50 visits with a return"):
        analyze_cohort(replace(cohort, has_return=labels), 0)


@pytest.mark.parametrize("library", ["xgboost", "autograd"])
def test_missing_library_is_reported_before_reading_files(library, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=rf'needs {library}\..*pip install ".\[studies\]"'):
        run_return72_command([tmp_path / "nonexistent.csv"])
