"""Fixtures of the end-to-end tests."""

import pytest

from tests.support.cli_runner import CliRunner


@pytest.fixture
def cli(tmp_path):
    return CliRunner(tmp_path / "home")
