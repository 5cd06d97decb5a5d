"""Renders the enrolment effect and the score validation as paragraphs, tables and plots."""

from collections.abc import Iterator

import altair as alt

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    MUTED_COLOR,
    RISING_LANE_COLOR,
    DocumentBlock,
    PlotBlock,
    TableBlock,
)
from batch.evaluation.suppression import SUPPRESSED_MARKER, format_suppressed_value
from batch.report.effect.estimation import DAYS_PER_MONTH, EnrollmentEffect
from batch.report.effect.matching import FOLLOW_UP_DAYS, MAX_MATCHES_PER_CLIENT
from batch.report.effect.score_validation import IssuedRiskBand, IssuedScoreValidation

LABEL_BY_ARM = {"clients": "Clients", "matches": "Matched patients"}


def format_effect_headline(effect: EnrollmentEffect) -> str:
    estimate = effect.matched
    value, low, high = map(_format_relative_change, (estimate.value, estimate.low, estimate.high))
    caveat = ", which could be chance" if estimate.low <= 0 <= estimate.high else ""
    return (
        f"Clients made {value} calls than similar patients who were not enrolled{caveat} "
        f"(95% interval: {low} to {high})."
    )


def build_effect_blocks(effect: EnrollmentEffect) -> Iterator[DocumentBlock]:
    yield format_effect_headline(effect)
    yield TableBlock(
        f"The change in {effect.clients:,} clients' calls, over {FOLLOW_UP_DAYS} days "
        "from enrolment",
        f"No match was found for {_format_patient_count(effect.unmatched)} of the clients, "
        "so they are left out.",
        ["Compared with", "Change", "95% interval"],
        [
            ["Matched patients: the fair comparison", *_format_signed_estimate(effect.matched)],
            ["Their own past: misleading", *_format_signed_estimate(effect.before_and_after)],
        ],
    )
    yield (
        "Before-and-after misleads because people are referred when their calls peak, and a peak "
        "passes with or without help. So each client is compared with up to "
        f"{MAX_MATCHES_PER_CLIENT} living "
        "patients, not enrolled at the time, whose recent and long-run calls were most like "
        "theirs. Calls are counted per day alive, so a recorded death is never a saving. This is "
        "not a trial: if those who accept help differ in ways that calls do not show, it is biased."
    )
    yield _plot_monthly_rates(effect)


def build_validation_blocks(validation: IssuedScoreValidation) -> Iterator[DocumentBlock]:
    yield (
        f"Outcomes have fallen due for {validation.scores:,} live scores, "
        f"of {validation.patients:,} "
        "patients who were not yet super users. A score that was followed by becoming one outranks "
        f"a score that was not {validation.roc_auc:.0%} of the time "
        "(ROC-AUC; chance gives 50%)."
    )
    if not validation.bands:
        yield "These scores were call counts, so there are no risks to check."
        return
    yield TableBlock(
        "The risks as they were issued, and what followed",
        "A patient can be in several rows. Patients enrolled meanwhile, who are kept in though "
        f"the team may have helped them: {_format_patient_count(validation.later_enrolled)}.",
        ["Risk issued", "Patients", "Mean risk", "Became super users (95% interval)"],
        [
            [
                band.name,
                format_suppressed_value(band.patients),
                format_suppressed_value(band.predicted, ".1%"),
                _format_observed_share(band),
            ]
            for band in validation.bands
        ],
    )
    yield from _plot_calibration(validation.bands)


def _format_patient_count(count: int | None) -> str:
    return "a few" if count is None else f"{count:,}"


def _format_relative_change(change: float) -> str:
    return f"{abs(change):.0%} {'fewer' if change < 0 else 'more'}"


def _format_signed_estimate(change: IntervalEstimate) -> list[str]:
    return [f"{change.value:+.0%}", f"{change.low:+.0%} to {change.high:+.0%}"]


def _format_observed_share(band: IssuedRiskBand) -> str:
    if not (share := band.observed):
        return SUPPRESSED_MARKER
    return f"{share.value:.1%} ({share.low:.1%} to {share.high:.1%})"


def _plot_monthly_rates(effect: EnrollmentEffect) -> PlotBlock:
    points = [
        {"day": month.start_day + DAYS_PER_MONTH / 2, "calls": getattr(month, arm), "arm": label}
        for month in effect.months
        for arm, label in LABEL_BY_ARM.items()
    ]
    ticks = list(range(-FOLLOW_UP_DAYS, FOLLOW_UP_DAYS + 1, DAYS_PER_MONTH))
    arm_labels = list(LABEL_BY_ARM.values())
    legend = alt.Legend(title=None, orient="top", symbolType="stroke")
    lines = (
        alt.Chart({"values": points})
        .mark_line(strokeWidth=2.5)
        .encode(
            alt.X("day:Q", title="Days from enrolment", axis=alt.Axis(values=ticks)),
            alt.Y("calls:Q", title=f"Calls a patient in {DAYS_PER_MONTH} days"),
            alt.Color(
                "arm:N",
                scale=alt.Scale(domain=arm_labels, range=[ACCENT_COLOR, RISING_LANE_COLOR]),
                legend=legend,
            ),
            alt.StrokeDash("arm:N", scale=alt.Scale(domain=arm_labels), legend=legend),
        )
    )
    enrollment_rule = (
        alt.Chart({"values": [{"day": 0}]}).mark_rule(color=MUTED_COLOR).encode(x="day:Q")
    )
    client_change = _format_relative_change(effect.before_and_after.value)
    control_change = _format_relative_change(effect.matches_before_and_after.value)
    return PlotBlock(
        f"Clients made {client_change} calls than before; patients like "
        f"them who were not enrolled made {control_change}",
        (lines + enrollment_rule).properties(width=580, height=260),
        "Plain averages. The estimate also allows for what differences remain before enrolment, "
        "and for matched patients who enrolled later. A month with few callers is left out.",
    )


def _plot_calibration(bands: list[IssuedRiskBand]) -> Iterator[PlotBlock]:
    points = [
        band.observed.model_dump() | {"risk": band.predicted or 0}
        for band in bands
        if band.observed
    ]
    if not points:
        return
    scale = alt.Scale(domain=[0, 1])
    axis = alt.Axis(format=".0%", tickCount=5)
    x = alt.X("risk:Q", title="Mean risk issued (%)", scale=scale, axis=axis)
    y = alt.Y("low:Q", title="Became super users (%)", scale=scale, axis=axis)
    diagonal = alt.Chart({"values": [{"risk": end, "low": end} for end in (0, 1)]})
    base_plot = alt.Chart({"values": points}).encode(x)
    layers = (
        diagonal.mark_line(color=MUTED_COLOR, strokeDash=[4, 4], strokeWidth=1).encode(x, y)
        + base_plot.mark_rule(color=ACCENT_COLOR, strokeWidth=2).encode(y, y2="high:Q")
        + base_plot.mark_point(color=ACCENT_COLOR, filled=True, size=70, opacity=1).encode(
            y="value:Q"
        )
    )
    calibrated_count = sum(point["low"] <= point["risk"] <= point["high"] for point in points)
    yield PlotBlock(
        "The risk issued matched what followed, within noise, "
        f"in {calibrated_count} of {len(points)} bands",
        layers.properties(width=580, height=280),
        "On the dashed line a risk is exactly right. Upright lines are 95% intervals.",
    )
