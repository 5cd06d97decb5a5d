"""Plots of savings by team size."""

from collections.abc import Mapping, Sequence

import altair as alt

from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    ESTABLISHED_LANE_COLOR,
    MUTED_COLOR,
    RISING_LANE_COLOR,
    TEXT_COLOR,
    WARNING_COLOR,
    PlotBlock,
)
from emsrisk_core.domain.referrals.savings import REDUCTION_BY_SCENARIO, TeamBudget
from emsrisk_core.domain.referrals.savings_text import format_staffing_finding, format_worker_count
from schemas.settings.county import SavingsSettings, TeamSettings

PLOT_SIZE_PIXELS = {"width": 560, "height": 280}
# In the order of REDUCTION_BY_SCENARIO.
SCENARIO_COLORS = [
    MUTED_COLOR,
    WARNING_COLOR,
    RISING_LANE_COLOR,
    ESTABLISHED_LANE_COLOR,
    ACCENT_COLOR,
]
_DOLLAR_AXIS = alt.Axis(format="$,.0f")


def plot_net_savings(
    budgets_by_scenario: Mapping[str, Sequence[TeamBudget]], team: TeamSettings
) -> PlotBlock:
    rows = [
        {
            "reduction": name,
            "workers": budget.workers,
            "net": round(budget.net),
            "last": budget is budgets[-1],
        }
        for name, budgets in budgets_by_scenario.items()
        for budget in budgets
    ]
    lines = alt.Chart(alt.InlineData(rows)).encode(
        alt.X(
            "workers:Q",
            title="Workers",
            axis=alt.Axis(tickMinStep=1, grid=False),
            scale=alt.Scale(nice=False),
        ),
        alt.Y("net:Q", title="Net savings, dollars a year", axis=_DOLLAR_AXIS),
        alt.Color(
            "reduction:N",
            scale=alt.Scale(domain=list(REDUCTION_BY_SCENARIO), range=SCENARIO_COLORS),
            legend=None,
        ),
    )
    labels = lines.transform_filter("datum.last").mark_text(align="left", dx=8, fontSize=12)
    zero_line = alt.Chart(alt.InlineData([{}])).mark_rule(color=TEXT_COLOR).encode(y=alt.datum(0))
    chart = alt.layer(lines.mark_line(point=True), labels.encode(text="reduction:N"), zero_line)
    profitable_count = sum(
        budgets[team.workers - 1].net > 0 for budgets in budgets_by_scenario.values()
    )
    title = (
        f"A team of {format_worker_count(team.workers)} pays for itself in "
        f"{profitable_count or 'none'} of the {len(budgets_by_scenario)} scenarios"
    )
    note = "Each line is a reduction in the calls of the clients who take part."
    return PlotBlock(title, chart.properties(**PLOT_SIZE_PIXELS), note)


def plot_marginal_savings(budgets: Sequence[TeamBudget], assumptions: SavingsSettings) -> PlotBlock:
    rows = [{"worker": budget.workers, "adds": round(budget.marginal)} for budget in budgets]
    chart = (
        alt.Chart(alt.InlineData(rows))
        .mark_bar()
        .encode(
            alt.X(
                "worker:O",
                title="Worker, in order of hiring",
                axis=alt.Axis(labelAngle=0, labelOverlap=True),
            ),
            alt.Y("adds:Q", title="Net savings added, dollars a year", axis=_DOLLAR_AXIS),
            color=alt.when(alt.datum.adds > 0)
            .then(alt.value(ACCENT_COLOR))
            .otherwise(alt.value(WARNING_COLOR)),
        )
    )
    note = (
        "Each added worker reaches people who call less. The bars come from one replay, so read "
        "their trend and not their steps."
    )
    title = format_staffing_finding(budgets, assumptions)
    return PlotBlock(title, chart.properties(**PLOT_SIZE_PIXELS), note)
