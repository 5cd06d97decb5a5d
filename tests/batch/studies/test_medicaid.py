"""Tests of the Medicaid study on simulated counties and SynPUF claims."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from batch.datasets.file_source import FileSource
from batch.datasets.subjects import StudyPopulation
from batch.simulator.county import simulate_county, write_table_file
from batch.studies.medicaid.ablation import FeatureSet, fit_coverage_loss_stage
from batch.studies.medicaid.cohort import (
    COVERAGE_LOSS_OUTCOME,
    MedicaidSplit,
    _select_covered_members,
    build_medicaid_cohort,
)
from batch.studies.medicaid.features import select_feature_sets
from batch.studies.medicaid.metrics import evaluate_model
from batch.studies.medicaid.models import PredictionTask
from batch.studies.medicaid.rendering import build_medicaid_document
from batch.studies.medicaid.study import analyze_cohort, run_medicaid_study
from emsrisk.cli.views.study import show_study_document
from emsrisk_core.domain.hospital.charts import ChartBuilder
from emsrisk_core.domain.primitives import MAX_TIMESTAMP, SECONDS_PER_DAY
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from schemas.clinical_codes import Codebook
from schemas.errors import UserError
from schemas.settings.root import Settings
from tests.support.events import EASTERN_TIMEZONE
from tests.support.hospital_simulation import simulate_study_subjects
from tests.support.samples import get_sample_path

pytestmark = pytest.mark.slow


def load_study_population(*paths):
    files = FileSource(list(paths)).load_files(Settings(timezone=EASTERN_TIMEZONE))
    return StudyPopulation.from_files(files, Codebook())


def make_coverage_entry(start_day, end_day):
    end = end_day * SECONDS_PER_DAY if end_day else MAX_TIMESTAMP
    return start_day * SECONDS_PER_DAY, end, ChartEntryKind.COVERAGE, 0, ""


@pytest.fixture(scope="module")
def cohort():
    return build_medicaid_cohort(simulate_study_subjects(), 0)


@pytest.fixture(scope="module")
def study_result(cohort):
    return analyze_cohort(simulate_study_subjects(), cohort, 0)


def test_ablation_covers_every_outcome_feature_set_and_algorithm(study_result):
    model_count_by_outcome = {
        name: len(summary.entries) for name, summary in study_result.outcomes.items()
    }
    assert model_count_by_outcome == {
        COVERAGE_LOSS_OUTCOME: 4,
        "acute": 16,
        "non_emergent": 16,
        "cost": 16,
    }
    assert not study_result.not_run
    estimate_by_metric = study_result.outcomes["acute"].best.measures
    assert estimate_by_metric.keys() >= {
        "mcc",
        "f1",
        "auc",
        "sensitivity",
        "specificity",
        "ppv",
        "npv",
    }
    assert all(
        estimate.low < estimate.value < estimate.high for estimate in estimate_by_metric.values()
    )
    assert estimate_by_metric["auc"].low > 0.65
    assert study_result.outcomes[COVERAGE_LOSS_OUTCOME].best.measures["auc"].low > 0.65


def test_live_cost_model_has_positive_r_squared_despite_outliers(study_result):
    assert study_result.outcomes["cost"].live_model.measures["r2"].value > 0.05


def test_simulated_airway_disease_and_pm25_interaction_is_detected(study_result):
    interaction = study_result.interactions[0]
    assert interaction.social == "area:pm25"
    assert any(term in interaction.clinical.lower() for term in ("copd", "pulmonary", "airway"))
    assert interaction.ratio.low > 1.5


def test_simulated_trajectory_effect_is_detected(study_result):
    assert study_result.trajectory.difference.low > 0.05
    assert study_result.outcomes["acute"].gains["trajectories"]["mcc"].low > 0
    assert "trend:acute" in study_result.outcomes["non_emergent"].importance


def test_shuffled_targets_yield_no_significant_results(cohort):
    order = np.random.default_rng(0).permutation(cohort.table.row_count)
    target_by_outcome = {
        name: cohort.targets[name][order] for name in (COVERAGE_LOSS_OUTCOME, "acute", "cost")
    }
    result = analyze_cohort(
        simulate_study_subjects(), replace(cohort, targets=target_by_outcome), 0
    )
    for name in (COVERAGE_LOSS_OUTCOME, "acute"):
        auc = result.outcomes[name].best.measures["auc"]
        assert auc.low < 0.5 < auc.high
    assert result.outcomes["cost"].best.measures["r2"].low <= 0
    assert not result.interactions
    assert result.trajectory.difference.low < 0 < result.trajectory.difference.high
    summary_blocks = build_medicaid_document(result, []).blocks[:5]
    assert sum("no better than by chance" in str(block) for block in summary_blocks) == 3


def test_race_is_audited_and_excluded_from_features(cohort, study_result):
    feature_names = " ".join(select_feature_sets(cohort)["individual"]).lower()
    assert not any(term in feature_names for term in ("race", "black", "white", "hispanic"))
    for audit in study_result.checks["acute"].equity:
        assert audit.groups["Black"].keys() == {"sensitivity", "specificity"}
        assert audit.equalized_odds_gap.low <= audit.equalized_odds_gap.value
        assert "sensitivity" not in audit.groups.get("Other", {})  # small-count suppression
    assert study_result.costs.by_race["Black"].keys() == {"observed", "baseline", "best"}


def test_downsampling_increases_forest_sensitivity_at_fixed_threshold(study_result):
    variant_by_name = {
        variant.features: variant for variant in study_result.checks["acute"].variants
    }
    original_variant = variant_by_name["all patients, cut at 0.5"]
    downsampled_variant = variant_by_name["outcomes downsampled, cut at 0.5"]
    assert (
        downsampled_variant.measures["sensitivity"].low
        > original_variant.measures["sensitivity"].high
    )
    assert "adults only" in variant_by_name


def test_html_includes_simulation_notice_escaped_file_name_and_plots(study_result):
    html = build_medicaid_document(study_result, ["<calls>.csv"]).to_html()
    assert "Simulated data" in html
    assert "&lt;calls&gt;.csv" in html
    assert html.count("<svg") == 7


def test_narrow_terminal_shows_estimates_and_interval_hint(study_result, capsys):
    show_study_document(build_medicaid_document(study_result, ["calls.csv"]))
    output = capsys.readouterr().out
    assert "Confidence intervals are omitted" in output
    assert f"{study_result.outcomes['cost'].live_model.measures['r2']:.3f}" in output


def test_coverage_loss_probabilities_do_not_leak_training_labels():
    rng = np.random.default_rng(0)
    quantiles = rng.random(1_500)
    target = 1.0 * (rng.random(1_500) < 0.3)
    validation_mask = (quantiles >= 0.6) & (quantiles < 0.75)
    split = MedicaidSplit(quantiles < 0.6, validation_mask, quantiles >= 0.75)
    noise_features = FeatureSet([], rng.normal(size=(1_500, 60)).astype(np.float32))
    task = PredictionTask(target, False, split, 0)
    _, probabilities = fit_coverage_loss_stage(task, {"noise": noise_features})
    assert abs(np.corrcoef(probabilities[split.train], target[split.train])[0, 1]) < 0.1


@pytest.mark.parametrize(("false_negative_count", "is_reported"), [(10, False), (11, True)])
def test_threshold_metrics_are_suppressed_for_small_counts(false_negative_count, is_reported):
    all_rows = np.ones(200, bool)
    target = np.repeat([1.0, 0.0], 100)
    task = PredictionTask(target, False, MedicaidSplit(all_rows, all_rows, all_rows), 0)
    scores = np.repeat([0.0, 1.0, 0.0], [false_negative_count, 120 - false_negative_count, 80])
    assert ("sensitivity" in evaluate_model("", "", task, scores, 0.5).measures) is is_reported


@pytest.mark.parametrize(
    ("member_periods", "expected"),
    [
        ([(100, None)], (282, False)),
        ([(100, 300)], (282, True)),
        ([(100, 200), (201, 300), (301, 500)], (282, False)),
        ([(100, 500), (120, 130)], (282, False)),
        ([(100, 300), (400, None)], (282, True)),
        ([(100, 250), (400, None)], None),
        ([(0, 20), (100, None)], (282, False)),
        ([(0, None)], (232, False)),
        ([(700, 1_000)], None),
    ],
)
def test_coverage_loss_requires_spell_end_before_roster_end(member_periods, expected):
    is_open_ended = any(end_day is None for _, end_day in member_periods)
    roster_periods = [(0, None if is_open_ended else 1_000)]
    builder = ChartBuilder()
    for patient, periods in enumerate([member_periods, roster_periods]):
        builder.add_entries(patient, 0, [make_coverage_entry(*period) for period in periods])
    patients, as_of, loses_coverage = _select_covered_members(
        builder.build_charts(2), feed_start=50 * SECONDS_PER_DAY
    )
    results = zip(as_of // SECONDS_PER_DAY, loses_coverage, strict=True)
    assert dict(zip(patients, results, strict=True)).get(0) == expected


def test_ems_only_dataset_predicts_repeat_call_and_skips_coverage_loss(tmp_path):
    write_table_file(simulate_county(0, 0.04, 2), tmp_path / "calls.csv")
    result = run_medicaid_study(load_study_population(tmp_path / "calls.csv"), 0)
    assert list(result.outcomes) == ["acute"]
    assert "another ambulance call" in result.outcomes["acute"].outcome
    assert result.outcomes["acute"].best.measures["auc"].low > 0.55
    assert result.not_run.keys() >= {COVERAGE_LOSS_OUTCOME, "non_emergent", "cost", "area"}
    assert result.last_as_of + timedelta(182) <= date(2026, 1, 1)


def test_study_rejects_dataset_shorter_than_one_year(tmp_path):
    write_table_file(simulate_county(0, 0.04, 0.9), tmp_path / "calls.csv")
    with pytest.raises(UserError, match="over a year"):
        run_medicaid_study(load_study_population(tmp_path / "calls.csv"), 0)


def test_synpuf_claims_yield_admission_and_cost_outcomes_and_skip_reasons():
    paths = [
        get_sample_path(f"hospital/synpuf_{name}.csv")
        for name in ("beneficiaries", "inpatient_claims")
    ]
    result = run_medicaid_study(load_study_population(*paths), 0)
    assert list(result.outcomes) == ["acute", "cost"]
    expected_skips = {COVERAGE_LOSS_OUTCOME, "non_emergent", "area", "individual", "adults_only"}
    assert result.not_run.keys() >= expected_skips
    assert "admissions alone" in result.not_run["emergency_visits"]
    assert result.costs.by_race["White"]["observed"].low > 0
