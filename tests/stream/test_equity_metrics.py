import math
from datetime import date

from batch.report.equity.rendering import build_audit_section
from emsrisk_core.storage.redis.reports import RenderedSection, Report
from schemas.settings.county import SuperUserSettings
from tests.batch.report.test_equity import audit_confusion_counts
from tests.support.metric_samples import get_metric_value


def test_equity_metrics_come_from_latest_report_and_are_nan_if_unknown(harness):
    assert math.isnan(get_metric_value(harness, "disparity", attribute="race"))
    section = build_audit_section(
        audit_confusion_counts(A=(60, 140, 20, 780), B=(20, 180, 40, 760)), {}, SuperUserSettings()
    )
    report_date = date(2025, 1, 1)
    sections_by_name = {
        "equity": RenderedSection(title="Equity", as_of=report_date, figures=section.figures)
    }
    report = Report(
        first=report_date,
        as_of=report_date,
        timezone="UTC",
        simulated=True,
        sections=sections_by_name,
    )
    harness.db.reports.save_report(report, {})
    assert get_metric_value(harness, "disparity", attribute="race") == 1
    race_gap = get_metric_value(harness, "equalized_odds_gap", attribute="race", estimate="value")
    age_gap = get_metric_value(harness, "equalized_odds_gap", attribute="age", estimate="value")
    assert race_gap == 0.2
    assert math.isnan(age_gap)
