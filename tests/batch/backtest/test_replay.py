from dataclasses import replace
from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from batch.backtest.plan import (
    BacktestOptions,
    BacktestPlan,
    InsufficientHistoryError,
    build_backtest_plan,
)
from batch.backtest.policies import BacktestPolicy, CrewReferrals
from batch.backtest.replay import BacktestReplay, SimulatedScorer
from batch.backtest.slot_assignment import EMPTY_SLOT, ShuffledPopulation
from batch.backtest.summary import format_policy_comparison, list_notes, summarize_replay
from batch.evaluation.bootstrap import IntervalEstimate
from batch.training.config import TrainingConfig
from batch.training.pipeline import warm_start_online_model
from emsrisk_core.domain.models.online_learning import get_label_cutoff
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.records.visit import VisitFlag
from emsrisk_core.formats.reference.patient_lists import (
    CREW_REFERRAL_DATE_ALIASES,
    read_patient_list,
)
from schemas.alerts import Lane
from schemas.errors import UserError
from tests.support.histories import (
    TRAINING_DAY,
    convert_day_to_timestamp,
    make_call_queries,
    make_dataset,
    make_histories,
    make_scoring_context,
    make_visits,
    simulate_county_histories,
    train_county_model,
)

THREE_YEAR_HISTORIES = make_histories(make_visits([0, 1095.5]))
END_OF_FILE_CALLS = make_visits([600])


def run_replay(*visits_by_patient, slot_days=(100,), lane=Lane.RISING, crew_referrals=None):
    population = ShuffledPopulation(make_dataset(make_histories(*visits_by_patient)), seed=0)
    plan = BacktestPlan(
        start=convert_day_to_timestamp(99),
        until=convert_day_to_timestamp(110),
        slot_times=[convert_day_to_timestamp(day) for day in slot_days],
        slot_lanes=[lane] * len(slot_days),
    )
    replay = BacktestReplay(population, plan, TrainingConfig(), crew_referrals)
    replay.replay_history()
    return replay


def get_distinct_assignments(replay, policy):
    """Return the distinct assignments of all tie-breaks, as indexes into `visits_by_patient`."""
    patients = replay.assignments_by_policy[policy].patients
    original_indexes = replay.population.original_indexes[patients]
    assignments = np.where(patients == EMPTY_SLOT, EMPTY_SLOT, original_indexes)
    return set(map(tuple, assignments.tolist()))


def test_default_period_is_latest_year_with_follow_up():
    histories = make_histories(make_visits([0, 1499.5]))
    plan = build_backtest_plan(BacktestOptions(), histories, make_scoring_context())
    assert plan.start == convert_day_to_timestamp(1500 - 395 - 365)
    assert plan.until == convert_day_to_timestamp(1500 - 395)
    assert plan.slot_lanes == [Lane.RISING, Lane.ESTABLISHED] * 44


def test_default_period_starts_after_yearly_list_is_trainable():
    plan = build_backtest_plan(BacktestOptions(), THREE_YEAR_HISTORIES, make_scoring_context())
    assert plan.start == convert_day_to_timestamp(486)
    assert plan.until == convert_day_to_timestamp(1096 - 395)
    assert len(plan.slot_times) == 52


def test_slots_are_evenly_spaced_in_local_time_and_follow_lane_share():
    timezone = ZoneInfo("America/Los_Angeles")
    options = BacktestOptions(date(2023, 1, 1), date(2023, 1, 9), 4)
    context = replace(make_scoring_context(rising_share=0.75), timezone=timezone)
    plan = build_backtest_plan(options, THREE_YEAR_HISTORIES, context)
    assert plan.slot_times == [
        datetime(2023, 1, day, tzinfo=timezone).timestamp() for day in (2, 4, 6, 8)
    ]
    assert plan.slot_lanes.count(Lane.RISING) == 3
    single_lane_plan = build_backtest_plan(
        replace(options, lane=Lane.ESTABLISHED), THREE_YEAR_HISTORIES, make_scoring_context()
    )
    assert single_lane_plan.slot_lanes == [Lane.ESTABLISHED] * 4


@pytest.mark.parametrize(
    ("days", "options", "expected_message"),
    [
        ([0, 400], BacktestOptions(), "too short.*--horizon"),
        ([], BacktestOptions(), "--map patient_id"),
        (
            [0, 900],
            BacktestOptions(date(2023, 2, 1), date(2023, 1, 1)),
            r"--until \(2023-01-01\) must be later than --from \(2023-02-01\)",
        ),
        ([0, 900], BacktestOptions(date(2030, 1, 1)), "within that date range"),
        ([0, 900], BacktestOptions(slot_count=10**9), "--places value of at most 2000"),
    ],
)
def test_invalid_period_raises_user_error(days, options, expected_message):
    with pytest.raises(UserError, match=expected_message):
        build_backtest_plan(options, make_histories(make_visits(days)), make_scoring_context())


def test_insufficient_history_error_separates_cause_from_cli_hint():
    histories = make_histories(make_visits([0, 400]))
    with pytest.raises(InsufficientHistoryError) as error_info:
        build_backtest_plan(BacktestOptions(), histories, make_scoring_context())
    assert error_info.value.cause.endswith("of follow-up. Export more history.")
    assert str(error_info.value).endswith(
        "Export more history, or pass a shorter --horizon, or both --from and --until."
    )


def test_only_cli_notes_name_options():
    replay = run_replay(make_visits([95, 96]), END_OF_FILE_CALLS)
    assert not any("--" in note.text for note in list_notes(replay))
    assert summarize_replay(replay, 0).notes[-1].endswith("yearly list. Try a later --from.")


def test_slot_is_assigned_to_top_eligible_unassigned_patient():
    replay = run_replay(
        make_visits(range(90, 98), age=12),
        make_visits(range(90, 98), flags=[0] * 7 + [VisitFlag.DEATH]),
        make_visits(range(60, 68)),
        make_visits(range(85, 98)),  # already a super user
        make_visits([95, 96]),
        make_visits([95, 96, 97]),
        slot_days=(100, 101, 102),
    )
    for policy in (BacktestPolicy.EMSRISK, BacktestPolicy.CALL_COUNT_365D):
        assert get_distinct_assignments(replay, policy) == {(5, 4, EMPTY_SLOT)}
    rule_assignments = get_distinct_assignments(replay, BacktestPolicy.THREE_CALLS_30D)
    assert rule_assignments == {(5, EMPTY_SLOT, EMPTY_SLOT)}


def test_most_recent_call_breaks_ties_except_in_random_policies():
    replay = run_replay(make_visits([90, 91, 95, 105]), make_visits([90, 91, 96]))
    for policy in (BacktestPolicy.EMSRISK, BacktestPolicy.CALL_COUNT_30D):
        assert get_distinct_assignments(replay, policy) == {(1,)}
    assert get_distinct_assignments(replay, BacktestPolicy.THREE_CALLS_30D) == {(0,), (1,)}


def test_shuffled_order_breaks_ties_between_simultaneous_calls():
    replay = run_replay(make_visits([90, 95]), make_visits([91, 95]))
    assert get_distinct_assignments(replay, BacktestPolicy.EMSRISK) == {(0,), (1,)}


def test_nhs_rule_selects_five_calls_in_30_days_or_twelve_in_90():
    earlier_days = list(range(-40, -30))
    replay = run_replay(
        make_visits([*earlier_days, *range(90, 95)]),
        make_visits([*earlier_days, *range(20, 31), 95]),
        make_visits([*earlier_days, *range(20, 27), *range(90, 94)]),
        lane=Lane.ESTABLISHED,
    )
    assert get_distinct_assignments(replay, BacktestPolicy.NHS_RULE) == {(0,), (1,)}


def test_later_calls_exclude_buffer_and_count_empty_slot_as_zero():
    visits = make_visits([*range(90, 95), 110, 129, 131, 140, 150, 494, 496])
    result = summarize_replay(run_replay(visits, END_OF_FILE_CALLS, slot_days=(100, 101)), 0)
    policy_result = result.lanes[Lane.RISING].policies[BacktestPolicy.EMSRISK]
    assert (policy_result.filled, policy_result.later_calls.value) == (1, 4 / 2)
    assert (policy_result.became_super.value, policy_result.lead_days.value) == (1, 50)
    assert result.outcomes_known


def test_comparison_names_winning_baseline():
    steady_callers = [make_visits([10, 20, 30, 40, 95]) for _ in range(12)]
    recent_callers = [make_visits([95, 96, 97, 200, 300]) for _ in range(12)]
    slot_days = np.arange(100, 106, 0.5)
    replay = run_replay(*steady_callers, *recent_callers, END_OF_FILE_CALLS, slot_days=slot_days)
    assert summarize_replay(replay, 0).lanes[Lane.RISING].verdict == (
        '"most calls in 30 days" beats emsrisk by 2.00 later calls a place, which is beyond noise.'
    )


def test_comparison_reports_insignificant_difference():
    assert "within noise" in format_policy_comparison(
        BacktestPolicy.NHS_RULE, IntervalEstimate(value=1, low=-0.1, high=2), 88
    )
    assert "too few places" in format_policy_comparison(
        BacktestPolicy.NHS_RULE, IntervalEstimate(value=1, low=1, high=1), 1
    )


def test_crew_referral_takes_effect_at_end_of_day_and_expires(tmp_path):
    path = tmp_path / "crews.csv"
    path.write_text("patient_id,date\n1,2022-04-11\n2,2022-01-05\nunmatched,2022-04-01\n")
    identity_keys = ["id:0", "id:1", "id:2"]
    rows = read_patient_list(path, CREW_REFERRAL_DATE_ALIASES)
    crew_referrals = CrewReferrals.from_rows(rows, identity_keys, make_scoring_context().timezone)
    replay = run_replay(
        *[make_visits([95])] * 3, slot_days=(100.5, 101.5, 102.5), crew_referrals=crew_referrals
    )
    assignments = get_distinct_assignments(replay, BacktestPolicy.CREW_REFERRALS)
    assert assignments == {(EMPTY_SLOT, 1, EMPTY_SLOT)}
    assert crew_referrals.unmatched_count == 1


@pytest.mark.slow
def test_zero_online_weight_equals_scoring_without_online_state():
    model = train_county_model()
    context = make_scoring_context()
    histories = simulate_county_histories()
    online_state = warm_start_online_model(
        model, histories, convert_day_to_timestamp(TRAINING_DAY), context
    )
    queries = histories, *make_call_queries(histories, TRAINING_DAY, TRAINING_DAY + 30)
    nightly_scores, blended_scores = (
        RiskScorer(context, model, online_state, weight).assess_patients(*queries).score
        for weight in (0, 0.5)
    )
    expected_scores = RiskScorer(context, model, None).assess_patients(*queries).score
    assert nightly_scores == pytest.approx(expected_scores)
    assert not np.array_equal(nightly_scores, blended_scores)


@pytest.mark.slow
def test_replay_learns_labels_after_horizon_and_grace_period():
    histories = simulate_county_histories()
    simulated_scorer = SimulatedScorer(
        ShuffledPopulation(make_dataset(histories), 0), TrainingConfig()
    )
    simulated_scorer.run_retraining(convert_day_to_timestamp(TRAINING_DAY))
    now = convert_day_to_timestamp(TRAINING_DAY + 40)
    simulated_scorer.update_online_model(now)
    assert get_label_cutoff(now) == convert_day_to_timestamp(TRAINING_DAY + 40 - 33)
    due_timestamps = histories.timestamps[histories.timestamps <= get_label_cutoff(now)]
    assert simulated_scorer.scorer.online_state.cursor == due_timestamps.max()
