"""Plots of the Medicaid study: ablation metrics and feature importance."""

import altair as alt

from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    ESTABLISHED_LANE_COLOR,
    MUTED_COLOR,
    RISING_LANE_COLOR,
    PlotBlock,
)
from batch.studies.medicaid.features import COVERAGE_LOSS_FEATURE
from batch.studies.medicaid.formatting import (
    LABEL_BY_ANALYSIS,
    LABEL_BY_FEATURE_SET,
    LABEL_BY_METRIC,
    capitalize_first_letter,
    get_primary_metric,
)
from batch.studies.medicaid.models import ALGORITHMS
from batch.studies.medicaid.results import AblationSummary
from emsrisk_core.domain.outcomes.formatting import format_feature_label


def plot_ablation(summary: AblationSummary) -> PlotBlock:
    metric = get_primary_metric(summary.best)
    metric_label = LABEL_BY_METRIC[metric]
    rows = [
        {
            "rung": LABEL_BY_FEATURE_SET[model.features],
            "algorithm": model.algorithm,
            **model.measures[metric].model_dump(),
        }
        for model in summary.entries
    ]
    base_plot = alt.Chart({"values": rows}, width=400, height=alt.Step(12)).encode(
        alt.Y("rung:N", title=None, sort=None),
        alt.YOffset("algorithm:N", sort=None),
        alt.Color("algorithm:N", title=None).scale(
            domain=ALGORITHMS,
            range=[MUTED_COLOR, ESTABLISHED_LANE_COLOR, RISING_LANE_COLOR, ACCENT_COLOR],
        ),
    )
    axis_title = f"{metric_label} on the test set"
    intervals = base_plot.mark_rule().encode(
        alt.X("low:Q", title=axis_title, scale=alt.Scale(zero=False)), x2="high:Q"
    )
    points = base_plot.mark_point(filled=True, size=60, opacity=1).encode(
        alt.X("value:Q", title=axis_title).axis(tickCount=6),
        alt.Shape("algorithm:N", title=None).scale(domain=ALGORITHMS),
    )
    significant_sets = "; ".join(
        LABEL_BY_ANALYSIS[comparison].lower()
        for comparison, gains in summary.gains.items()
        if comparison in LABEL_BY_FEATURE_SET and gains[metric].low > 0
    )
    return PlotBlock(
        f"Beyond the baseline, XGBoost's {metric_label} gains from {significant_sets}"
        if significant_sets
        else f"No further set of features clearly raises XGBoost's {metric_label}",
        intervals + points,
        f"For {summary.outcome}. Each set holds those above it. Lines are 95% intervals; a gain is "
        "judged on paired resamples, so it can be clear where they overlap.",
    )


def plot_feature_importance(summary: AblationSummary) -> PlotBlock:
    rows = [
        {"feature": _format_axis_label(name), "share": importance}
        for name, importance in summary.importance.items()
    ]
    bars = alt.Chart({"values": rows}, width=360, height=alt.Step(20)).mark_bar()
    return PlotBlock(
        f"XGBoost leans most on {str(rows[0]['feature']).lower()}",
        bars.encode(
            alt.X("share:Q", title="Share of the trees' gain (%)").axis(format="%", tickCount=5),
            alt.Y("feature:N", title=None, sort=None),
        ),
        f"For {summary.outcome}, with every feature. Similar features share their credit, and none "
        "need be a cause.",
    )


def _format_axis_label(name: str) -> str:
    label = name if name == COVERAGE_LOSS_FEATURE else format_feature_label(name)
    return capitalize_first_letter(label)
