"""Builds and renders the report's sections in order."""

from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import NamedTuple

from batch.evaluation.documents.blocks import InsufficientDataError, SectionContent
from batch.evaluation.documents.rendering import render_blocks
from batch.report.callers.section import build_callers_section
from batch.report.effect.section import build_effect_section
from batch.report.equity.section import build_equity_section
from batch.report.inputs import ReportInput
from batch.report.quality.section import build_quality_section
from batch.report.savings.section import build_savings_section
from emsrisk_core.storage.redis.reports import RenderedSection, Report


class SectionDefinition(NamedTuple):
    title: str
    build_section: Callable[[ReportInput], SectionContent]


SECTION_DEFINITION_BY_KEY = {
    "callers": SectionDefinition("Who calls", build_callers_section),
    "quality": SectionDefinition("How good the referrals are", build_quality_section),
    "equity": SectionDefinition("Equity", build_equity_section),
    "savings": SectionDefinition("Savings and staffing", build_savings_section),
    "effect": SectionDefinition("Is it working?", build_effect_section),
}


def compose_report(
    report_input: ReportInput,
    report_progress: Callable[[str], object] = str,
    prebuilt_sections: Mapping[str, RenderedSection] | None = None,
) -> Report:
    """Return the report. Sections in `prebuilt_sections` are reused instead of rebuilt."""
    section_by_key = {}
    for key, definition in SECTION_DEFINITION_BY_KEY.items():
        report_progress(f"Reporting: {definition.title}")
        section_by_key[key] = (prebuilt_sections or {}).get(key) or _render_section(
            definition, report_input
        )
    return Report(
        first=convert_to_local_date(
            report_input, int(report_input.dataset.histories.timestamps.min())
        ),
        as_of=convert_to_local_date(report_input, report_input.dataset.as_of),
        timezone=str(report_input.dataset.context.timezone),
        simulated=report_input.is_simulated,
        sections=section_by_key,
    )


def convert_to_local_date(report_input: ReportInput, timestamp: int) -> date:
    return datetime.fromtimestamp(timestamp, report_input.dataset.context.timezone).date()


def _render_section(definition: SectionDefinition, report_input: ReportInput) -> RenderedSection:
    as_of = convert_to_local_date(report_input, report_input.dataset.as_of)
    try:
        section = definition.build_section(report_input)
    except InsufficientDataError as error:
        return RenderedSection(title=definition.title, as_of=as_of, needs=str(error))
    return RenderedSection(
        title=section.title,
        as_of=as_of,
        headline=section.headline,
        figures=section.figures,
        html=render_blocks(section.key, section.blocks),
    )
