"""Installs from the wheel and from the git URL's HEAD, with the latest dependencies.

`make check-install` runs these tests. The `installation` marker excludes them from `make test`.
"""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.support.cli_runner import CliRunner
from tests.support.events import make_event, write_events_csv

pytestmark = pytest.mark.installation

REPOSITORY_ROOT = Path(__file__).parents[2]
UV_EXECUTABLE = Path(sys.executable).with_name("uv")
SHIPPED_PACKAGES = {"emsrisk", "stream", "batch", "emsrisk_core", "schemas"}


def run_subprocess(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def virtual_environment(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    source = f"git+{REPOSITORY_ROOT.as_uri()}"
    if request.param == "wheel":
        run_subprocess(
            UV_EXECUTABLE,
            "build",
            "--wheel",
            "--out-dir",
            directory,
            REPOSITORY_ROOT,
            cwd=directory,
        )
        [source] = directory.glob("*.whl")
    run_subprocess(UV_EXECUTABLE, "venv", "--python", sys.executable, "env", cwd=directory)
    run_subprocess(
        UV_EXECUTABLE, "pip", "install", "--python", "env", "--upgrade", source, cwd=directory
    )
    return directory / "env"


@pytest.fixture
def cli(virtual_environment, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return CliRunner(tmp_path / "home", virtual_environment / "bin" / "emsrisk")


@pytest.fixture
def site_packages(virtual_environment):
    [directory] = virtual_environment.glob("lib/*/site-packages")
    return directory


def test_distribution_contains_only_shipped_packages(site_packages):
    [distribution] = distributions(name="emsrisk", path=[str(site_packages)])
    top_level_names = {path.parts[0] for path in distribution.files}
    # ".." is the first path component of the console script in bin/.
    package_names = top_level_names - {"..", f"emsrisk-{distribution.version}.dist-info"}
    assert package_names == SHIPPED_PACKAGES


def test_package_data_files_are_installed(site_packages):
    command = ["git", "ls-tree", "-r", "--name-only", "HEAD", *SHIPPED_PACKAGES]
    tracked_names = run_subprocess(*command, cwd=REPOSITORY_ROOT).splitlines()
    paths = [Path(name) for name in tracked_names if not name.endswith(".py")]
    assert {".html", ".css", ".lua", ".sql", ".yml"} <= {path.suffix for path in paths}
    assert [path for path in paths if not (site_packages / path).is_file()] == []


def test_alert_rules_are_installed_in_servers_package(site_packages):
    installed_rules = site_packages / "emsrisk/runtime/servers/rules.yml"
    assert installed_rules.read_text() == (REPOSITORY_ROOT / "ops/prometheus/rules.yml").read_text()


def test_pandas_and_pyarrow_are_not_installed(site_packages):
    names = {distribution.name.lower() for distribution in distributions(path=[str(site_packages)])}
    assert "polars" in names
    assert names.isdisjoint({"pandas", "pyarrow"})


@pytest.mark.parametrize("options", [[], ["--kafka", "local"]], ids=["embedded", "kafka"])
def test_demo_shows_referral_and_stops_all_processes(cli, options):
    assert cli.run_demo_until_referral(*options) == []


@pytest.mark.parametrize("study", ["medicaid", "return72"])
def test_study_without_extra_prints_install_command(cli, study, tmp_path):
    calls_path = write_events_csv(tmp_path / "calls.csv", [make_event(1)])
    message = " ".join(
        cli.run_command("study", study, calls_path, expect_success=False).stderr.split()
    )
    assert "pip install" in message
    assert "[studies]" in message
