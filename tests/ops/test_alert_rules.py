import shutil
import subprocess

import pytest

from tests.support.monitoring import OPS_DIRECTORY

pytestmark = pytest.mark.skipif(
    not shutil.which("promtool"), reason="promtool is not on PATH; conda-forge's build lacks it"
)


def run_promtool(*arguments):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_prometheus_config_is_valid():
    run_promtool("check", "config", OPS_DIRECTORY / "prometheus/prometheus.yml")


@pytest.mark.parametrize("group", ["pipeline", "upkeep", "models"])
def test_alert_rules_pass_promtool_tests(group):
    run_promtool("test", "rules", OPS_DIRECTORY / f"prometheus/tests/{group}.yml")
