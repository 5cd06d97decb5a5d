"""Terminal rendering of a backtest result."""

from rich import box
from rich.table import Table

from batch.backtest.policies import BacktestPolicy
from batch.backtest.results import BacktestResult, LaneResult
from batch.evaluation.bootstrap import IntervalEstimate
from emsrisk.cli.console import stdout_console

# The heading and the format specifier of each outcome's column.
_COLUMN_BY_OUTCOME = {
    "became_super": ("became\nsuper users", ".0%"),
    "later_calls": ("later calls\na place", ".1f"),
    "lead_days": ("lead time\nin days", ".0f"),
}


def show_backtest(result: BacktestResult, as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json(indent=2, by_alias=True))
        return
    stdout_console.print(
        f"{result.places} places from {result.start} until {result.until} ({result.timezone}). "
        f"Later calls are those {result.buffer_days} to {result.buffer_days + result.horizon_days} "
        "days after a referral. Brackets show 95% intervals."
    )
    for lane, lane_result in result.lanes.items():
        heading = f"\n{lane.capitalize()} lane, {lane_result.places} places"
        stdout_console.print(heading, style="bold")
        stdout_console.print(_build_lane_table(lane_result))
        stdout_console.print(lane_result.verdict, style="bold")
    if result.notes:
        stdout_console.print("\n" + "\n".join(result.notes), style="yellow")


def _build_lane_table(lane_result: LaneResult) -> Table:
    columns_by_outcome = {
        outcome: column
        for outcome, column in _COLUMN_BY_OUTCOME.items()
        if any(getattr(policy_result, outcome) for policy_result in lane_result.policies.values())
    }
    table = Table("", "filled", box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for heading, _ in columns_by_outcome.values():
        table.add_column(heading, no_wrap=True)
    for policy, policy_result in lane_result.policies.items():
        cells = (
            _format_estimate(getattr(policy_result, outcome), format_spec)
            for outcome, (_, format_spec) in columns_by_outcome.items()
        )
        style = "bold" if policy is BacktestPolicy.EMSRISK else None
        table.add_row(policy, f"{policy_result.filled:.0f}", *cells, style=style)
    return table


def _format_estimate(estimate: IntervalEstimate | None, format_spec: str) -> str:
    if estimate is None:
        return "-"
    interval = f"{estimate.low:{format_spec}}-{estimate.high:{format_spec}}"
    return f"{estimate.value:{format_spec}} ({interval})"
