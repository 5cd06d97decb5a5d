import json

import pytest
from typer.testing import CliRunner

from batch.datasets.date_range import format_outlier_note
from emsrisk.cli.app import app
from tests.support.events import make_call_events, write_events_csv

pytestmark = pytest.mark.slow

# The last call is on 2025-02-28.
EVENTS = [
    event
    for index in range(40)
    for event in make_call_events(f"P{index}", range(-1 - index, -700, -20 - 10 * index))
]
OUTLIER_EVENTS = [*make_call_events("P1", [200]), *make_call_events("Outlier", [300])]


@pytest.mark.parametrize(
    "command",
    [
        "backtest",
        "backtest --from 2025-01-01 --until 2025-03-01",
        "backtest --from 2025-01-01 --until 2025-12-27",
        "report",
    ],
)
def test_late_outliers_only_add_note(command, tmp_path):
    def run_command(events):
        path = write_events_csv(tmp_path / "calls.csv", events)
        result = CliRunner().invoke(app, [*command.split(), str(path), "--json"])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    expected = run_command(EVENTS)
    expected["notes"].append(format_outlier_note(2))
    assert run_command(EVENTS + OUTLIER_EVENTS) == expected
