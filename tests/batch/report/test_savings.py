import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from batch.backtest.policies import BacktestPolicy
from batch.backtest.slot_assignment import EMPTY_SLOT
from batch.evaluation.documents.blocks import InsufficientDataError
from batch.report.inputs import ReportInput
from batch.report.savings.call_volumes import CapacitySimulator, compute_call_volumes
from batch.report.savings.demand_projection import build_demand_projection
from batch.report.savings.section import build_savings_section
from batch.training.config import TrainingConfig
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from emsrisk_core.domain.records.visit import VisitFlag
from schemas.settings.county import SavingsSettings
from schemas.settings.root import Settings
from tests.support.histories import (
    convert_day_to_timestamp,
    make_dataset,
    make_histories,
    make_scoring_context,
    make_visits,
)

pytestmark = pytest.mark.slow

HISTORY_DAYS = 700  # gives a referral period of about four months


def build_report_input(*visits_by_patient, **team_settings):
    patient_count = len(visits_by_patient)
    context = make_scoring_context(**team_settings)
    return ReportInput(
        dataset=make_dataset(
            make_histories(*visits_by_patient), context, convert_day_to_timestamp(HISTORY_DAYS)
        ),
        training_config=TrainingConfig(),
        settings=Settings(),
        is_simulated=True,
        enrolled_at=np.full(patient_count, MAX_TIMESTAMP),
    )


def build_periodic_callers(interval_days, patient_count, age=70):
    """Return the visits of `patient_count` patients who each call every `interval_days`."""
    return [
        make_visits(np.arange(patient / patient_count, HISTORY_DAYS, interval_days), age=age)
        for patient in range(patient_count)
    ]


@cache
def build_periodic_report_input():
    return build_report_input(
        *build_periodic_callers(1, 15), *build_periodic_callers(5, 40, age=30), rising_share=0
    )


def test_slots_fill_by_descending_call_rate_until_no_candidate_remains():
    simulator = CapacitySimulator(build_periodic_report_input().backtest[1])
    allocation = simulator.allocate_slots(60)
    assert sorted(allocation.later_call_counts, reverse=True) == [365] * 15 + [73] * 40 + [0] * 5
    assert allocation.filled_count == len(set(allocation.patients) - {EMPTY_SLOT}) == 55


def test_allocation_matches_backtest_at_equal_capacity():
    replay = build_periodic_report_input().backtest[1]
    backtest_patients = replay.assignments_by_policy[BacktestPolicy.EMSRISK].patients[0]
    allocated_patients = CapacitySimulator(replay).allocate_slots(len(backtest_patients)).patients
    call_counts = np.diff(replay.population.histories.row_offsets)
    assert call_counts[allocated_patients].tolist() == call_counts[backtest_patients].tolist()


def test_partial_year_call_volume_is_not_scaled_up():
    volume_curve, _ = compute_call_volumes(build_periodic_report_input().backtest[1])
    assert volume_curve.interpolate_calls(44) == 15 * 365 + 29 * 73
    assert volume_curve.interpolate_calls(88) == volume_curve.calls[-1] == 15 * 365 + 40 * 73


def test_deceased_patients_fill_no_slot_and_add_no_calls():
    def make_visits_until_death(death_day):
        return make_visits(range(death_day + 1), age=80, flags=[0] * death_day + [VisitFlag.DEATH])

    replay = build_report_input(
        make_visits_until_death(185),
        make_visits_until_death(400),
        *build_periodic_callers(5, 12),
        rising_share=0,
    ).backtest[1]
    allocation = CapacitySimulator(replay).allocate_slots(1)
    # A single slot opens at the midpoint of the replay.
    slot_time = (replay.plan.start + replay.plan.until) / 2
    assert replay.population.original_indexes[allocation.patients].tolist() == [1]
    assert (
        allocation.later_call_counts[0]
        == np.ceil((convert_day_to_timestamp(400) - slot_time) / 86_400) - 30
    )


def test_small_client_count_raises_insufficient_data():
    with pytest.raises(InsufficientDataError, match="at least 11 people"):
        build_savings_section(build_report_input(*build_periodic_callers(5, 10), rising_share=0))


def test_figures_use_settings_and_serialize_to_json():
    report_input = build_periodic_report_input()
    figures = json.loads(json.dumps(build_savings_section(report_input).figures, allow_nan=False))
    call_count = 15 * 365 + 40 * 73
    assert figures["today"]["net"] == pytest.approx(call_count * 0.75 / 3 * 538 - 2 * 37_426 * 1.3)
    assert [len(scenario["staffing"]) for scenario in figures["reductions"]] == [15] * 5
    assert figures["projection"] is None


def test_projected_staffing_scales_with_super_user_age_bands(tmp_path):
    path = tmp_path / "population.csv"
    report_input = replace(
        build_periodic_report_input(), settings=Settings(savings=SavingsSettings(projection=path))
    )
    assert "Cannot read" in build_demand_projection(report_input)[0][0]
    path.write_text("age,2023,2033\n0-64,1000,1000\n65+,100,200\n")
    base_year, final_year = build_demand_projection(report_input)[1]
    older_call_share = 15 * 365 / (15 * 365 + 40 * 73)
    assert (base_year["year"], base_year["workers"]) == (2023, 2)
    assert final_year["workers"] == pytest.approx(2 * (1 + older_call_share), abs=0.01)
    assert final_year["calls"] == pytest.approx(
        base_year["calls"] * (1 + older_call_share), rel=0.01
    )
