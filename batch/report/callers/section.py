"""Builds the callers section, which compares super users with other patients."""

from collections.abc import Iterator

import altair as alt
import numpy as np

from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    NEUTRAL_COLOR,
    DocumentBlock,
    InsufficientDataError,
    PlotBlock,
    SectionContent,
    TableBlock,
)
from batch.evaluation.suppression import format_suppressed_value
from batch.report.callers.geography import build_geography_blocks, count_super_users_by_zip
from batch.report.callers.profiles import (
    CALL_SAMPLE_SIZE,
    TRAIT_NAMES,
    PhraseComparison,
    TraitComparison,
    compare_phrases,
    compare_traits,
)
from batch.report.inputs import ReportInput
from emsrisk_core.domain.features.labels import compute_super_user_timestamps
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE

_GROUP_LABELS = ["Super users", "Everyone else"]
_GROUP_COLOR_ENCODING = alt.Color("group:N", title=None).scale(
    domain=_GROUP_LABELS, range=[ACCENT_COLOR, NEUTRAL_COLOR]
)


def build_callers_section(report_input: ReportInput) -> SectionContent:
    histories = report_input.dataset.histories
    rule = report_input.dataset.context.super_user
    call_counts = np.diff(histories.row_offsets)
    is_super_user = (
        compute_super_user_timestamps(histories, report_input.dataset.context) != MAX_TIMESTAMP
    )
    definition = (
        f"A super user has made {rule.calls_in_calendar_year} or more calls in a calendar year, "
        f"or {rule.calls_in_three_years} or more in three years."
    )
    super_user_count = int(is_super_user.sum())
    patient_count = int((call_counts > 0).sum())
    if min(super_user_count, patient_count - super_user_count) < MIN_CELL_SIZE:
        raise InsufficientDataError(
            f"This needs at least {MIN_CELL_SIZE} super users, and as many other patients. "
            f"{definition} Give a longer history."
        )
    super_user_call_count = call_counts[is_super_user].sum()
    patient_share = super_user_count / patient_count
    call_share = float(super_user_call_count / call_counts.sum())
    trait_comparisons = compare_traits(report_input, is_super_user)
    phrase_comparisons = compare_phrases(report_input, is_super_user)
    count_by_zip = count_super_users_by_zip(histories, is_super_user)
    blocks: list[DocumentBlock] = [
        f"{definition} Of {patient_count:,} patients, {super_user_count:,} did so "
        "at some time in this period. "
        f"They made {super_user_call_count:,} of the {call_counts.sum():,} calls.",
        _plot_call_shares(patient_share, call_share),
        *_build_trait_blocks(trait_comparisons),
        _build_phrase_block(phrase_comparisons),
        *build_geography_blocks(count_by_zip, super_user_count, report_input.settings.geojson),
    ]
    headline = (
        f"{super_user_count:,} super users, the most frequent callers, "
        f"are {patient_share:.1%} of patients and made {call_share:.0%} of all calls."
    )
    figures = {
        "patients": patient_count,
        "calls": int(call_counts.sum()),
        "super_users": super_user_count,
        "share_of_patients": patient_share,
        "share_of_calls": call_share,
        "traits": [trait._asdict() for trait in trait_comparisons],
        "phrases": [phrase._asdict() for phrase in phrase_comparisons],
        "super_users_by_zip": {f"{code:05}": count for code, count in count_by_zip.items()},
    }
    return SectionContent("callers", "Who calls", headline, blocks, figures)


def _plot_call_shares(patient_share: float, call_share: float) -> PlotBlock:
    rows = [
        {"of": name, "group": group, "share": share}
        for name, super_user_share in (("Patients", patient_share), ("Calls", call_share))
        for group, share in zip(
            _GROUP_LABELS, (super_user_share, 1 - super_user_share), strict=True
        )
    ]
    bars = (
        alt.Chart({"values": rows}, height=alt.Step(30))
        .mark_bar()
        .encode(
            alt.X("share:Q", title="Share of the total (%)").axis(format="%", tickCount=5),
            alt.Y("of:N", title=None, sort=None),
            _GROUP_COLOR_ENCODING,
            alt.Order("group:N", sort="descending"),
        )
    )
    return PlotBlock(f"{patient_share:.1%} of patients made {call_share:.0%} of the calls", bars)


def _build_trait_blocks(trait_comparisons: list[TraitComparison]) -> Iterator[DocumentBlock]:
    if trait_comparisons:
        rows = [
            (
                f"{trait.trait}: {trait.group}",
                format_suppressed_value(trait.super_users, ".1%"),
                format_suppressed_value(trait.others, ".1%"),
            )
            for trait in trait_comparisons
        ]
        note = "The share of each group's patients, by what was last recorded of them."
        yield TableBlock("Super users beside everyone else", note, ["", *_GROUP_LABELS], rows)
    recorded_traits = {trait.trait for trait in trait_comparisons}
    if missing_traits := [name.lower() for name in TRAIT_NAMES if name not in recorded_traits]:
        yield (
            f"The records say nothing of {', '.join(missing_traits)}. "
            "If the export has such columns, name them with --map."
        )


def _build_phrase_block(phrase_comparisons: list[PhraseComparison]) -> DocumentBlock:
    if not phrase_comparisons:
        return (
            "No phrase sets super users' calls apart. The search needs a dispatch reason, "
            "complaint or impression, and a phrase that is used of many patients."
        )
    rows = [
        {"phrase": phrase.text, "group": group, "share": share}
        for phrase in phrase_comparisons
        for group, share in zip(_GROUP_LABELS, (phrase.super_users, phrase.others), strict=True)
        if share is not None
    ]
    bars = (
        alt.Chart({"values": rows}, height=alt.Step(11))
        .mark_bar()
        .encode(
            alt.X("share:Q", title="Calls that mention it (% of the group's calls)").axis(
                format=".0%", tickMinStep=0.01
            ),
            alt.Y("phrase:N", title="Phrase", sort=None),
            alt.YOffset("group:N", sort=_GROUP_LABELS),
            _GROUP_COLOR_ENCODING,
        )
    )
    return PlotBlock(
        f'"{phrase_comparisons[0].text.capitalize()}" sets super users\' calls apart most clearly',
        bars,
        f"Dispatch reasons, complaints and impressions, in up to {CALL_SAMPLE_SIZE:,} calls "
        "drawn from each group. A missing bar is of too few patients to show.",
    )
