"""Global options, startup imports and help text of the `emsrisk` command."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from emsrisk.cli.app import app
from emsrisk_core.storage.format_version import FORMAT_VERSION

PYPROJECT_PATH = Path(__file__).parents[3] / "pyproject.toml"
SLOW_IMPORT_PACKAGES = {"numpy", "polars", "sklearn", "redis", "kafka", "fastapi"}
IMPORT_LISTING_SCRIPT = """
import atexit, sys
from emsrisk.cli.app import main

atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def iter_commands(command):
    yield command
    for subcommand in getattr(command, "commands", {}).values():
        yield from iter_commands(subcommand)


@pytest.mark.e2e
def test_version_prints_release_and_storage_format_without_home(tmp_path, monkeypatch):
    monkeypatch.setenv("EMSRISK_HOME", str(tmp_path / "missing"))
    release = tomllib.loads(PYPROJECT_PATH.read_text())["project"]["version"]
    result = run_python("-m", "emsrisk", "--version")
    assert result.stdout == f"emsrisk {release} (storage format {FORMAT_VERSION})\n"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.e2e
@pytest.mark.parametrize("arguments", ["--help", "--version", "backtest --help"])
def test_help_and_version_do_not_import_slow_packages(arguments):
    result = run_python("-c", IMPORT_LISTING_SCRIPT, *arguments.split())
    imported_modules = set(result.stderr.split())
    assert "typer" in imported_modules
    assert imported_modules & SLOW_IMPORT_PACKAGES == set()


def test_every_command_and_visible_parameter_has_help():
    for command in iter_commands(get_command(app)):
        assert command.help, command.name
        for parameter in command.params:
            assert parameter.hidden or parameter.help, (command.name, parameter.name)
