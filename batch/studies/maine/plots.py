"""Plots of the Maine study: predictive value by score, and time to the next visit."""

from collections.abc import Mapping

import altair as alt

from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    RISING_LANE_COLOR,
    WARNING_COLOR,
    PlotBlock,
)
from batch.studies.maine.results import MaineStudyResult, MaineValidationResult
from schemas.outcome_scores import RiskTier


def plot_predictive_value(validation_by_period: Mapping[str, MaineValidationResult]) -> PlotBlock:
    rows = [
        {"line": period, **metrics.model_dump()}
        for period, validation in validation_by_period.items()
        for metrics in validation.cuts
    ]
    top_metrics = list(validation_by_period.values())[-1].cuts[-1]
    return PlotBlock(
        f"In the later period, {top_metrics.ppv:.0%} of those who scored {top_metrics.score} or "
        "more visited",
        alt.Chart({"values": rows})
        .mark_line(point=True)
        .encode(
            alt.X("score:Q", title="Score of at least").scale(domain=[0, 100]),
            _build_percent_encoding("ppv", "Visited within six months (PPV, %)"),
            alt.Color("line:N", title=None).scale(range=[ACCENT_COLOR, RISING_LANE_COLOR]),
        ),
        "Where the score holds, the share equals it.",
    )


def plot_time_to_visit(study: MaineStudyResult) -> PlotBlock:
    metrics_by_tier = study.prospective.tiers
    rows = [
        {"tier": tier.value, "line": series, "day": day, "share": incidence}
        for tier, metrics in metrics_by_tier.items()
        for series, curve in (("observed", metrics.observed), ("predicted", metrics.predicted))
        for day, incidence in zip([0, *study.curve_days], [0, *curve], strict=True)
    ]
    plot = (
        alt.Chart({"values": rows})
        .mark_line()
        .encode(
            alt.X("day:Q", title="Days").scale(nice=False),
            _build_percent_encoding("share", "Had visited (%)"),
            alt.Color("tier:N", title=None).scale(
                domain=[tier.value for tier in reversed(RiskTier)],
                range=[WARNING_COLOR, RISING_LANE_COLOR, ACCENT_COLOR],
            ),
            alt.StrokeDash("line:N", title=None),
        )
    )
    first_interval_summary = ", ".join(
        f"{metrics.observed[0]:.0%} of the {tier} tier" for tier, metrics in metrics_by_tier.items()
    )
    return PlotBlock(
        f"Had visited within {study.curve_days[0]} days: {first_interval_summary}",
        plot,
        "Time to the next visit in the prospective cohort, and the forest's own curves.",
    )


def _build_percent_encoding(field: str, title: str) -> alt.Y:
    return alt.Y(f"{field}:Q", title=title).axis(format="%", tickCount=5).scale(domain=[0, 1])
