"""Plots of ranking quality, calibration and feature group effects."""

from collections.abc import Mapping, Sequence

import altair as alt

from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    NEUTRAL_COLOR,
    RISING_LANE_COLOR,
    TEXT_COLOR,
    PlotBlock,
)
from batch.evaluation.metrics import ScoreMetrics
from batch.report.quality.metrics import CalibrationBin, CurvePoint, ThresholdMetrics
from emsrisk_core.domain.features.definitions import FeatureGroup

LABEL_BY_FEATURE_GROUP = {
    FeatureGroup.CALLS: "How often and how lately they call",
    FeatureGroup.CLUSTERING: "Calls that come close together",
    FeatureGroup.TRAJECTORY: "Whether their calls are rising",
    FeatureGroup.LIFT_ASSISTS: "Needing help to get up",
    FeatureGroup.SICKLE_CELL: "Sickle-cell disease",
    FeatureGroup.FALLS: "Falls",
    FeatureGroup.NON_TRANSPORTS: "Calls that end without transport",
    FeatureGroup.LAST_CALL: "What the latest call was for",
    FeatureGroup.AGE: "Age",
    FeatureGroup.HOUSING: "Housing",
    FeatureGroup.PHRASES: "What the crews wrote",
    FeatureGroup.AREA: "The area they live in",
    FeatureGroup.BACKGROUND: "Insurance and gender",
    FeatureGroup.HOSPITAL: "Hospital visits and chronic conditions",
}
type CurveByName = Mapping[str, Sequence[CurvePoint]]
_PERCENT_AXIS = alt.Axis(format="%", tickCount=5)
_UNIT_INTERVAL_SCALE = alt.Scale(domain=[0, 1])
_RECALL_AXIS_TITLE = "Future super users found (recall, %)"


def plot_capacity_tradeoff(threshold_metrics: Sequence[ThresholdMetrics]) -> PlotBlock:
    series_names = [
        "Precision: of those referred, became super users",
        "Capture: of all who did, referred",
    ]
    rows = [
        {"people": metrics.people, "line": name, "share": share}
        for metrics in threshold_metrics
        for name, share in zip(series_names, (metrics.precision, metrics.capture), strict=True)
    ]
    x = alt.X("people:Q", title="People referred in the period (log scale)").scale(
        type="log", nice=False, padding=15
    )
    chart = _build_line_layer(rows, series_names).encode(
        x.axis(values=[metrics.people for metrics in threshold_metrics]),
        alt.Y("share:Q", title="Share (%)", axis=_PERCENT_AXIS, scale=_UNIT_INTERVAL_SCALE),
    )
    top_metrics = threshold_metrics[0]
    return PlotBlock(
        f"Referring {top_metrics.people:,} people finds {top_metrics.capture:.0%} of future "
        f"super users, and {top_metrics.precision:.0%} of those referred become one",
        chart,
        "Each person is referred at their first call over a threshold that was chosen afterwards. "
        "A capacity is left out if its figures would reveal a few people.",
    )


def plot_precision_recall(
    curve_by_name: CurveByName,
    model_metrics: ScoreMetrics,
    baseline_metrics: ScoreMetrics,
    base_rate: float,
) -> PlotBlock:
    x = alt.X("recall:Q", title=_RECALL_AXIS_TITLE, axis=_PERCENT_AXIS, scale=_UNIT_INTERVAL_SCALE)
    y_title = "Flagged rightly (precision, %)"
    y = alt.Y("precision:Q", title=y_title, axis=_PERCENT_AXIS, scale=_UNIT_INTERVAL_SCALE)
    return PlotBlock(
        f"Average precision is {model_metrics.pr_auc:.2f}, against {baseline_metrics.pr_auc:.2f} "
        f"for counting calls and {base_rate:.3f} for chance",
        _build_line_layer(_flatten_curves(curve_by_name), list(curve_by_name)).encode(x, y),
        "The precision-recall curve. Higher is better.",
    )


def plot_roc_curves(
    curve_by_name: CurveByName, model_metrics: ScoreMetrics, baseline_metrics: ScoreMetrics
) -> PlotBlock:
    extended_curve_by_name = {
        name: [CurvePoint(0, 0, 0), *points] for name, points in curve_by_name.items()
    }
    title = "Other patients flagged (false-positive rate, %)"
    lines = _build_line_layer(_flatten_curves(extended_curve_by_name), list(curve_by_name)).encode(
        alt.X("false_positive_rate:Q", title=title, axis=_PERCENT_AXIS),
        alt.Y("recall:Q", title=_RECALL_AXIS_TITLE, axis=_PERCENT_AXIS),
    )
    return PlotBlock(
        f"A future super user outranks another patient {model_metrics.roc_auc:.0%} of the time, "
        f"against {baseline_metrics.roc_auc:.0%} by counting calls",
        _build_diagonal_layer("false_positive_rate", "recall", 1) + lines,
        "The ROC curve. The grey line is chance. With so rare an outcome it flatters any method.",
    )


def plot_calibration(bins: Sequence[CalibrationBin]) -> PlotBlock:
    max_value = max(max(risk_bin.predicted, risk_bin.observed) for risk_bin in bins)
    points = (
        alt.Chart({"values": [risk_bin._asdict() for risk_bin in bins]})
        .mark_line(point={"size": 60})
        .encode(
            alt.X("predicted:Q", title="Risk that emsrisk gave (%)", axis=_PERCENT_AXIS),
            alt.Y("observed:Q", title="Became super users (%)", axis=_PERCENT_AXIS),
        )
    )
    return PlotBlock(
        f"Where the risk given was highest, {bins[0].predicted:.0%} on average, "
        f"{bins[0].observed:.0%} became super users",
        _build_diagonal_layer("predicted", "observed", max_value) + points,
        "Calibration, by band of risk. On the grey line, a risk means just what it says.",
    )


def plot_feature_group_effects(factor_by_group: Mapping[str, float]) -> PlotBlock:
    """Plot `factor_by_group`, which must be in descending order of factor."""
    bars = alt.Chart(
        {"values": [{"topic": group, "move": factor} for group, factor in factor_by_group.items()]},
        width=400,
        height=alt.Step(20),
    ).encode(
        alt.X("move:Q", title="Typical change in the score, up or down (times; log scale)").scale(
            type="log", domainMin=1, nice=False
        ),
        alt.Y("topic:N", title=None, sort=None),
    )
    labels = bars.mark_text(align="left", dx=4, color=TEXT_COLOR).encode(
        alt.Text("move:Q", format=".2f")
    )
    return PlotBlock(
        f"What moves the score most: {next(iter(factor_by_group)).lower()}",
        bars.mark_bar().encode(x2=alt.datum(1)) + labels,
        "For the people referred, against a typical caller; 1 is no change. These go with calling, "
        "and need not cause it. Race is never used.",
    )


def _flatten_curves(curve_by_name: CurveByName) -> list[dict[str, object]]:
    return [
        {"line": name, **point._asdict()}
        for name, points in curve_by_name.items()
        for point in points
    ]


def _build_line_layer(rows: Sequence[Mapping[str, object]], series_names: list[str]) -> alt.Chart:
    """Plot two series that differ in marker shape as well as colour, for monochrome printing."""
    colors = [ACCENT_COLOR, RISING_LANE_COLOR]
    color = alt.Color("line:N", title=None).scale(domain=series_names, range=colors)
    shape = alt.Shape("line:N", title=None).scale(
        domain=series_names, range=["circle", "triangle-up"]
    )
    lines: alt.Chart = alt.Chart({"values": rows}).mark_line(point=True).encode(color, shape)
    return lines


def _build_diagonal_layer(x_field: str, y_field: str, max_value: float) -> alt.Chart:
    endpoints = alt.Chart({"values": [{x_field: end, y_field: end} for end in (0, max_value)]})
    line: alt.Chart = endpoints.mark_line(color=NEUTRAL_COLOR, strokeDash=[4, 4]).encode(
        x=f"{x_field}:Q", y=f"{y_field}:Q"
    )
    return line
