"""Tables of the savings section."""

from collections.abc import Mapping, Sequence

from batch.evaluation.documents.blocks import TableBlock
from emsrisk_core.domain.referrals import savings_text
from emsrisk_core.domain.referrals.savings import (
    BENCHMARK_COST_PER_CALL,
    GUILFORD_COST_PER_CALL,
    PROGRAMME_BENCHMARKS,
    RANDOMIZED_TRIAL_REDUCTION,
    TeamBudget,
)
from emsrisk_core.domain.referrals.savings_text import (
    ASSUMPTIONS_BY_NAME,
    SOURCES_TEXT,
    build_team_size_table,
    format_dollars,
    format_worker_count,
    get_assumption_source,
    get_assumption_values,
)
from schemas.settings.county import SavingsSettings, TeamSettings


def build_assumption_table(team: TeamSettings, assumptions: SavingsSettings) -> TableBlock:
    value_by_assumption = get_assumption_values(team, assumptions)
    rows = [
        (
            assumption.label,
            assumption.format_value(value_by_assumption[name]),
            get_assumption_source(name, value_by_assumption[name]),
        )
        for name, assumption in ASSUMPTIONS_BY_NAME.items()
    ]
    return TableBlock(
        "What the savings assume", SOURCES_TEXT, ("Assumption", "Value", "Source"), rows
    )


def build_reduction_table(
    budgets_by_scenario: Mapping[str, Sequence[TeamBudget]],
    team: TeamSettings,
    assumptions: SavingsSettings,
) -> TableBlock:
    note = (
        f"A year, at ${assumptions.cost_per_call:,.0f} a call, "
        f"with {assumptions.engagement:.0%} of "
        "clients taking part. Part of each saving goes to hospitals and insurers, and an ambulance "
        "that stays on duty still has to be paid for."
    )
    title = f"What a team of {format_worker_count(team.workers)} saves at each reduction"
    return TableBlock(
        title, note, *savings_text.build_reduction_table(budgets_by_scenario, team.workers)
    )


def build_staffing_table(
    budgets: Sequence[TeamBudget], assumptions: SavingsSettings, methodology: str
) -> TableBlock:
    title = f"Each size of team, if calls fall by {assumptions.reduction:.0%}"
    return TableBlock(title, methodology, *build_team_size_table(budgets))


def build_benchmark_table(current_budget: TeamBudget) -> TableBlock:
    rows = [
        (
            benchmark.name,
            "None",
            f"{benchmark.patients}",
            f"{benchmark.reduction:.0%}",
            format_dollars(benchmark.saved),
            f"${benchmark.cost_per_call:,.0f}",
        )
        for benchmark in PROGRAMME_BENCHMARKS
    ]
    trial_row = (
        "Contra Costa County, CA",
        "Randomized",
        "",
        f"{RANDOMIZED_TRIAL_REDUCTION:.0%}",
        "",
        "",
    )
    net_at_guilford_cost = (
        current_budget.calls_averted * GUILFORD_COST_PER_CALL - current_budget.staffing
    )
    note = (
        "The first three, as the Guilford report gives them, are uncontrolled. People who are "
        "chosen at their worst call less afterwards with or without help, so these may overstate "
        "the effect. The trial counted emergency department visits, among everyone offered help. "
        f"Weighted by patients, a call implies ${BENCHMARK_COST_PER_CALL:,.0f}, taking that "
        f"report's 18 to 22 calls a patient a year. At the ${GUILFORD_COST_PER_CALL:,} it assumed "
        "instead, this team's net savings would be "
        f"{format_dollars(net_at_guilford_cost)} a year."
    )
    header = "Programme", "Control group", "Patients", "Reduction", "Saved", "Implied cost a call"
    title = "Large reductions come from programmes with no control group"
    return TableBlock(title, note, header, [*rows, trial_row])
