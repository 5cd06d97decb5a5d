"""Renders an equity audit as paragraphs, tables and a plot."""

from collections.abc import Iterator, Mapping

import altair as alt

from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    WARNING_COLOR,
    DocumentBlock,
    InsufficientDataError,
    PlotBlock,
    SectionContent,
    TableBlock,
)
from batch.evaluation.equity.audit import AttributeAudit, Disparity, EquityAudit
from batch.evaluation.suppression import SUPPRESSED_MARKER, format_suppressed_value
from batch.report.equity.cohort import compute_need_call_threshold
from emsrisk_core.domain.features.demographic_groups import (
    MIN_AGE_BY_BAND,
    MIN_POVERTY_PERCENT_BY_BAND,
)
from schemas.settings.county import SuperUserSettings

LABEL_BY_ATTRIBUTE = {
    "race": "race",
    "gender": "gender",
    "age": "age",
    "poverty": "neighbourhood poverty",
}
AXIS_LABEL_BY_ATTRIBUTE = {
    "race": "Race",
    "gender": "Gender",
    "age": "Age",
    "poverty": "Area poverty",
}
LABEL_BY_METRIC = {
    "selection_rate": "Referred (selection rate)",
    "recall": "Reached, of those in need (recall)",
    "false_positive_rate": "Referred, of the rest (false-positive rate)",
    "precision": "In need, of those referred (precision)",
    "calibration": "Actual ÷ predicted risk (calibration)",
}
DISPARITY_TEXTS_BY_METRIC = {  # indexed by Disparity.higher
    "recall": ("those in need were reached less often", "those in need were reached more often"),
    "false_positive_rate": (
        "those not in need were referred less often",
        "those not in need were referred more often",
    ),
    "precision": ("fewer of those referred were in need", "more of those referred were in need"),
    "calibration": ("risk was overstated more", "risk was understated more"),
}
LABEL_BY_VERDICT = {
    "disparity": "A difference stands clear of noise",
    "none found": "No difference stands clear of noise",
    "too few": "Too few referrals to tell",
}
_BAND_ORDER = [*MIN_AGE_BY_BAND, *MIN_POVERTY_PERCENT_BY_BAND]


def build_audit_section(
    audit: EquityAudit, audit_by_variant: Mapping[str, EquityAudit], rule: SuperUserSettings
) -> SectionContent:
    if not audit.attributes:
        raise InsufficientDataError(
            "Comparing groups needs more callers than the backtest's period holds."
        )
    referral_count = format_suppressed_value(audit.referrals)
    patient_count = format_suppressed_value(audit.patients)
    call_threshold = compute_need_call_threshold(rule)
    blocks: list[DocumentBlock] = [
        f"These are the {referral_count} referrals that the team's budget would have "
        f"raised among {patient_count} callers in the backtest. A patient was in need "
        f"if they became a super user or, being one, made {call_threshold} or more later calls. "
        "Race is never an input to the score. Ranges are 95% intervals, and count a patient once.",
        f"A difference is flagged only if it stands clear of noise across all {audit.comparisons} "
        "comparisons. The lack of a flag does not prove fairness: the ranges show how large a gap "
        "could hide. Selection rates are not judged, since they should differ where need does.",
        *map(_format_disparity, audit.disparities),
        *_plot_recall_by_group(audit),
        _build_gap_table(audit),
        *(_build_rate_table(name, attribute) for name, attribute in audit.attributes.items()),
        _build_proxy_feature_block(audit_by_variant),
    ]
    figures_by_variant = {name: variant.model_dump() for name, variant in audit_by_variant.items()}
    figures = audit.model_dump() | {"proxy_features": figures_by_variant}
    return SectionContent("equity", "Equity", _format_headline(audit), blocks, figures)


def _format_headline(audit: EquityAudit) -> str:
    def join_labels(verdict: str, conjunction: str) -> str:
        names = [
            LABEL_BY_ATTRIBUTE[name]
            for name, attribute in audit.attributes.items()
            if attribute.verdict == verdict
        ]
        return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))

    flagged_names = join_labels("disparity", "and")
    labels_by_clause_template = {
        "referrals or risks differ by {} beyond what chance explains": flagged_names,
        "no difference by {} stands clear of noise": join_labels("none found", "or"),
        "there are too few referrals to compare by {}": join_labels("too few", "or"),
    }
    sentence = "; ".join(
        clause.format(names) for clause, names in labels_by_clause_template.items() if names
    )
    return f"{sentence}.".capitalize()


def _format_disparity(disparity: Disparity) -> str:
    finding = DISPARITY_TEXTS_BY_METRIC[disparity.measure][disparity.higher]
    return (
        f'Flagged by {LABEL_BY_ATTRIBUTE[disparity.attribute]}: in the group "{disparity.group}", '
        f"{finding} than among other patients."
    )


def _sort_groups(attribute: AttributeAudit) -> list[str]:
    return sorted(
        attribute.groups, key=lambda name: _BAND_ORDER.index(name) if name in _BAND_ORDER else 0
    )


def _format_estimate(estimate: IntervalEstimate | None, scale: int = 100, unit: str = "%") -> str:
    if estimate is None:
        return SUPPRESSED_MARKER
    numbers = estimate.value, estimate.low, estimate.high
    value, low, high = (f"{number * scale:g}" for number in numbers)
    return f"{value}{unit} ({low} to {high})"


def _build_rate_table(name: str, attribute: AttributeAudit) -> TableBlock:
    rows = [
        [group]
        + [
            _format_estimate(estimate, 1, "")
            if measure == "calibration"
            else _format_estimate(estimate)
            for measure, estimate in attribute.groups[group].items()
        ]
        for group in _sort_groups(attribute)
    ]
    note = "Patients with none recorded are left out."
    if attribute.too_few:
        note = f"Too few referrals to tell: {'; '.join(attribute.too_few)}. {note}"
    header = ["Group", *LABEL_BY_METRIC.values()]
    return TableBlock(f"By {LABEL_BY_ATTRIBUTE[name]}", note, header, rows)


def _build_gap_table(audit: EquityAudit) -> TableBlock:
    rows = []
    for name, label in LABEL_BY_ATTRIBUTE.items():
        if attribute := audit.attributes.get(name):
            gap = _format_estimate(attribute.equalized_odds_gap, unit="")
            rows.append([label.capitalize(), gap, LABEL_BY_VERDICT[attribute.verdict]])
        else:
            finding = "Not in these records" + _format_missing_data_hint(name)
            rows.append([label.capitalize(), "", finding])
    note = (
        "The equalized-odds gap is the largest difference in recall or in false-positive rate, "
        "among the groups with enough referrals to show."
    )
    header = ["By", "Equalized-odds gap, in points", "Finding"]
    return TableBlock("The gaps between groups", note, header, rows)


def _format_missing_data_hint(name: str) -> str:
    return ": it needs ZIP codes and a census table" if name == "poverty" else ""


def _build_proxy_feature_block(audit_by_variant: Mapping[str, EquityAudit]) -> DocumentBlock:
    if len(audit_by_variant) < 2:
        return "No model was in use, so there were no ZIP-level or sickle-cell features to remove."
    rows = []
    for name, attribute in audit_by_variant["with"].attributes.items():
        variant_audits = [variant.attributes[name] for variant in audit_by_variant.values()]
        title = LABEL_BY_ATTRIBUTE[name]
        gaps = (_format_estimate(audit.equalized_odds_gap, unit="") for audit in variant_audits)
        verdicts = (LABEL_BY_VERDICT[audit.verdict] for audit in variant_audits)
        rows.append([f"Equalized-odds gap by {title}, in points", *gaps])
        rows.append([f"Finding by {title}", *verdicts])
        for group in _sort_groups(attribute):
            recalls = [audit.groups[group]["recall"] for audit in variant_audits]
            if any(recalls) and group not in attribute.too_few:
                rows.append([f"Recall, {title}: {group}", *map(_format_estimate, recalls)])
    note = (
        "These features can stand in for race. Both models were trained once, when the period "
        "began, so they differ a little from the monthly models above."
    )
    title = "With and without the ZIP-level and sickle-cell features"
    return TableBlock(title, note, ["Measure", "With", "Without"], rows)


def _plot_recall_by_group(audit: EquityAudit) -> Iterator[PlotBlock]:
    flagged_groups = {
        (disparity.attribute, disparity.group)
        for disparity in audit.disparities
        if disparity.measure == "recall"
    }
    points = []
    for name, attribute in audit.attributes.items():
        for group in _sort_groups(attribute):
            if (recall := attribute.groups[group]["recall"]) and group not in attribute.too_few:
                is_flagged = (name, group) in flagged_groups
                label = f"{AXIS_LABEL_BY_ATTRIBUTE[name]}: {group}{' (flagged)' * is_flagged}"
                color = WARNING_COLOR if is_flagged else ACCENT_COLOR
                points.append(recall.model_dump() | {"group": label, "colour": color})
    if len(points) < 2:
        return
    base_plot = alt.Chart({"values": points}).encode(
        alt.Y("group:N", sort=None, title="Group"), alt.Color("colour:N", scale=None)
    )
    title = "Share of those in need who were referred (%)"
    x_encoding = alt.X("low:Q", title=title, axis=alt.Axis(format=".0%", tickCount=6))
    intervals = base_plot.mark_rule(strokeWidth=2).encode(x_encoding, x2="high:Q")
    markers = base_plot.mark_point(filled=True, size=70, opacity=1).encode(x="value:Q")
    values = [point["value"] for point in points]
    conclusion = (
        "and not all of that spread is chance"
        if flagged_groups
        else "a spread that chance could give"
    )
    yield PlotBlock(
        f"Referrals reached {min(values):.0%} to {max(values):.0%} of those in need, by group, "
        f"{conclusion}",
        (intervals + markers).properties(width=480, height=24 * len(points)),
        "Lines are 95% intervals. Groups with too few referrals to show are left out.",
    )
