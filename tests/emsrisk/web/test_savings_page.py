from datetime import date

import pytest

from emsrisk_core.storage.redis.reports import RenderedSection, Report
from tests.support.web_client import WebClient, serve_web_app

GUILFORD_ASSUMPTIONS = {
    "transport": 1500,
    "diversion": 0,
    "overhead": 0,
    "benefits": 0,
    "engagement": 100,
    "reduction": 50,
}
SAVINGS_FIGURES = {
    "volumes": {"places": [0, 88, 132], "calls": [0, 309, 408]},
    "basis": "Test basis.",
}


def save_savings_report(db, **section_fields):
    today = date(2025, 1, 1)
    sections = {"savings": RenderedSection(title="Savings", as_of=today, **section_fields)}
    report = Report(first=today, as_of=today, timezone="UTC", simulated=True, sections=sections)
    db.reports.save_report(report, {})


@pytest.fixture
def supervisor(harness):
    with serve_web_app(harness.db) as url:
        yield WebClient(harness.db, url, "supervisor")


def test_savings_page_explains_missing_report_data(harness, supervisor):
    assert "emsrisk report --live" in supervisor.get("/savings").text
    save_savings_report(harness.db, needs="Export more history.")
    assert "Export more history." in supervisor.get("/savings").text


def test_savings_page_applies_assumptions_and_rejects_invalid_values(harness, supervisor):
    save_savings_report(harness.db, figures=SAVINGS_FIGURES)
    page = supervisor.get("/savings", params=GUILFORD_ASSUMPTIONS).text
    assert "worth $232,000: net savings of $157,000" in page
    assert "simulated" in page
    page = supervisor.get("/savings", params=GUILFORD_ASSUMPTIONS | {"workers": 3}).text
    assert "worth $306,000" in page
    assert "Your figure" not in supervisor.get("/savings", params={"reduction": "33.33"}).text
    for name, text, expected_message in [
        ("engagement", "101", "Clients who take part: give a number from 0 to 100"),
        ("salary", "nan", "salary: give a number"),
        ("transport", '"><b>', "Transport, a call: give a number"),
        ("workers", "0", "Workers: give a whole number"),
        ("workers", "4", "knows the calls for up to 132"),
    ]:
        response = supervisor.get("/savings", params={name: text})
        assert (response.status_code, expected_message in response.text) == (400, True), name
        assert "<b>" not in response.text
