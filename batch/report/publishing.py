"""Builds the report from the database and stores it for the web application."""

from collections.abc import Callable

import structlog

from batch.evaluation.documents.rendering import render_report_formats
from batch.report.composition import (
    SECTION_DEFINITION_BY_KEY,
    compose_report,
    convert_to_local_date,
)
from batch.report.input_loading import load_input_from_database
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.reports import RenderedSection, Report

# These sections need a backtest, which takes longer than the rest of the nightly job.
BACKTEST_SECTION_KEYS = ("quality", "equity", "savings")
PENDING_SECTION_MESSAGE = (
    "This section replays a year of history, which takes about a minute. The nightly schedule "
    "adds it after each run; to add it now, run `emsrisk report --live`."
)


def publish_report(
    db: Database, is_simulated: bool, report_progress: Callable[[str], object] = str
) -> Report:
    report = compose_report(load_input_from_database(db, is_simulated), report_progress)
    db.reports.save_report(report, render_report_formats(report))
    return report


def refresh_report(db: Database) -> None:
    """Rebuild the sections outside BACKTEST_SECTION_KEYS. Log errors instead of raising them."""
    try:
        previous_report = db.reports.load_report()
        report_input = load_input_from_database(db, is_simulated=False)
        as_of = convert_to_local_date(report_input, report_input.dataset.as_of)
        prebuilt_sections = {
            key: RenderedSection(
                title=SECTION_DEFINITION_BY_KEY[key].title,
                as_of=as_of,
                needs=PENDING_SECTION_MESSAGE,
            )
            for key in BACKTEST_SECTION_KEYS
        }
        if previous_report:
            prebuilt_sections |= {
                key: previous_report.sections[key]
                for key in BACKTEST_SECTION_KEYS
                if previous_report.sections[key].needs != PENDING_SECTION_MESSAGE
            }
        report = compose_report(report_input, prebuilt_sections=prebuilt_sections)
        report.simulated |= bool(previous_report and previous_report.simulated)
        db.reports.save_report(report, render_report_formats(report))
    except Exception:
        logger = structlog.get_logger()
        logger.exception("the report failed; run `emsrisk report --live` for details")
