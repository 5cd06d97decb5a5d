"""Checks that the report detects an injected disparity and effect, without false positives.

Run with `python -m benchmarks.report`. Uses synthetic data, and exits with 1 if a check fails.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.equity.audit import EquityAudit, audit_equity
from batch.report.effect.estimation import EnrollmentEffect, estimate_enrollment_effect
from batch.report.equity.cohort import ScoredCalls, build_equity_cohort
from batch.simulator.calls import sample_calls
from batch.simulator.county import GUILFORD_TIMEZONE
from batch.simulator.population import PROBABILITY_BY_RACE, sample_population
from batch.training.config import TrainingConfig
from batch.training.pipeline import train_model
from benchmarks.shifted_county import ShiftedCounty
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.models.scoring import MIN_REFERRAL_CALLS, RiskScorer
from emsrisk_core.domain.primitives import MAX_TIMESTAMP, SECONDS_PER_DAY, IntArray
from emsrisk_core.domain.records.history import FeedCoverage, Histories
from emsrisk_core.domain.records.visit import VISIT_DTYPE, VisitFlag
from schemas.settings.county import SuperUserSettings, TeamSettings

SEEDS = range(20)
MIN_PASSING_SEED_COUNT = 17
SIMULATION_DAYS = 1096
AUDIT_START_AT, AUDIT_END_AT, ENROLMENT_START_AT, SIMULATION_END_AT = map(
    ShiftedCounty.convert_day_to_timestamp, (365, 700, 545, SIMULATION_DAYS)
)
INJECTED_EFFECT_SIZE = 0.4
DISADVANTAGED_GROUP = "Black"
SCORE_MULTIPLIERS = (1, 0.5, 0.75)  # no disparity; checked disparity; smaller, unchecked disparity
# Groups are assigned at random, so there is no true disparity. The group counts match a real audit.
GROUP_SHARES_BY_ATTRIBUTE = {
    "race": list(PROBABILITY_BY_RACE.values()),
    "gender": [0.53, 0.47],
    "age": [0.35, 0.25, 0.25, 0.15],
    "poverty": [0.3, 0.4, 0.3],
}


@dataclass(frozen=True)
class DisparityTrialResult:
    audit_result: EquityAudit
    recalls: list[float]  # of the disadvantaged group and of all others, before suppression

    @property
    def is_disparity_flagged(self) -> bool:
        flagged_disparities = {
            (disparity.attribute, disparity.group, disparity.measure, disparity.higher)
            for disparity in self.audit_result.disparities
        }
        return ("race", DISADVANTAGED_GROUP, "recall", False) in flagged_disparities


def simulate_histories(rng: np.random.Generator) -> Histories:
    """Simulate calls with ages and deaths, but without the text fields, which are slow."""
    population = sample_population(rng, 1.0, SIMULATION_DAYS)
    calls = sample_calls(rng, population, SIMULATION_DAYS)
    calls = calls.join(population.select("person_id", "birth_day"), "person_id")
    calls = calls.sort("person_id", "day").with_columns(
        age=(pl.col("day") - pl.col("birth_day")) // 365
    )
    visits = np.zeros(len(calls), VISIT_DTYPE)
    visits["at"] = (
        ShiftedCounty.convert_day_to_timestamp(0) + calls["day"].to_numpy() * SECONDS_PER_DAY
    )
    visits["age"] = calls["age"]
    visits["flags"] = calls["is_fatal"].to_numpy() * VisitFlag.DEATH.value
    callers, patients = np.unique(calls["person_id"].to_numpy(), return_inverse=True)
    return Histories.from_visits(visits, patients, len(callers))


def run_disparity_trials(
    histories: Histories, scorer: RiskScorer, rng: np.random.Generator
) -> list[DisparityTrialResult]:
    """Audit once per SCORE_MULTIPLIERS value, applied to DISADVANTAGED_GROUP's scores."""
    mask = (histories.timestamps > AUDIT_START_AT) & (histories.timestamps < AUDIT_END_AT)
    patients, timestamps = histories.patient_indexes[mask], histories.timestamps[mask]
    assessment = scorer.assess_patients(histories, patients, timestamps)
    mask = assessment.is_eligible
    scores = assessment.is_established[mask], assessment.score[mask], assessment.risk[mask]
    calls = ScoredCalls(AUDIT_START_AT, AUDIT_END_AT, patients[mask], timestamps[mask], *scores)
    group_names = np.array(list(PROBABILITY_BY_RACE), object)
    groups_by_attribute = {
        attribute: rng.choice(group_names[: len(shares)], len(histories), p=shares)
        for attribute, shares in GROUP_SHARES_BY_ATTRIBUTE.items()
    }
    is_disadvantaged = groups_by_attribute["race"] == DISADVANTAGED_GROUP
    results = []
    for multiplier in SCORE_MULTIPLIERS:
        scaled_calls = replace(
            calls, score=calls.score * np.where(is_disadvantaged[calls.patients], multiplier, 1)
        )
        cohort = build_equity_cohort(scaled_calls, histories, scorer)
        group_masks = is_disadvantaged[cohort.patients], ~is_disadvantaged[cohort.patients]
        recalls = [
            cohort.is_referred[cohort.is_in_need & group_mask].mean() for group_mask in group_masks
        ]
        results.append(DisparityTrialResult(audit_equity(cohort, groups_by_attribute), recalls))
    return results


def simulate_enrolments(histories: Histories, scorer: RiskScorer) -> IntArray:
    """Fill a year's slots, alternating lanes, each with the top-scored recent caller."""
    enrolled_at = np.full(len(histories), MAX_TIMESTAMP)
    team = scorer.context.team
    slot_timestamps = ENROLMENT_START_AT + np.linspace(
        0, 365 * SECONDS_PER_DAY, round(team.slots_per_year), dtype=int
    )
    call_numbers = (
        np.arange(len(histories.timestamps)) - histories.row_offsets[histories.patient_indexes] + 1
    )
    for slot_index, now in enumerate(slot_timestamps):
        window_start = now - team.recent_call_days * SECONDS_PER_DAY
        is_recent = (histories.timestamps > window_start) & (histories.timestamps <= now)
        callers = np.unique(
            histories.patient_indexes[is_recent & (call_numbers >= MIN_REFERRAL_CALLS)]
        )
        callers = callers[enrolled_at[callers] == MAX_TIMESTAMP]
        query = np.arange(len(callers)), np.full(len(callers), now)
        assessment = scorer.assess_patients(histories.select_patients(callers), *query)
        is_candidate = assessment.is_eligible & (assessment.is_established == bool(slot_index % 2))
        enrolled_at[callers[np.where(is_candidate, assessment.score, -1).argmax()]] = now
    return enrolled_at


def run_effect_trials(
    histories: Histories, scorer: RiskScorer, rng: np.random.Generator
) -> list[EnrollmentEffect]:
    """Estimate the effect before and after removing INJECTED_EFFECT_SIZE of avertable calls."""
    enrolled_at = simulate_enrolments(histories, scorer)
    is_after_enrolment = histories.timestamps > enrolled_at[histories.patient_indexes]
    is_avertable = is_after_enrolment & (histories.visits["flags"] == 0)
    keep_mask = ~(is_avertable & (rng.random(len(is_avertable)) < INJECTED_EFFECT_SIZE))
    treated_histories = Histories.from_visits(
        histories.visits[keep_mask], histories.patient_indexes[keep_mask], len(histories)
    )
    return [
        estimate_enrollment_effect(trial_histories, enrolled_at, SIMULATION_END_AT, scorer.context)
        for trial_histories in (histories, treated_histories)
    ]


def run_seed_trials(seed: int) -> tuple[list[DisparityTrialResult], list[EnrollmentEffect]]:
    rng = np.random.default_rng(seed)
    histories = simulate_histories(rng)
    coverage = FeedCoverage.from_timestamps(histories.timestamps)
    context = ScoringContext(GUILFORD_TIMEZONE, coverage, SuperUserSettings(), TeamSettings())
    model = train_model(histories, AUDIT_START_AT, context, TrainingConfig(seed))
    scorer = RiskScorer(context, model, None)
    return run_disparity_trials(histories, scorer, rng), run_effect_trials(histories, scorer, rng)


def evaluate_checks(
    disparity_trials: list[DisparityTrialResult], effect_trials: list[EnrollmentEffect]
) -> dict[str, bool]:
    unbiased_trial, biased_trial, _ = disparity_trials
    null_effect, injected_effect = effect_trials
    return {
        "Injected disparity is flagged": biased_trial.is_disparity_flagged,
        "No disparity is falsely flagged": not unbiased_trial.audit_result.disparities,
        "Interval contains the injected effect": _is_within_interval(
            injected_effect.matched, -INJECTED_EFFECT_SIZE
        ),
        "No effect: interval contains 0, pre/post estimate is negative": (
            _is_within_interval(null_effect.matched, 0) and null_effect.before_and_after.value < 0
        ),
    }


def _is_within_interval(estimate: IntervalEstimate, true_value: float) -> bool:
    return estimate.low <= true_value <= estimate.high


def _format_mean_estimate(estimates: Sequence[IntervalEstimate]) -> str:
    means = np.mean(
        [(estimate.value, estimate.low, estimate.high) for estimate in estimates], axis=0
    )
    return "{:+.0%} ({:+.0%} to {:+.0%})".format(*means)


def main(seeds: Sequence[int] = SEEDS) -> int:
    with threadpool_limits(1):
        results = [run_seed_trials(seed) for seed in seeds]
    check_results = [evaluate_checks(*result) for result in results]
    print(f"Passing seeds of {len(seeds)}; each check requires {MIN_PASSING_SEED_COUNT}\n")
    pass_count_by_check = {
        name: sum(seed_checks[name] for seed_checks in check_results) for name in check_results[0]
    }
    for name, pass_count in pass_count_by_check.items():
        status = "pass" if pass_count >= MIN_PASSING_SEED_COUNT else "FAIL"
        print(f"{name:<68}{pass_count:>3}  {status}")
    print("\nMeans over the seeds")
    for index, multiplier in enumerate(SCORE_MULTIPLIERS):
        trials = [disparity_trials[index] for disparity_trials, _ in results]
        group_recall, other_recall = np.mean([trial.recalls for trial in trials], axis=0)
        print(
            f"Score multiplier {multiplier}: group recall {group_recall:.1%}, "
            f"other groups {other_recall:.1%}; "
            f"flagged in {sum(trial.is_disparity_flagged for trial in trials)}"
        )
    for index, effect in enumerate((0, INJECTED_EFFECT_SIZE)):
        matched_estimates = [effect_trials[index].matched for _, effect_trials in results]
        pre_post_estimates = [effect_trials[index].before_and_after for _, effect_trials in results]
        print(
            f"{effect:.0%} of calls averted: matched {_format_mean_estimate(matched_estimates)}, "
            f"significant decrease in {sum(estimate.high < 0 for estimate in matched_estimates)}; "
            f"pre/post {_format_mean_estimate(pre_post_estimates)}, "
            f"significant decrease in {sum(estimate.high < 0 for estimate in pre_post_estimates)}"
        )
    return 0 if min(pass_count_by_check.values()) >= MIN_PASSING_SEED_COUNT else 1


if __name__ == "__main__":
    sys.exit(main())
