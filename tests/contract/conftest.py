import pytest

from tests.contract.driver import Installation


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


@pytest.fixture(scope="session")
def county_directory(tmp_path_factory):
    """A directory with calls.csv and hospital.jsonl. Scale 0.03 suffices to train a model."""
    directory = tmp_path_factory.mktemp("contract_county")
    options = ["--seed", 1, "--scale", 0.03, "--years", 2, "--hospital", "hospital.jsonl"]
    Installation(directory).run_command("simulate", "calls.csv", *options)
    return directory
