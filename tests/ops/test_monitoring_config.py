import re
from pathlib import Path

import pytest
import yaml

from schemas.metrics import METRIC_DEFINITIONS
from tests.support.monitoring import OPS_DIRECTORY, load_alert_rules, load_dashboard_panels

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
METRIC_NAMES = {metric.name for metric in METRIC_DEFINITIONS}


def find_metric_names(text):
    return {name.removesuffix("_bucket") for name in re.findall(r"emsrisk_\w+", text)}


def test_metrics_reference_lists_exactly_the_defined_metrics():
    assert find_metric_names((DOCS_DIRECTORY / "reference/metrics.md").read_text()) == METRIC_NAMES


def test_rules_and_panels_reference_only_defined_metrics():
    assert find_metric_names(f"{load_alert_rules()} {load_dashboard_panels()}") <= METRIC_NAMES


def test_every_panel_has_unit():
    assert all(panel["fieldConfig"]["defaults"]["unit"] for panel in load_dashboard_panels())


@pytest.mark.parametrize("rule", load_alert_rules(), ids=lambda rule: rule["alert"])
def test_alert_has_duration_severity_summary_and_runbook_entry(rule):
    assert rule["for"]
    assert rule["labels"]["severity"] in ("warning", "critical")
    assert rule["annotations"]["summary"]
    assert rule["annotations"]["runbook"] == f"docs/operations/runbook.md#{rule['alert'].lower()}"
    assert f"\n## {rule['alert']}\n" in (DOCS_DIRECTORY / "operations/runbook.md").read_text()


def test_every_alert_has_firing_and_non_firing_test_case():
    tested_alert_states = {
        (check["expr"].split('"')[1], bool(check["exp_samples"]))
        for path in (OPS_DIRECTORY / "prometheus/tests").glob("*.yml")
        for test in yaml.safe_load(path.read_text())["tests"]
        for check in test["promql_expr_test"]
    }
    assert tested_alert_states == {
        (rule["alert"], is_firing) for rule in load_alert_rules() for is_firing in (True, False)
    }
