"""Test tiers, the Hypothesis profile, and the fixtures that all tests share."""

import os
import sys
import threading
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, settings

from batch.simulator.county import simulate_county, write_table_file
from emsrisk.runtime.servers.kafka_server import run_local_kafka
from emsrisk.runtime.servers.redis_server import run_local_redis
from tests.support.store_harness import StoreHarness

_SERVER_FIXTURES = {"redis_url", "kafka_address"}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test with its tier, unless it declares one."""
    for item in items:
        if any(item.get_closest_marker(tier) for tier in ("unit", "integration", "e2e")):
            continue
        if item.path.parent.name in ("e2e", "contract"):
            item.add_marker("e2e")
        else:
            item.add_marker("integration" if _SERVER_FIXTURES & {*item.fixturenames} else "unit")


@pytest.fixture
def harness(redis_url, tmp_path):
    return StoreHarness(redis_url, tmp_path / "home")


@pytest.fixture(autouse=True)
def original_exception_hooks(monkeypatch):
    """Restore the hooks that `load_settings` replaces, through which pytest detects leaks."""
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)


@pytest.fixture(autouse=True)
def isolated_settings(monkeypatch, tmp_path):
    """Unset the EMSRISK_ variables, and put the home and working directory in `tmp_path`."""
    for name in [name for name in os.environ if name.startswith("EMSRISK_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("EMSRISK_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with run_local_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server.address


@pytest.fixture(scope="session")
def kafka_address(tmp_path_factory):
    with run_local_kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server.address


@pytest.fixture(scope="session")
def county_csv(tmp_path_factory):
    """The paths of history.csv and live.csv (the last 60 days) of a county at scale 0.1."""
    calls = simulate_county(seed=1, scale=0.1, years=2)
    directory = tmp_path_factory.mktemp("county")
    is_live = calls["dispatched_at"] > calls["dispatched_at"].max() - timedelta(days=60)
    write_table_file(calls.filter(~is_live), directory / "history.csv")
    write_table_file(calls.filter(is_live), directory / "live.csv")
    return directory / "history.csv", directory / "live.csv"
