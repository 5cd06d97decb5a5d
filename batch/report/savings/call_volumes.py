"""Simulates the follow-up calls of the patients that each team size would have enrolled."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from batch.backtest.follow_up import compute_referral_outcomes
from batch.backtest.plan import MAX_SLOTS, BacktestOptions, build_backtest_plan
from batch.backtest.replay import BacktestReplay
from batch.backtest.slot_assignment import EMPTY_SLOT, SlotAssignments
from batch.evaluation.bootstrap import PairedBootstrap
from batch.evaluation.documents.blocks import InsufficientDataError
from emsrisk_core.domain.primitives import MAX_TIMESTAMP, SECONDS_PER_DAY, FloatArray, IntArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE
from emsrisk_core.domain.referrals.savings import (
    DEFAULT_MAX_TEAM_SIZE,
    CallVolumeCurve,
    compute_annual_slots,
    get_max_team_size,
)
from schemas.alerts import Lane


@dataclass(frozen=True)
class SlotAllocation:
    """One element per slot. An empty slot has a call count of 0."""

    patients: IntArray
    later_call_counts: FloatArray

    @property
    def filled_count(self) -> int:
        return int((self.patients != EMPTY_SLOT).sum())

    def compute_confidence_interval(self, seed: int) -> tuple[float, float]:
        """Return the 95% bootstrap interval of the mean calls per slot."""
        slots = np.arange(len(self.later_call_counts))
        means = PairedBootstrap(slots, seed).resample_means(slots, self.later_call_counts)
        lower_bound, upper_bound = np.quantile(means[1:], (0.025, 0.975))
        return float(lower_bound), float(upper_bound)


class CapacitySimulator:
    """Fills a variable number of slots from the holdout scores of a completed replay."""

    def __init__(self, replay: BacktestReplay) -> None:
        self._replay = replay
        histories = replay.population.histories
        holdout = replay.holdout_scores
        # A score is valid until the patient's next call, which may record their death.
        next_rows = histories.find_end_indexes(holdout.patients, holdout.timestamps)
        has_next_call = next_rows < histories.row_offsets[holdout.patients + 1]
        self._score_expiry_times = np.where(
            has_next_call, histories.timestamps.take(next_rows, mode="clip"), MAX_TIMESTAMP
        )
        order = np.argsort(holdout.timestamps, kind="stable")
        is_established = holdout.is_established[order]
        self._rows_by_lane = {
            Lane.RISING: order[~is_established],
            Lane.ESTABLISHED: order[is_established],
        }
        self._timestamps_by_lane = {
            lane: holdout.timestamps[rows] for lane, rows in self._rows_by_lane.items()
        }
        self._holdout_scores = holdout

    def allocate_slots(self, slot_count: int) -> SlotAllocation:
        """Fill `slot_count` slots that open at equal intervals during the replay."""
        replay = self._replay
        histories = replay.population.histories
        context = replay.context
        start_date, end_date = (
            datetime.fromtimestamp(timestamp, context.timezone).date()
            for timestamp in (replay.plan.start, replay.plan.until)
        )
        plan = build_backtest_plan(
            BacktestOptions(start_date, end_date, slot_count), histories, context
        )
        assignments = SlotAssignments(slot_count)
        assignments.patients = assignments.patients[:1]  # a sum needs only one tie-breaking order
        slots = zip(plan.slot_times, plan.slot_lanes, strict=True)
        for slot, (slot_timestamp, lane) in enumerate(slots):
            candidates = self._get_candidates(lane, slot_timestamp)
            assignments.fill_slot(slot, *candidates, replay.population)
        patients = assignments.patients[0]
        is_filled = patients != EMPTY_SLOT
        referral_times = np.array(plan.slot_times)[is_filled]
        outcomes = compute_referral_outcomes(
            histories, patients[is_filled], referral_times, context
        )
        call_counts = np.zeros(slot_count)
        call_counts[is_filled] = outcomes.later_call_counts
        return SlotAllocation(patients, call_counts)

    def _get_candidates(
        self, lane: Lane, slot_timestamp: int
    ) -> tuple[IntArray, FloatArray, IntArray]:
        """Return the candidates, their scores and the timestamps of their last calls."""
        window_start = slot_timestamp - self._replay.context.team.recent_call_days * SECONDS_PER_DAY
        start_index, end_index = np.searchsorted(
            self._timestamps_by_lane[lane], (window_start - 1, slot_timestamp), "right"
        )
        recent_rows = self._rows_by_lane[lane][start_index:end_index]
        valid_rows = recent_rows[self._score_expiry_times[recent_rows] > slot_timestamp]
        holdout = self._holdout_scores
        return (
            holdout.patients[valid_rows],
            holdout.score[valid_rows],
            holdout.timestamps[valid_rows],
        )


def compute_call_volumes(replay: BacktestReplay) -> tuple[CallVolumeCurve, SlotAllocation]:
    """Return the call volumes for a range of team sizes, and the current team's allocation.

    `annual_slots` slots are filled regardless of the replay's duration. Extrapolating a partial
    year would count the most frequent callers, who are selected first, more than once.
    """
    team = replay.context.team
    simulator = CapacitySimulator(replay)
    size_grid = np.linspace(0, get_max_team_size(team), DEFAULT_MAX_TEAM_SIZE + 1)
    team_sizes = [*size_grid.round().astype(int).tolist()[1:], team.workers]
    allocation_by_annual_slots = {}
    for annual_slots in sorted({compute_annual_slots(size, team) for size in team_sizes}):
        if (slot_count := max(1, round(annual_slots))) <= MAX_SLOTS:
            allocation = simulator.allocate_slots(slot_count)
            if allocation.filled_count >= MIN_CELL_SIZE:
                allocation_by_annual_slots[annual_slots] = allocation
    if team.slots_per_year not in allocation_by_annual_slots:
        raise InsufficientDataError(
            f"Savings need a replay in which the team takes on at least {MIN_CELL_SIZE} people, "
            f"with {MAX_SLOTS:,} places a year at most. "
            "Export more history, or check the team's size in the settings."
        )
    call_counts = [
        round(annual_slots * float(allocation.later_call_counts.mean()), 1)
        for annual_slots, allocation in allocation_by_annual_slots.items()
    ]
    return CallVolumeCurve(
        [0, *allocation_by_annual_slots], [0, *call_counts]
    ), allocation_by_annual_slots[team.slots_per_year]
