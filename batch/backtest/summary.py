"""Summary of a replay: policy comparisons per lane, confidence intervals and caveats."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import NamedTuple

import numpy as np

from batch.backtest.follow_up import (
    MIN_FOLLOW_UP_FRACTION,
    compute_follow_up_fraction,
    compute_referral_outcomes,
)
from batch.backtest.policies import MODEL_POLICIES, BacktestPolicy
from batch.backtest.replay import BacktestReplay
from batch.backtest.results import BacktestResult, LaneResult, PolicyResult
from batch.backtest.slot_assignment import EMPTY_SLOT
from batch.evaluation.bootstrap import (
    IntervalEstimate,
    PairedBootstrap,
    compute_percentile_interval,
)
from emsrisk_core.domain.primitives import FloatArray
from schemas.alerts import Lane

MIN_SLOTS_FOR_SIGNIFICANCE = 10  # a bootstrap interval of fewer slots is unreliable
OUTCOMES_UNKNOWN_MESSAGE = (
    "Outcomes are not known yet: the file ends too soon after these referrals."
)


class BacktestNote(NamedTuple):
    text: str
    cli_hint: str = ""  # names options of `emsrisk backtest`


def compare_policies(replay: BacktestReplay, lane: Lane, seed: int) -> LaneResult:
    histories, context = replay.population.histories, replay.context
    slot_times = np.array(replay.plan.slot_times)
    is_in_lane = np.array(replay.plan.slot_lanes) == lane
    follow_up_fractions = compute_follow_up_fraction(histories, slot_times, context)
    has_outcome = is_in_lane & (follow_up_fractions >= MIN_FOLLOW_UP_FRACTION)
    patients_by_policy = {
        policy: assignments.patients
        for policy, assignments in replay.assignments_by_policy.items()
        # The Guilford model predicts becoming a super user, so it has no established lane.
        if policy is not BacktestPolicy.YEARLY_LIST
        or (lane is Lane.RISING and replay.first_yearly_list_at)
    }
    results_by_policy = {
        policy: PolicyResult(filled=(patients[:, is_in_lane] != EMPTY_SLOT).sum(axis=1).mean())
        for policy, patients in patients_by_policy.items()
    }
    result = LaneResult(
        places=is_in_lane.sum(),
        followed_up=has_outcome.sum(),
        policies=results_by_policy,
        verdict=OUTCOMES_UNKNOWN_MESSAGE,
    )
    if not has_outcome.any():
        return result

    # Each empty slot is a separate bootstrap unit, with a negative id.
    empty_slot_ids = ~np.arange(len(slot_times))
    units_by_policy = {
        policy: np.where(patients == EMPTY_SLOT, empty_slot_ids, patients)[:, has_outcome].ravel()
        for policy, patients in patients_by_policy.items()
    }
    bootstrap = PairedBootstrap(np.concatenate(list(units_by_policy.values())), seed)
    mean_calls_by_policy = {}
    for policy, units in units_by_policy.items():
        is_filled = units >= 0
        call_counts = np.zeros(len(units))
        patients = units[is_filled]
        referred_at = np.resize(slot_times[has_outcome], len(units))[is_filled]
        outcomes = compute_referral_outcomes(histories, patients, referred_at, context)
        call_counts[is_filled] = outcomes.later_call_counts
        mean_calls_by_policy[policy] = bootstrap.resample_means(units, call_counts)
        results_by_policy[policy].later_calls = compute_percentile_interval(
            mean_calls_by_policy[policy]
        )
        if lane is Lane.RISING:
            is_positive = outcomes.became_super_user
            results_by_policy[policy].became_super = bootstrap.estimate_mean(patients, is_positive)
            results_by_policy[policy].lead_days = bootstrap.estimate_mean(
                patients[is_positive], outcomes.lead_days[is_positive]
            )
    return _add_baseline_comparison(result, mean_calls_by_policy)


def format_policy_comparison(
    baseline: BacktestPolicy, advantage: IntervalEstimate, slot_count: int
) -> str:
    if advantage.value == 0:
        return f'emsrisk ties with "{baseline}" on later calls.'
    winner, loser = "emsrisk", f'"{baseline}"'
    if advantage.value < 0:
        winner, loser = loser, winner
    margin = f"{abs(advantage.value):.2f} later calls a place"
    if slot_count < MIN_SLOTS_FOR_SIGNIFICANCE:
        return f"{winner} is ahead of {loser} by {margin}, on too few places to tell it from noise."
    if advantage.low <= 0 <= advantage.high:
        return f"{winner} is ahead of {loser} by {margin}, which is within noise."
    return f"{winner} beats {loser} by {margin}, which is beyond noise."


def _add_baseline_comparison(
    result: LaneResult, mean_calls_by_policy: Mapping[BacktestPolicy, FloatArray]
) -> LaneResult:
    baselines = [policy for policy in mean_calls_by_policy if policy not in MODEL_POLICIES]
    best_baseline = max(baselines, key=lambda policy: mean_calls_by_policy[policy][0])
    result.best_rival = best_baseline
    result.advantage = compute_percentile_interval(
        mean_calls_by_policy[BacktestPolicy.EMSRISK] - mean_calls_by_policy[best_baseline]
    )
    result.verdict = format_policy_comparison(best_baseline, result.advantage, result.followed_up)
    return result


def summarize_replay(replay: BacktestReplay, seed: int) -> BacktestResult:
    plan, context = replay.plan, replay.context
    results_by_lane = {
        lane: compare_policies(replay, lane, seed) for lane in Lane if lane in plan.slot_lanes
    }
    return BacktestResult(
        start=_convert_to_local_date(replay, plan.start),
        until=_convert_to_local_date(replay, plan.until),
        timezone=str(context.timezone),
        places=len(plan.slot_times),
        buffer_days=context.super_user.buffer_days,
        horizon_days=context.super_user.horizon_days,
        models=len(replay.simulated_scorer.promotion_times),
        outcomes_known=all(
            result.followed_up == result.places for result in results_by_lane.values()
        ),
        lanes=results_by_lane,
        notes=[f"{note.text} {note.cli_hint}".rstrip() for note in list_notes(replay)],
    )


def list_notes(replay: BacktestReplay) -> list[BacktestNote]:
    return [*_generate_follow_up_notes(replay), *_generate_policy_notes(replay)]


def _generate_follow_up_notes(replay: BacktestReplay) -> Iterator[BacktestNote]:
    histories = replay.population.histories
    slot_times = np.array(replay.plan.slot_times)
    fractions = compute_follow_up_fraction(histories, slot_times, replay.context)
    end_date = _convert_to_local_date(replay, int(histories.timestamps.max()))
    if unknown_count := (fractions < MIN_FOLLOW_UP_FRACTION).sum():
        yield BacktestNote(
            f"Outcomes are not known yet for {unknown_count} of {len(fractions)} places: "
            f"the file ends on {end_date}."
        )
    if truncated_count := (fractions < 1).sum() - unknown_count:
        yield BacktestNote(
            f"For {truncated_count} of the places follow-up is short, "
            f"by {1 - MIN_FOLLOW_UP_FRACTION:.0%} at most."
        )


def _generate_policy_notes(replay: BacktestReplay) -> Iterator[BacktestNote]:
    start, promotion_times = replay.plan.start, replay.simulated_scorer.promotion_times
    if promotion_times[:1] != [start]:
        period = (
            f"until {_convert_to_local_date(replay, promotion_times[0])}"
            if promotion_times
            else "throughout"
        )
        yield BacktestNote(
            f"emsrisk ranked by call counts {period}: there was too little history for a model, "
            "or the model ranked worse than they did."
        )
    first_list_at = replay.first_yearly_list_at
    if Lane.RISING in replay.plan.slot_lanes and first_list_at != start:
        period = f" before {_convert_to_local_date(replay, first_list_at)}" if first_list_at else ""
        yield BacktestNote(
            f"There was too little history for a Guilford yearly list{period}.",
            cli_hint="Try a later --from.",
        )
    if replay.crew_referrals and (unmatched_count := replay.crew_referrals.unmatched_count):
        yield BacktestNote(
            "Crew referral rows excluded for an invalid referred_at or an unmatched patient: "
            f"{unmatched_count:,}."
        )


def _convert_to_local_date(replay: BacktestReplay, timestamp: int) -> date:
    return datetime.fromtimestamp(timestamp, replay.context.timezone).date()
