import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from fairlearn import metrics as fairlearn_metrics
from sklearn.metrics import precision_score

from batch.evaluation.documents.blocks import InsufficientDataError
from batch.evaluation.equity.audit import EquityCohort, audit_equity
from batch.evaluation.equity.rates import (
    CalibrationRatio,
    Proportion,
    compute_max_difference_bounds,
    select_significant_tests,
)
from batch.report.equity.cohort import ScoredCalls, build_equity_cohort
from batch.report.equity.rendering import build_audit_section
from batch.report.equity.section import RACE_PROXY_FEATURE_SUBSTRINGS
from batch.training.config import TrainingConfig
from batch.training.examples import build_training_examples
from emsrisk_core.domain.features.demographic_groups import (
    POOLED_GROUP,
    UNKNOWN_GROUP,
    assign_demographic_groups,
)
from emsrisk_core.domain.models.scoring import RiskScorer
from schemas.settings.county import SuperUserSettings
from tests.support.histories import (
    convert_day_to_timestamp,
    make_histories,
    make_scoring_context,
    make_visits,
    simulate_county_histories,
)


def audit_confusion_counts(**counts_by_group):
    """Audit groups given as (true positive, false negative, false positive, true negative)."""
    cells = np.concatenate([np.repeat(range(4), counts) for counts in counts_by_group.values()])
    labels = np.repeat(
        list(counts_by_group), [sum(counts) for counts in counts_by_group.values()]
    ).astype(object)
    zeros = np.zeros(len(cells))
    cohort = EquityCohort(np.arange(len(cells)), cells % 2 == 0, cells < 2, zeros, zeros)
    return audit_equity(cohort, {"race": labels})


def get_headline(audit):
    return build_audit_section(audit, {}, SuperUserSettings()).headline


def test_rates_and_gap_match_manual_calculation():
    race = audit_confusion_counts(A=(60, 140, 20, 780), B=(20, 180, 40, 760)).attributes["race"]
    rate_by_metric = {
        name: estimate and estimate.value for name, estimate in race.groups["A"].items()
    }
    assert rate_by_metric == {
        "selection_rate": 0.08,
        "recall": 0.3,
        "false_positive_rate": 0.025,
        "precision": 0.75,
        "calibration": None,
    }
    gap = race.equalized_odds_gap
    assert 0.1 < gap.low < gap.value == 0.2 < gap.high < 0.3


@pytest.mark.parametrize("seed", range(5))
def test_rates_and_gap_match_fairlearn(seed):
    counts = np.random.default_rng(seed).integers(40, 200, (3, 4))
    counts_by_group = dict(zip("ABC", counts.tolist(), strict=True))
    race = audit_confusion_counts(**counts_by_group).attributes["race"]
    fairlearn_arguments = {
        "y_true": np.repeat([1, 1, 0, 0] * 3, counts.ravel()),
        "y_pred": np.repeat([1, 0, 1, 0] * 3, counts.ravel()),
        "sensitive_features": np.repeat(list(counts_by_group), counts.sum(axis=1)),
    }
    function_by_metric = {
        "selection_rate": fairlearn_metrics.selection_rate,
        "recall": fairlearn_metrics.true_positive_rate,
        "false_positive_rate": fairlearn_metrics.false_positive_rate,
        "precision": precision_score,
    }
    expected_rates = fairlearn_metrics.MetricFrame(
        metrics=function_by_metric, **fairlearn_arguments
    ).by_group
    for (group, measure), expected_rate in expected_rates.stack().items():
        assert race.groups[group][measure].value == float(f"{expected_rate:.2g}")
    expected_gap = fairlearn_metrics.equalized_odds_difference(**fairlearn_arguments)
    assert race.equalized_odds_gap.value == round(expected_gap, 2)


def test_group_with_zero_recall_is_flagged():
    audit = audit_confusion_counts(A=(60, 140, 0, 800), B=(0, 150, 0, 800))
    assert [
        (disparity.group, disparity.measure, disparity.higher) for disparity in audit.disparities
    ] == [("B", "recall", False)]
    assert "differ by race" in get_headline(audit)


def test_different_base_rates_are_not_flagged():
    audit = audit_confusion_counts(A=(90, 210, 0, 700), B=(15, 35, 0, 900))
    assert get_headline(audit) == "No difference by race stands clear of noise."


def test_small_referral_counts_are_suppressed():
    audit = audit_confusion_counts(A=(7, 93, 2, 900), B=(3, 97, 1, 900))
    assert get_headline(audit) == "There are too few referrals to compare by race."
    race = audit.attributes["race"]
    assert race.equalized_odds_gap is None
    assert not any(rate for group in race.groups.values() for rate in group.values())
    json.dumps(build_audit_section(audit, {}, SuperUserSettings()).figures, allow_nan=False)


def test_gap_excludes_suppressed_recall():
    audit = audit_confusion_counts(A=(60, 140, 0, 800), B=(60, 140, 0, 800), C=(2, 198, 0, 800))
    assert audit.attributes["race"].equalized_odds_gap.value == 0
    assert ("C", "recall") in [
        (disparity.group, disparity.measure) for disparity in audit.disparities
    ]


def test_gap_excludes_group_with_few_expected_referrals():
    audit = audit_confusion_counts(A=(60, 140, 0, 800), B=(60, 140, 0, 800), C=(0, 15, 0, 200))
    race = audit.attributes["race"]
    assert (race.too_few, race.equalized_odds_gap.value) == (["C"], 0)


@pytest.mark.parametrize("other_counts", [(0, 0, 0, 50), (20, 20, 0, 0)])
def test_empty_cells_give_too_few_verdict(other_counts):
    assert "too few" in get_headline(audit_confusion_counts(A=(0, 0, 0, 900), B=other_counts))


def test_single_eligible_group_raises_insufficient_data():
    with pytest.raises(InsufficientDataError, match="more callers"):
        get_headline(audit_confusion_counts(A=(0, 0, 0, 900), B=(0, 0, 0, 3)))


def test_holm_threshold_decreases_with_test_count():
    assert select_significant_tests([0.01]) == [0]
    assert select_significant_tests([0.01, *[0.5] * 9]) == []
    assert select_significant_tests([0.04, 0.001, 0.02]) == [1, 2, 0]


def test_gap_interval_includes_zero_for_similar_groups():
    proportions = [Proportion(28, 100), Proportion(30, 100), Proportion(35, 100)]
    assert compute_max_difference_bounds(proportions, 0.05)[0] == 0


def test_calibration_interval_is_independent_of_calls_per_patient():
    observed, predicted = np.repeat([1.0, 0.0], [40, 160]), np.full(200, 0.1)
    single_call_estimate, repeated_call_estimate = (
        CalibrationRatio.from_totals(observed * call_count, predicted * call_count).to_estimate()
        for call_count in (1, 9)
    )
    assert single_call_estimate == repeated_call_estimate
    assert single_call_estimate.low < single_call_estimate.value == 2 < single_call_estimate.high


@pytest.mark.parametrize(
    ("team_settings", "expected_patients"),
    [({}, [0, 1, 3, 4]), ({"thresholds": {"rising": 8.5}}, [0, 3, 4])],
)
def test_lanes_fill_budget_without_duplicate_referrals(team_settings, expected_patients):
    context = make_scoring_context(workers=1, caseload=2, case_months=12, **team_settings)
    patients = np.array([0, 0, 1, 2, 0, 3, 4])
    score = np.array([9, 9, 8, 7, 50, 40, 30.0])
    calls = ScoredCalls(
        convert_day_to_timestamp(0),
        convert_day_to_timestamp(365),
        patients,
        np.full(7, convert_day_to_timestamp(1)),
        score > 9,
        score,
        score * np.nan,
    )
    cohort = build_equity_cohort(
        calls, make_histories(*[make_visits([1])] * 5), RiskScorer(context, None, None)
    )
    assert np.flatnonzero(cohort.is_referred).tolist() == expected_patients


def test_groups_use_latest_value_and_pool_rare_labels():
    common_visits = [make_visits([1, 2], race=[7, 0], age=[64, 65], zip_code=27401)] * 100
    histories = make_histories(
        *common_visits, make_visits([1], race=8, age=30, zip_code=27402), make_visits([1])
    )

    def load_records(rows):
        return [SimpleNamespace(race=f"race {code}") for code in histories.visits["race"][rows]]

    labels_by_attribute = assign_demographic_groups(
        histories, convert_day_to_timestamp(9), load_records, {"poverty": {27401: 20.0, 27402: 9.9}}
    )
    assert {name: labels[-3:].tolist() for name, labels in labels_by_attribute.items()} == {
        "race": ["race 7", POOLED_GROUP, UNKNOWN_GROUP],
        "age": ["65 to 79", "Under 50", UNKNOWN_GROUP],
        "poverty": ["20% and over", "Under 10%", UNKNOWN_GROUP],
    }


@pytest.mark.slow
def test_proxy_exclusion_removes_zip_code_and_sickle_cell_features():
    config = TrainingConfig(areas={"poverty": {27401: 5.0, 27402: 25.0}})
    as_of = convert_day_to_timestamp(200)
    histories = simulate_county_histories().truncate_to_timestamp(as_of)
    context = make_scoring_context()
    all_features, remaining_features = (
        set(build_training_examples(histories, as_of, context, variant, None).feature_names)
        for variant in (
            config,
            replace(config, excluded_feature_substrings=RACE_PROXY_FEATURE_SUBSTRINGS),
        )
    )
    assert {name.split("=")[0] for name in all_features - remaining_features} == {
        *("zip_code", "zip_code_if_lift_assist", "area:poverty"),
        *("sickle_cell", "any_sickle_cell", "sickle_cell_if_public_insurance"),
    }
