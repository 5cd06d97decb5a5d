"""Outputs of the commands that need no services, with default settings."""

import hashlib
import shutil

import pytest

from tests.contract.driver import Installation, map_concurrently
from tests.contract.snapshots import assert_matches_snapshot, normalize_output, read_csv_rows

COMMAND_BY_NAME = {
    "report": "report calls.csv",
    "backtest": "backtest calls.csv --from 2025-09-01 --until 2025-11-01 --horizon 30 --places 12"
    " --referrals backtest.csv",
    "rank": "rank calls.csv --top 8 --out rank.csv",
    "check": "check calls.csv irregular.csv hospital.jsonl",
}
# One row each: visit, duplicate, unidentified, skipped, rejected.
IRREGULAR_CSV = """\
incident_id,dispatched_at,patient_id,disposition
X1,2025-06-01 10:00,P1,Transported
X1,2025-06-01 10:00,P1,Transported
X2,2025-06-02 10:00,,Transported
X3,2025-06-03 10:00,P1,Cancelled
X4,not a time,P1,Transported
"""


@pytest.fixture(scope="module")
def outputs_by_name(county_directory, tmp_path_factory):
    """Map each key of COMMAND_BY_NAME to its `--json` output and the rows of its output CSV."""
    directory = tmp_path_factory.mktemp("offline")
    shutil.copytree(county_directory, directory, dirs_exist_ok=True)
    (directory / "irregular.csv").write_text(IRREGULAR_CSV)

    def capture_output(name):
        output = {"json": Installation(directory).run_json(*COMMAND_BY_NAME[name].split())}
        if (csv_path := directory / f"{name}.csv").exists():
            output["csv"] = read_csv_rows(csv_path)
        return name, normalize_output(output)

    return dict(map_concurrently(capture_output, COMMAND_BY_NAME))


def test_simulated_files_match_snapshot(county_directory):
    """The other snapshots depend on these inputs, so investigate a failure here first."""
    digest_by_file_name = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(county_directory.iterdir())
        if path.is_file()
    }
    assert_matches_snapshot("simulate", digest_by_file_name)


@pytest.mark.parametrize("name", COMMAND_BY_NAME)
def test_command_output_matches_snapshot(outputs_by_name, name):
    assert_matches_snapshot(name, outputs_by_name[name])
