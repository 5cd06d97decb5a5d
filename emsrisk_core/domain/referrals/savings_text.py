"""Formats the savings estimate as text and tables, for the report and the web application."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emsrisk_core.domain.referrals.savings import (
    BENCHMARK_COST_PER_CALL,
    GUILFORD_COST_PER_CALL,
    RANDOMIZED_TRIAL_REDUCTION,
    TeamBudget,
    select_best_budget,
)
from schemas.settings.county import SavingsSettings, TeamSettings

GUILFORD_SOURCE_LABEL = "Guilford report"
PLACEHOLDER_SOURCE_LABEL = "Placeholder"
USER_SOURCE_LABEL = "Your figure"
EVIDENCE_TEXT = (
    "programmes with no control group report a third to two thirds, and a randomized trial "
    f"found {RANDOMIZED_TRIAL_REDUCTION:.0%} fewer emergency department visits"
)
SOURCES_TEXT = (
    "Replace each placeholder with the county's own figure before budgeting. The default costs of "
    f"a call add up to the ${BENCHMARK_COST_PER_CALL:,.0f} that the Guilford report's benchmarks "
    f"imply, and their split is arbitrary. That report itself assumed ${GUILFORD_COST_PER_CALL:,} "
    "a call, a reduction of a half, that everyone takes part, and no cost beyond the salary. "
    "A third was its lowest scenario."
)


class SavingsAssumption(NamedTuple):
    label: str
    unit: str  # "$", "%" or ""
    source: str  # source of the default value

    def format_value(self, value: float) -> str:
        return {"$": f"${value:,.0f}", "%": f"{value:.0%}"}.get(self.unit, f"{value:g}")


ASSUMPTIONS_BY_NAME = {
    "reduction": SavingsAssumption(
        "Fewer calls from those who take part", "%", GUILFORD_SOURCE_LABEL
    ),
    "engagement": SavingsAssumption("Clients who take part", "%", PLACEHOLDER_SOURCE_LABEL),
    "transport": SavingsAssumption("Transport, a call", "$", PLACEHOLDER_SOURCE_LABEL),
    "diversion": SavingsAssumption("Hospital diversion, a call", "$", PLACEHOLDER_SOURCE_LABEL),
    "overhead": SavingsAssumption("Overhead, a call", "$", PLACEHOLDER_SOURCE_LABEL),
    "salary": SavingsAssumption("A worker's salary", "$", GUILFORD_SOURCE_LABEL),
    "benefits": SavingsAssumption(
        "Benefits and other costs, on top", "%", PLACEHOLDER_SOURCE_LABEL
    ),
    "workers": SavingsAssumption("Workers", "", GUILFORD_SOURCE_LABEL),
    "caseload": SavingsAssumption("Clients for each worker", "", GUILFORD_SOURCE_LABEL),
    "case_months": SavingsAssumption("Length of a case, in months", "", GUILFORD_SOURCE_LABEL),
}


class SavingsTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def get_assumption_values(team: TeamSettings, assumptions: SavingsSettings) -> dict[str, float]:
    values_by_name = dict(team) | dict(assumptions)
    return {name: values_by_name[name] for name in ASSUMPTIONS_BY_NAME}


def get_assumption_source(name: str, value: float) -> str:
    defaults_by_name = get_assumption_values(TeamSettings(), SavingsSettings())
    return (
        ASSUMPTIONS_BY_NAME[name].source if value == defaults_by_name[name] else USER_SOURCE_LABEL
    )


def format_dollars(amount: float) -> str:
    """Round to the nearest thousand, which is the precision of the assumptions."""
    rounded_amount = int(round(amount, -3))
    return f"\N{MINUS SIGN}${-rounded_amount:,}" if rounded_amount < 0 else f"${rounded_amount:,}"


def format_worker_count(count: int) -> str:
    return f"{count} worker{'s' * (count != 1)}"


def format_break_even_reduction(budget: TeamBudget) -> str:
    reduction = budget.break_even_reduction
    return "Out of reach" if reduction is None or reduction > 1 else f"{reduction:.0%}"


def format_break_even_cost(budget: TeamBudget) -> str:
    return "Out of reach" if budget.break_even_cost is None else f"${budget.break_even_cost:,.0f}"


def format_headline(budget: TeamBudget, assumptions: SavingsSettings) -> str:
    """Format the break-even reduction, since the actual reduction is not measured."""
    prefix = (
        f"At an assumed ${assumptions.cost_per_call:,.0f} a call, "
        f"a team of {format_worker_count(budget.workers)} "
        f"costing {format_dollars(budget.staffing)} a year"
    )
    if budget.break_even_reduction is None or budget.break_even_reduction > 1:
        return f"{prefix} cannot pay for itself in averted calls alone."
    return (
        f"{prefix} pays for itself only if the clients who take part call at least "
        f"{format_break_even_reduction(budget)} less; {EVIDENCE_TEXT}."
    )


def format_result(budget: TeamBudget, assumptions: SavingsSettings) -> str:
    net_label = "net savings" if budget.net >= 0 else "a net cost"
    text = (
        f"If {assumptions.engagement:.0%} of clients take part and their calls fall by "
        f"{assumptions.reduction:.0%}, the team averts {budget.calls_averted:,.0f} calls a year, "
        f"worth {format_dollars(budget.gross)}: {net_label} of {format_dollars(abs(budget.net))} "
        "once its staff are paid."
    )
    if budget.calls_averted:
        text += f" It breaks even at {format_break_even_cost(budget)} a call."
    return text


def format_staffing_finding(budgets: Sequence[TeamBudget], assumptions: SavingsSettings) -> str:
    prefix = f"If calls fall by {assumptions.reduction:.0%}"
    best_budget = select_best_budget(budgets)
    if best_budget is None:
        return f"{prefix}, no size of team pays for itself"
    if best_budget is budgets[-1]:
        return (
            f"{prefix}, net savings are still rising at {format_worker_count(best_budget.workers)}"
        )
    return f"{prefix}, net savings peak at about {format_worker_count(best_budget.workers)}"


def build_reduction_table(
    scenarios: Mapping[str, Sequence[TeamBudget]], team_size: int
) -> SavingsTable:
    header = "Reduction", "Calls averted", "Gross savings", "Net savings"
    rows = []
    for name, budgets in scenarios.items():
        budget = budgets[team_size - 1]
        best_budget = select_best_budget(budgets)
        best_size = "None pays"
        if best_budget:
            best_size = f"{best_budget.workers}{' or more' * (best_budget is budgets[-1])}"
        amounts = (
            format_dollars(budget.gross),
            format_dollars(budget.net),
            format_break_even_cost(budget),
        )
        rows.append((name, f"{budget.calls_averted:,.0f}", *amounts, best_size))
    return SavingsTable((*header, "Break-even cost a call", "Best team size"), rows)


def build_team_size_table(budgets: Sequence[TeamBudget]) -> SavingsTable:
    header = "Workers", "Places a year", "Calls with no help", "Calls averted", "Gross savings"
    rows = []
    for budget in budgets:
        counts = budget.workers, budget.places, budget.baseline_calls, budget.calls_averted
        amounts = budget.gross, budget.staffing, budget.net, budget.marginal
        cells = [f"{count:,.0f}" for count in counts] + list(map(format_dollars, amounts))
        rows.append((*cells, format_break_even_reduction(budget)))
    cost_header = "Staff cost", "Net savings", "Last worker adds", "Break-even reduction"
    return SavingsTable((*header, *cost_header), rows)
