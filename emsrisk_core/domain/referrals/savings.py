"""Estimates a team's annual savings and cost from its clients' later calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emsrisk_core.domain.primitives import FloatArray, IntArray
from schemas.settings.county import SavingsSettings, TeamSettings

REDUCTION_BY_SCENARIO = {
    "None": 0.0,
    "10%": 0.1,
    "A third": 1 / 3,
    "A half": 1 / 2,
    "Two thirds": 2 / 3,
}
RANDOMIZED_TRIAL_REDUCTION = 0.04  # Contra Costa's trial, in emergency department visits
GUILFORD_COST_PER_CALL = 1500
DEFAULT_MAX_TEAM_SIZE = 15  # `get_max_team_size` raises it to twice `team.workers`


class ProgrammeBenchmark(NamedTuple):
    """A programme without a control group, as described in the Guilford report."""

    name: str
    patients: int
    calls_per_patient: int
    reduction: float
    saved: float

    @property
    def cost_per_call(self) -> float:
        return self.saved / (self.patients * self.calls_per_patient * self.reduction)


PROGRAMME_BENCHMARKS = (
    ProgrammeBenchmark("Onslow County, NC", 213, 20, 2 / 3, 1_200_000),
    ProgrammeBenchmark("San Diego, CA", 51, 18, 1 / 3, 314_000),
    ProgrammeBenchmark("Wausau, WI", 13, 22, 2 / 3, 100_000),
)
BENCHMARK_COST_PER_CALL = float(
    np.average(
        [benchmark.cost_per_call for benchmark in PROGRAMME_BENCHMARKS],
        weights=[benchmark.patients for benchmark in PROGRAMME_BENCHMARKS],
    )
)


@dataclass(frozen=True)
class CallVolumeCurve:
    """Later calls of one year's clients, by annual slot count. Both sequences ascend from 0."""

    places: Sequence[float]
    calls: Sequence[float]

    def covers_slot_count(self, slot_count: float) -> bool:
        return round(slot_count - self.places[-1], 6) <= 0

    def interpolate_calls(self, slot_count: float) -> float:
        return float(np.interp(slot_count, self.places, self.calls))


@dataclass(frozen=True)
class TeamBudget:
    """One team's annual budget.

    `break_even_cost` is None if `calls_averted` is 0. `break_even_reduction` is None if
    `baseline_calls`, or the assumed `engagement` or `cost_per_call`, is 0.
    """

    workers: int
    places: float
    baseline_calls: float  # the clients' calls without the programme
    calls_averted: float
    gross: float
    staffing: float
    net: float
    marginal: float  # the last worker's contribution to `net`
    break_even_cost: float | None
    break_even_reduction: float | None  # may exceed 1


def compute_annual_slots(worker_count: int, team: TeamSettings) -> float:
    return team.model_copy(update={"workers": worker_count}).slots_per_year


def get_max_team_size(team: TeamSettings) -> int:
    return max(DEFAULT_MAX_TEAM_SIZE, 2 * team.workers)


def compute_budget(
    worker_count: int, volumes: CallVolumeCurve, team: TeamSettings, assumptions: SavingsSettings
) -> TeamBudget:
    baseline_calls, smaller_team_calls = (
        volumes.interpolate_calls(compute_annual_slots(size, team))
        for size in (worker_count, worker_count - 1)
    )
    averted_fraction = assumptions.engagement * assumptions.reduction
    calls_averted = baseline_calls * averted_fraction
    staffing_cost = worker_count * assumptions.cost_per_worker
    gross_savings = calls_averted * assumptions.cost_per_call
    marginal_gross_savings = (
        (baseline_calls - smaller_team_calls) * averted_fraction * assumptions.cost_per_call
    )
    max_gross_savings = baseline_calls * assumptions.engagement * assumptions.cost_per_call
    return TeamBudget(
        workers=worker_count,
        places=compute_annual_slots(worker_count, team),
        baseline_calls=baseline_calls,
        calls_averted=calls_averted,
        gross=gross_savings,
        staffing=staffing_cost,
        net=gross_savings - staffing_cost,
        marginal=marginal_gross_savings - assumptions.cost_per_worker,
        break_even_cost=staffing_cost / calls_averted if calls_averted else None,
        break_even_reduction=staffing_cost / max_gross_savings if max_gross_savings else None,
    )


def compute_budgets(
    volumes: CallVolumeCurve, team: TeamSettings, assumptions: SavingsSettings
) -> list[TeamBudget]:
    """Return a budget per team size from 1, limited to the slot counts that `volumes` covers."""
    team_sizes = range(1, get_max_team_size(team) + 1)
    return [
        compute_budget(team_size, volumes, team, assumptions)
        for team_size in team_sizes
        if volumes.covers_slot_count(compute_annual_slots(team_size, team))
    ]


def compute_scenarios(
    volumes: CallVolumeCurve, team: TeamSettings, assumptions: SavingsSettings
) -> dict[str, list[TeamBudget]]:
    budgets_by_scenario = {}
    for name, reduction in REDUCTION_BY_SCENARIO.items():
        scenario_assumptions = assumptions.model_copy(update={"reduction": reduction})
        budgets_by_scenario[name] = compute_budgets(volumes, team, scenario_assumptions)
    return budgets_by_scenario


def select_best_budget(budgets: Sequence[TeamBudget]) -> TeamBudget | None:
    """Return the budget with the greatest positive net savings, or None."""
    positive_budgets = (budget for budget in budgets if budget.net > 0)
    return max(positive_budgets, key=lambda budget: budget.net, default=None)


def compute_call_growth(
    ages: IntArray, population: Mapping[int, Mapping[int, float]], base_year: int, year: int
) -> float:
    """Return the growth factor of calls at `ages`, assuming constant per-capita rates.

    `population` is keyed by each band's minimum age, then by year. Other years are interpolated.
    """
    band_min_ages = sorted(population)
    base_counts, projected_counts = (
        np.array(
            [_interpolate_population(population[min_age], target_year) for min_age in band_min_ages]
        )
        for target_year in (base_year, year)
    )
    ratios: FloatArray = projected_counts / base_counts
    return float(ratios[np.searchsorted(band_min_ages, ages, "right") - 1].mean())


def _interpolate_population(population_by_year: Mapping[int, float], year: int) -> float:
    years, counts = zip(*sorted(population_by_year.items()), strict=True)
    return float(np.interp(year, years, counts))
