"""Chronological replay in which every policy fills the same slots from the same candidates."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from batch.backtest.guilford.yearly_list import compute_yearly_list_scores
from batch.backtest.plan import BacktestPlan
from batch.backtest.policies import (
    RANDOM_POLICIES,
    BacktestPolicy,
    CrewReferrals,
    ScoresByPolicy,
    compute_rule_scores,
    convert_mask_to_scores,
)
from batch.backtest.slot_assignment import ShuffledPopulation, SlotAssignments
from batch.training.config import TrainingConfig
from batch.training.retraining import retrain_model
from emsrisk_core.domain.models.online_learning import (
    get_label_cutoff,
    update_online_model,
)
from emsrisk_core.domain.models.scoring import RiskAssessment, RiskScorer
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from schemas.alerts import Lane

YEAR_SECONDS = 366 * SECONDS_PER_DAY
RETRAININGS_PER_YEAR = 12


class SimulatedScorer:
    """The live scorer's state at the current time of a replay."""

    def __init__(self, population: ShuffledPopulation, config: TrainingConfig) -> None:
        self._population = population
        self._context = population.dataset.context
        self._training_config = config
        self.scorer = RiskScorer(self._context, None, None)
        self.promotion_times: list[int] = []

    def run_retraining(self, now: int) -> None:
        """Retrain as the nightly job would at `now`."""
        dataset = self._population.get_known_dataset(now)
        model = self.scorer.model
        online_state = self.scorer.online_state if model else None
        retraining = retrain_model(dataset, self._training_config, model, online_state)
        self.scorer = retraining.scorer
        if retraining.decision.should_promote:
            self.promotion_times.append(now)

    def update_online_model(self, now: int) -> None:
        """Train the online model on the calls whose labels are available at `now`."""
        if model := self.scorer.model:
            online_state = self.scorer.online_state
            label_cutoff = get_label_cutoff(now)
            callers, timestamps = self._population.get_calls_between(
                online_state.cursor, label_cutoff
            )
            patients, rows = np.unique(callers, return_inverse=True)
            histories = self._population.get_known_histories(patients, now)
            censored_at = self._population.dataset.censored_at[patients]
            online_state = update_online_model(
                online_state, model, histories, rows, timestamps, self._context, censored_at
            )
            self.scorer = RiskScorer(self._context, model, online_state)

    def assess_patients(self, patients: IntArray, as_of: IntArray, now: int) -> RiskAssessment:
        unique_patients, rows = np.unique(patients, return_inverse=True)
        histories = self._population.get_known_histories(unique_patients, now)
        return self.scorer.assess_patients(histories, rows, as_of)

    def compute_component_scores(self, patients: IntArray, now: int) -> ScoresByPolicy:
        """Return the scores with an online correction weight of 0 and of 1."""
        scoring_inputs = (
            self._population.get_known_histories(patients, now),
            np.arange(len(patients)),
            np.full(len(patients), now),
        )
        scorer_arguments = self._context, self.scorer.model, self.scorer.online_state
        weights_by_policy = {BacktestPolicy.NIGHTLY_MODEL: 0, BacktestPolicy.ONLINE_MODEL: 1}
        return {
            policy: RiskScorer(*scorer_arguments, weight).assess_patients(*scoring_inputs).score
            for policy, weight in weights_by_policy.items()
        }


@dataclass(frozen=True)
class HoldoutScores:
    """Out-of-sample scores of eligible patients, computed at the time of each call."""

    patients: IntArray
    timestamps: IntArray
    is_established: BoolArray
    score: FloatArray
    risk: FloatArray
    batch_risk: FloatArray
    online_risk: FloatArray


class BacktestReplay:
    """The state of one replay. Patients are indexes into `population.histories`."""

    def __init__(
        self,
        population: ShuffledPopulation,
        plan: BacktestPlan,
        config: TrainingConfig,
        crew_referrals: CrewReferrals | None = None,
    ) -> None:
        self.population = population
        self.plan = plan
        self.context = population.dataset.context
        self.crew_referrals = crew_referrals
        self.simulated_scorer = SimulatedScorer(population, config)
        self.assignments_by_policy: dict[BacktestPolicy, SlotAssignments] = {}
        self.first_yearly_list_at: int | None = None
        self._seed = config.seed
        self._yearly_list_scores = np.full(len(population.histories), np.nan)
        self._score_batches: list[tuple[IntArray | BoolArray | FloatArray, ...]] = []

    def replay_history(self, report_progress: Callable[[str], object] = str) -> None:
        start_timestamp, end_timestamp = self.plan.start, self.plan.until
        retrain_times = range(start_timestamp, end_timestamp, YEAR_SECONDS // RETRAININGS_PER_YEAR)
        slot_index_by_time = {
            timestamp: index for index, timestamp in enumerate(self.plan.slot_times)
        }
        previous_time = start_timestamp - 1
        for now in sorted({*retrain_times, *slot_index_by_time, end_timestamp - 1}):
            local_time = datetime.fromtimestamp(now, self.context.timezone)
            report_progress(f"Replaying {local_time:%Y-%m-%d}")
            self._score_new_calls(previous_time, now)
            self.simulated_scorer.update_online_model(now)
            candidates = self._get_recent_callers(now)
            if now in retrain_times and len(candidates):
                self.simulated_scorer.run_retraining(now)
            if Lane.RISING in self.plan.slot_lanes and now in retrain_times[::RETRAININGS_PER_YEAR]:
                self._update_yearly_list(now)
            if now in slot_index_by_time:
                self._fill_slot(slot_index_by_time[now], candidates, now)
            previous_time = now

    @property
    def holdout_scores(self) -> HoldoutScores:
        return HoldoutScores(*map(np.concatenate, zip(*self._score_batches, strict=True)))

    def _get_recent_callers(self, now: int) -> IntArray:
        window_start = now - self.context.team.recent_call_days * SECONDS_PER_DAY
        return np.unique(self.population.get_calls_between(window_start - 1, now)[0])

    def _score_new_calls(self, after: int, now: int) -> None:
        patients, timestamps = self.population.get_calls_between(after, now)
        assessment = self.simulated_scorer.assess_patients(patients, timestamps, now)
        columns = (
            patients,
            timestamps,
            assessment.is_established,
            assessment.score,
            assessment.risk,
            assessment.batch_risk,
            assessment.online_risk,
        )
        self._score_batches.append(tuple(column[assessment.is_eligible] for column in columns))

    def _update_yearly_list(self, now: int) -> None:
        patients = self.population.get_known_patients(now)
        histories = self.population.get_known_histories(patients, now)
        scores = compute_yearly_list_scores(histories, now, self.context, self._seed)
        if scores is not None:
            self._yearly_list_scores[patients] = scores
            self.first_yearly_list_at = self.first_yearly_list_at or now

    def _fill_slot(self, slot_index: int, candidates: IntArray, now: int) -> None:
        as_of = np.full(len(candidates), now)
        assessment = self.simulated_scorer.assess_patients(candidates, as_of, now)
        scores_by_policy = {BacktestPolicy.EMSRISK: assessment.score}
        scores_by_policy |= self.simulated_scorer.compute_component_scores(candidates, now)
        scores_by_policy |= self._get_list_policy_scores(candidates, now)
        scores_by_policy |= compute_rule_scores(assessment.aggregates)
        is_in_lane = assessment.get_lane_mask(self.plan.slot_lanes[slot_index])
        is_eligible = assessment.is_eligible & is_in_lane
        eligible_patients = candidates[is_eligible]
        histories = self.population.get_known_histories(eligible_patients, now)
        last_call_at = histories.get_last_call_timestamps(np.arange(len(histories)))
        for policy, scores in scores_by_policy.items():
            if policy not in self.assignments_by_policy:
                self.assignments_by_policy[policy] = SlotAssignments(len(self.plan.slot_times))
            tie_break_timestamps = (
                np.zeros_like(last_call_at) if policy in RANDOM_POLICIES else last_call_at
            )
            self.assignments_by_policy[policy].fill_slot(
                slot_index,
                eligible_patients,
                scores[is_eligible],
                tie_break_timestamps,
                self.population,
            )

    def _get_list_policy_scores(self, candidates: IntArray, now: int) -> ScoresByPolicy:
        scores_by_policy = {BacktestPolicy.YEARLY_LIST: self._yearly_list_scores[candidates]}
        if self.crew_referrals:
            window_start = now - self.context.team.recent_call_days * SECONDS_PER_DAY
            referred_patients = self.crew_referrals.get_referred_patients(window_start, now)
            is_referred = np.isin(self.population.original_indexes[candidates], referred_patients)
            scores_by_policy[BacktestPolicy.CREW_REFERRALS] = convert_mask_to_scores(is_referred)
        return scores_by_policy
