"""Builds the quality section: the backtest's policy comparison, then the score metrics."""

from collections.abc import Iterator
from typing import NamedTuple

import altair as alt

from batch.backtest.policies import MODEL_POLICIES, BacktestPolicy
from batch.backtest.replay import BacktestReplay
from batch.backtest.results import BacktestResult, LaneResult, PolicyResult
from batch.backtest.summary import list_notes
from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    NEUTRAL_COLOR,
    TEXT_COLOR,
    DocumentBlock,
    InsufficientDataError,
    PlotBlock,
    SectionContent,
    TableBlock,
)
from batch.evaluation.metrics import compute_score_metrics
from batch.evaluation.suppression import (
    SUPPRESSED_MARKER,
    format_suppressed_value,
    suppress_share,
)
from batch.report.inputs import ReportInput
from batch.report.quality.metrics import (
    LabeledCalls,
    ThresholdMetrics,
    compute_calibration_bins,
    compute_curve_points,
    compute_feature_group_effects,
    compute_threshold_metrics,
)
from batch.report.quality.plots import (
    LABEL_BY_FEATURE_GROUP,
    plot_calibration,
    plot_capacity_tradeoff,
    plot_feature_group_effects,
    plot_precision_recall,
    plot_roc_curves,
)
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE, is_small_count
from schemas.alerts import Lane

_DESCRIPTION_BY_LANE = {Lane.RISING: "not yet super users", Lane.ESTABLISHED: "already super users"}
_CAPACITY_MULTIPLIERS = (0.5, 1, 2, 4, 8, 16, 32)  # multiples of the period's slot count
_MIN_EFFECT_FACTOR = 1.01

type SectionFigures = dict[str, object]


class PolicySummary(NamedTuple):
    """The disclosable results of one policy in one lane."""

    policy: str
    later_calls: float | None
    low: float | None
    high: float | None
    became_super: float | None
    became_super_over: float | None  # lower bound, if the share's complement is a small count
    lead_days: float | None


def build_quality_section(report_input: ReportInput) -> SectionContent:
    result, replay = report_input.backtest
    result_by_lane = {
        lane: lane_result
        for lane, lane_result in result.lanes.items()
        if lane_result.followed_up >= MIN_CELL_SIZE
    }
    if not result_by_lane:
        raise InsufficientDataError(
            f"This needs {MIN_CELL_SIZE} places in a lane whose outcomes are known. "
            "Give a longer history."
        )
    has_clients = bool((report_input.enrolled_at <= report_input.dataset.as_of).any())
    blocks: list[DocumentBlock] = [_format_methodology(result, replay, has_clients)]
    figures_by_lane: SectionFigures = {}
    for lane, lane_result in result_by_lane.items():
        policy_summaries = [
            summarize_policy(policy, policy_result, lane_result)
            for policy, policy_result in lane_result.policies.items()
            if policy not in MODEL_POLICIES[1:]
        ]
        blocks += _build_comparison_blocks(lane, lane_result, policy_summaries)
        figures_by_lane[lane.value] = {
            "places": lane_result.followed_up,
            "verdict": lane_result.verdict,
            "policies": [summary._asdict() for summary in policy_summaries],
        }
    figures: SectionFigures = {
        "from": str(result.start),
        "until": str(result.until),
        "lanes": figures_by_lane,
    }
    blocks += _build_score_blocks(replay, figures)
    blocks += _build_feature_group_effect_blocks(replay, figures)
    lane = next(iter(result_by_lane))
    headline = _format_headline(lane, result_by_lane[lane])
    return SectionContent("quality", "How good the referrals are", headline, blocks, figures)


def summarize_policy(
    policy: BacktestPolicy, result: PolicyResult, lane: LaneResult
) -> PolicySummary:
    patient_count = round(result.filled * lane.followed_up / lane.places)
    if is_small_count(patient_count) or not (mean_call_count := result.later_calls):
        return PolicySummary(policy.value, *[None] * 6)
    share = share_lower_bound = lead_days = None
    if result.became_super:
        positive_count = round(result.became_super.value * patient_count)
        if suppress_share(positive_count, patient_count) is not None:
            share = result.became_super.value
        elif not is_small_count(positive_count) and patient_count >= 2 * MIN_CELL_SIZE:
            share_lower_bound = (patient_count - MIN_CELL_SIZE) * 100 // patient_count / 100
        if result.lead_days and not is_small_count(positive_count):
            lead_days = result.lead_days.value
    return PolicySummary(
        policy.value,
        mean_call_count.value,
        mean_call_count.low,
        mean_call_count.high,
        share,
        share_lower_bound,
        lead_days,
    )


def _format_methodology(result: BacktestResult, replay: BacktestReplay, has_clients: bool) -> str:
    client_caveats = ["Clients were being helped, which may have lowered their later calls."]
    return " ".join(
        [
            f"History was replayed from {result.start} until {result.until}, as if {result.places} "
            "places had opened evenly through it. emsrisk and some simple rules each filled them, "
            "knowing only what was known that day. Later calls are those "
            f"{result.buffer_days} to {result.buffer_days + result.horizon_days} days after a "
            "referral: the calls that the team could avert. More is better.",
            *(note.text for note in list_notes(replay)),
            *(client_caveats if has_clients else ()),
        ]
    )


def _format_headline(lane: Lane, result: LaneResult) -> str | None:
    emsrisk_result = result.policies[BacktestPolicy.EMSRISK]
    advantage = result.advantage
    mean_call_count = summarize_policy(BacktestPolicy.EMSRISK, emsrisk_result, result).later_calls
    if mean_call_count is None or not advantage:
        return None
    is_significant = advantage.low > 0 or advantage.high < 0
    significance = "more than chance would give" if is_significant else "within chance"
    return (
        f"With history replayed, the people emsrisk picked who were {_DESCRIPTION_BY_LANE[lane]} "
        f"went on to make {mean_call_count:.1f} calls each, "
        f"against {mean_call_count - advantage.value:.1f} "
        f"for the best simpler method. That difference is {significance}."
    )


def _build_comparison_blocks(
    lane: Lane, result: LaneResult, policy_summaries: list[PolicySummary]
) -> Iterator[DocumentBlock]:
    disclosable_summaries = [
        summary for summary in policy_summaries if summary.later_calls is not None
    ]
    disclosable_summaries.sort(key=lambda summary: -(summary.later_calls or 0))
    if not disclosable_summaries:
        return
    values = [summary._asdict() for summary in disclosable_summaries]
    base_plot = alt.Chart({"values": values}, width=450, height=alt.Step(24))
    base_plot = base_plot.encode(alt.Y("policy:N", title=None, sort=None))
    is_emsrisk = alt.datum.policy == BacktestPolicy.EMSRISK.value
    color = alt.when(is_emsrisk).then(alt.value(ACCENT_COLOR))
    title = "Later calls a place"
    yield PlotBlock(
        f"{lane.capitalize()} lane: {result.verdict.removesuffix('.')}",
        base_plot.mark_bar().encode(
            alt.X("later_calls:Q", title=title).axis(tickCount=8),
            color=color.otherwise(alt.value(NEUTRAL_COLOR)),
        )
        + base_plot.mark_rule(color=TEXT_COLOR).encode(x="low:Q", x2="high:Q")
        + base_plot.mark_text(align="left", dx=6, color=TEXT_COLOR).encode(
            alt.Text("later_calls:Q", format=".1f"), x="high:Q"
        ),
        f"{result.followed_up} places for people who are {_DESCRIPTION_BY_LANE[lane]}. "
        "Lines are 95% intervals.",
    )
    if lane is Lane.RISING:
        yield TableBlock(
            "How many of those referred became super users, and how soon",
            "A rule can score well here by waiting until the last moment, so read it with the "
            'later calls. "Over" means that too few did not for the exact share to be shown.',
            ["", "Later calls a place", "Became super users", "Days of warning"],
            [_format_policy_row(summary) for summary in disclosable_summaries],
        )


def _format_policy_row(summary: PolicySummary) -> list[str]:
    share_text = format_suppressed_value(summary.became_super, ".0%")
    if summary.became_super_over:
        share_text = f"over {summary.became_super_over:.0%}{SUPPRESSED_MARKER}"
    lead_days = (
        "-" if summary.became_super == 0 else format_suppressed_value(summary.lead_days, ".0f")
    )
    return [
        summary.policy,
        format_suppressed_value(summary.later_calls, ".1f"),
        share_text,
        lead_days,
    ]


def _build_score_blocks(replay: BacktestReplay, figures: SectionFigures) -> Iterator[DocumentBlock]:
    calls = LabeledCalls.from_replay(replay)
    first_rows = calls.find_first_crossings()
    outcomes = calls.became_super_user[first_rows]
    risk = calls.risk[first_rows]
    call_counts = calls.past_year_call_counts[first_rows]
    if min(outcomes.sum(), (~outcomes).sum()) < 2 * MIN_CELL_SIZE:
        yield (
            f"The curves need a trained model, and {2 * MIN_CELL_SIZE} patients who went on to "
            "become super users. Give a longer history."
        )
        return
    slot_count = len(replay.plan.slot_times)
    capacities = [max(1, round(multiplier * slot_count)) for multiplier in _CAPACITY_MULTIPLIERS]
    if threshold_metrics := compute_threshold_metrics(calls, capacities):
        yield plot_capacity_tradeoff(threshold_metrics)
        week_count = (replay.plan.until - replay.plan.start) / SECONDS_PER_DAY / 7
        yield _build_threshold_table(threshold_metrics, week_count)
    curve_by_name = {
        "emsrisk": compute_curve_points(outcomes, risk),
        "Calls in 365 days": compute_curve_points(outcomes, call_counts),
    }
    model_metrics = compute_score_metrics(outcomes, risk)
    baseline_metrics = compute_score_metrics(outcomes, call_counts / call_counts.max())
    bins = compute_calibration_bins(outcomes, risk)
    yield (
        f"The next three charts take each of {len(first_rows):,} patients once, at their first "
        f"call that a model scored. None was a super user then, and {outcomes.sum():,} became one."
    )
    yield plot_precision_recall(curve_by_name, model_metrics, baseline_metrics, outcomes.mean())
    yield plot_roc_curves(curve_by_name, model_metrics, baseline_metrics)
    yield plot_calibration(bins)
    figures.update(
        model_metrics.model_dump(),
        calls_in_365_days=baseline_metrics.model_dump(exclude={"brier"}),
        thresholds=[metrics._asdict() for metrics in threshold_metrics],
        curves={
            name: [point._asdict() for point in curve] for name, curve in curve_by_name.items()
        },
        calibration=[risk_bin._asdict() for risk_bin in bins],
    )


def _build_threshold_table(
    threshold_metrics: list[ThresholdMetrics], week_count: float
) -> TableBlock:
    return TableBlock(
        "The threshold trades reach against workload",
        "The rising lane's score that raises a referral, and what would have followed.",
        ["Threshold", "People", "A week", "Precision", "Capture", "Later calls each"],
        [
            (
                f"{metrics.threshold:.2f}",
                f"{metrics.people:,}",
                f"{metrics.people / week_count:.1f}",
                f"{metrics.precision:.0%}",
                f"{metrics.capture:.0%}",
                f"{metrics.later_calls:.1f}",
            )
            for metrics in threshold_metrics
        ],
    )


def _build_feature_group_effect_blocks(
    replay: BacktestReplay, figures: SectionFigures
) -> Iterator[DocumentBlock]:
    sorted_effects = sorted(
        compute_feature_group_effects(replay).items(), key=lambda pair: -pair[1]
    )
    factor_by_label = {
        LABEL_BY_FEATURE_GROUP[group]: factor
        for group, factor in sorted_effects
        if factor >= _MIN_EFFECT_FACTOR
    }
    if factor_by_label:
        figures["drivers"] = factor_by_label
        yield plot_feature_group_effects(factor_by_label)
