"""Loads the Prometheus alert rules and the Grafana dashboard panels."""

import json
from pathlib import Path

import yaml

OPS_DIRECTORY = Path(__file__).parents[2] / "ops"


def load_alert_rules():
    rule_groups = yaml.safe_load((OPS_DIRECTORY / "prometheus/rules.yml").read_text())["groups"]
    return [rule for group in rule_groups for rule in group["rules"]]


def load_dashboard_panels():
    paths = sorted((OPS_DIRECTORY / "grafana/dashboards").glob("*.json"))
    return [panel for path in paths for panel in json.loads(path.read_text())["panels"]]
