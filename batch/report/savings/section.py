"""Builds the savings section: the savings of each team size, and their assumptions."""

from dataclasses import asdict
from datetime import timedelta

from batch.backtest.results import BacktestResult
from batch.evaluation.documents.blocks import SectionContent
from batch.report.inputs import ReportInput
from batch.report.savings.call_volumes import compute_call_volumes
from batch.report.savings.demand_projection import build_demand_projection
from batch.report.savings.plots import plot_marginal_savings, plot_net_savings
from batch.report.savings.tables import (
    build_assumption_table,
    build_benchmark_table,
    build_reduction_table,
    build_staffing_table,
)
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from emsrisk_core.domain.referrals.savings import (
    PROGRAMME_BENCHMARKS,
    RANDOMIZED_TRIAL_REDUCTION,
    REDUCTION_BY_SCENARIO,
    compute_budgets,
    compute_scenarios,
)
from emsrisk_core.domain.referrals.savings_text import (
    format_headline,
    format_result,
    get_assumption_values,
)

MIN_FULL_YEAR_DAYS = 360


def build_savings_section(report_input: ReportInput) -> SectionContent:
    backtest, replay = report_input.backtest
    team = report_input.dataset.context.team
    assumptions = report_input.settings.savings
    volume_curve, allocation = compute_call_volumes(replay)
    budgets = compute_budgets(volume_curve, team, assumptions)
    budgets_by_scenario = compute_scenarios(volume_curve, team, assumptions)
    current_budget = budgets[team.workers - 1]
    interval = allocation.compute_confidence_interval(report_input.training_config.seed)
    low, high = (current_budget.places * calls_per_slot for calls_per_slot in interval)
    methodology = _format_methodology(report_input, backtest)
    headline = format_headline(current_budget, assumptions)
    projection_blocks, projection = build_demand_projection(report_input)
    blocks = [
        f"With no help, the people who would fill the team's {current_budget.places:,.0f} places "
        f"a year go on to make about {current_budget.baseline_calls:,.0f} calls "
        f"(95% interval {low:,.0f} to {high:,.0f}). "
        "That comes from the data. How many of those calls the team prevents, and "
        "what a call costs, are assumptions, so every saving here is a scenario and no forecast.",
        format_result(current_budget, assumptions),
        build_assumption_table(team, assumptions),
        build_reduction_table(budgets_by_scenario, team, assumptions),
        plot_net_savings(budgets_by_scenario, team),
        plot_marginal_savings(budgets, assumptions),
        build_staffing_table(budgets, assumptions, methodology),
        build_benchmark_table(current_budget),
        *projection_blocks,
    ]
    figures = {
        "volumes": asdict(volume_curve),
        "basis": methodology,
        "assumptions": get_assumption_values(team, assumptions),
        "cost_per_call": assumptions.cost_per_call,
        "today": asdict(current_budget) | {"baseline_calls_interval": [round(low), round(high)]},
        "staffing": [asdict(budget) for budget in budgets],
        "reductions": [
            {
                "reduction": REDUCTION_BY_SCENARIO[name],
                "staffing": [asdict(budget) for budget in scenario_budgets],
            }
            for name, scenario_budgets in budgets_by_scenario.items()
        ],
        "benchmarks": [
            benchmark._asdict() | {"cost_per_call": benchmark.cost_per_call}
            for benchmark in PROGRAMME_BENCHMARKS
        ],
        "randomized_reduction": RANDOMIZED_TRIAL_REDUCTION,
        "projection": projection,
    }
    return SectionContent("savings", "Savings and staffing", headline, blocks, figures)


def _format_methodology(report_input: ReportInput, backtest: BacktestResult) -> str:
    """Describe the source of the call counts and the direction of their biases."""
    days = (backtest.until - backtest.start).days
    buffer_days = backtest.buffer_days
    sentences = [
        f"Calls are those made {buffer_days} to {buffer_days + backtest.horizon_days} days after "
        f"referral by the people ranked highest as places opened from {backtest.start} to "
        f"{backtest.until - timedelta(1)}. Nobody counts twice, and no call is saved after a death."
    ]
    if days < MIN_FULL_YEAR_DAYS:
        sentences.append(
            f"That period is {days} days, so a year's places were filled from less than a year's "
            "callers, which errs low. No calls are scaled up."
        )
    sentences.append("In later years fewer heavy callers are left who have not had a place.")
    if (report_input.enrolled_at != MAX_TIMESTAMP).any():
        sentences.append("Some patients really were helped, so their calls may be lower already.")
    return " ".join(sentences)
