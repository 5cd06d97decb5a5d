import numpy as np
import pytest

from batch.training.thresholds import compute_thresholds
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.referrals.policy import CLOSED_LANE_THRESHOLD
from schemas.alerts import Lane
from tests.support.histories import (
    convert_day_to_timestamp,
    make_call_queries,
    make_histories,
    make_scoring_context,
    make_visits,
    simulate_county_histories,
    train_county_model,
)

pytestmark = pytest.mark.slow

EMPTY_REFERRAL_TIMES_BY_LANE = {lane: np.array([], np.int64) for lane in Lane}


def compute_test_thresholds(
    histories,
    model=None,
    referral_timestamps_by_lane=EMPTY_REFERRAL_TIMES_BY_LANE,
    live_since=None,
    **context_options,
):
    scorer = RiskScorer(make_scoring_context(**context_options), model, None)
    has_open_referral = np.zeros(len(histories), bool)
    as_of = convert_day_to_timestamp(700)
    return compute_thresholds(
        scorer, histories, as_of, referral_timestamps_by_lane, has_open_referral, live_since
    )


def simulate_referrals(scorer, start_day, end_day, step_days):
    """Return the referral timestamps by lane, with thresholds recomputed every `step_days`."""
    histories = simulate_county_histories()
    quiet_seconds = scorer.context.team.quiet_days * SECONDS_PER_DAY
    referral_timestamps_by_lane = {lane: [] for lane in Lane}
    open_until = np.zeros(len(histories), np.int64)
    for day in range(start_day, end_day, step_days):
        past_timestamps_by_lane = {
            lane: np.array(timestamps, np.int64)
            for lane, timestamps in referral_timestamps_by_lane.items()
        }
        now = convert_day_to_timestamp(day)
        thresholds = compute_thresholds(
            scorer,
            histories,
            now,
            past_timestamps_by_lane,
            open_until > now,
            convert_day_to_timestamp(start_day),
        )
        patients, timestamps = make_call_queries(histories, day, day + step_days)
        assessment = scorer.assess_patients(histories, patients, timestamps)
        for row in np.argsort(timestamps):
            lane = Lane.ESTABLISHED if assessment.is_established[row] else Lane.RISING
            is_open = open_until[patients[row]] > timestamps[row]
            meets_threshold = (
                assessment.is_eligible[row] and assessment.score[row] >= thresholds[lane]
            )
            if meets_threshold and not is_open:
                referral_timestamps_by_lane[lane].append(timestamps[row])
            if meets_threshold or is_open:
                open_until[patients[row]] = timestamps[row] + quiet_seconds
    return referral_timestamps_by_lane


@pytest.mark.parametrize(("has_model", "step_days"), [(True, 30), (False, 30), (False, 10)])
def test_referral_count_approximates_lane_budget(has_model, step_days):
    model = train_county_model() if has_model else None
    scorer = RiskScorer(make_scoring_context(), model, None)
    for timestamps in simulate_referrals(scorer, 730, 1060, step_days).values():
        assert len(timestamps) == pytest.approx(88 * 330 / 365, rel=0.25)


def test_excess_raises_thresholds_and_shortfall_lowers_them():
    histories = simulate_county_histories()
    model = train_county_model()
    live_since = convert_day_to_timestamp(640)
    excess_timestamps_by_lane = {lane: np.full(60, convert_day_to_timestamp(690)) for lane in Lane}
    excess_thresholds = compute_test_thresholds(
        histories, model, excess_timestamps_by_lane, live_since
    )
    baseline_thresholds = compute_test_thresholds(histories, model)
    shortfall_thresholds = compute_test_thresholds(histories, model, live_since=live_since)
    assert all(
        excess_thresholds[lane] > baseline_thresholds[lane] > shortfall_thresholds[lane]
        for lane in Lane
    )


@pytest.mark.parametrize(
    "visits_by_patient", [[], [make_visits([690, 695])], [make_visits([600, 650, 690, 695])]]
)
def test_sparse_feed_uses_minimum_thresholds(visits_by_patient):
    histories = make_histories(*visits_by_patient)
    assert compute_test_thresholds(histories) == {Lane.RISING: 3, Lane.ESTABLISHED: 3}
    assert compute_test_thresholds(histories, train_county_model()) == {
        Lane.RISING: 0.1,
        Lane.ESTABLISHED: 2,
    }


def test_feed_with_under_30_observed_days_uses_default_thresholds():
    thresholds = compute_test_thresholds(
        make_histories(make_visits([695])), covered_days=range(690, 700)
    )
    assert thresholds == {Lane.RISING: 5, Lane.ESTABLISHED: 10}


def test_configured_threshold_takes_precedence_and_lane_without_slots_is_closed():
    thresholds = compute_test_thresholds(
        simulate_county_histories(), thresholds={Lane.RISING: 1.5}, rising_share=1
    )
    assert thresholds == {Lane.RISING: 1.5, Lane.ESTABLISHED: CLOSED_LANE_THRESHOLD}
