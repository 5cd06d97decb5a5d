"""`emsrisk doctor` against a real Redis server."""

import pytest

from emsrisk.runtime.doctor.diagnostics import run_diagnostics


def collect_problems():
    """Return the warnings and failures by check name, excluding the "backups" check."""
    return {
        check.check: check.result
        for check in run_diagnostics().checks
        if check.fix and check.check != "backups"
    }


@pytest.fixture
def healthy_database(harness, redis_url, monkeypatch):
    monkeypatch.setenv("EMSRISK_REDIS_URL", redis_url)
    assert collect_problems() == {}
    return harness.db


@pytest.mark.parametrize(
    ("parameter", "value", "expected_problems"),
    [
        ("maxmemory-policy", "allkeys-lru", {"Redis eviction": "failed"}),
        ("appendfsync", "everysec", {"Redis fsync": "warning"}),
        ("appendonly", "no", {"Redis persistence": "failed"}),
        ("maxmemory", "1000", {"Redis memory": "failed"}),
    ],
)
def test_doctor_reports_non_durable_redis_config(
    healthy_database, parameter, value, expected_problems
):
    client = healthy_database.redis
    original_value = client.config_get(parameter)[parameter]
    client.config_set(parameter, value)
    try:
        assert collect_problems() == expected_problems
    finally:
        client.config_set(parameter, original_value)


def test_doctor_warns_when_config_command_is_denied(healthy_database, redis_url, monkeypatch):
    healthy_database.redis.execute_command("ACL SETUSER managed on >secret ~* +@all -config")
    monkeypatch.setenv("EMSRISK_REDIS_URL", f"redis://managed:secret@{redis_url.split('@')[1]}")
    assert collect_problems() == {"Redis fsync": "warning"}


def test_doctor_reports_invalid_key_without_generating_key(healthy_database):
    key_path = healthy_database.settings.key_path
    key_path.chmod(0o644)
    key_path.write_text("ab" * 32)
    assert collect_problems() == {"key": "failed", "key permissions": "failed"}
    key_path.unlink()
    assert collect_problems() == {"key": "failed"}
    assert not key_path.exists()


def test_doctor_reports_unknown_variable_timezone_mismatch_and_data_loss(
    healthy_database, monkeypatch
):
    monkeypatch.setenv("EMSRISK_KAFAK", "local")
    monkeypatch.setenv("EMSRISK_TIMEZONE", "Asia/Tokyo")
    assert collect_problems() == {"settings": "failed", "time zone": "failed"}
    assert "Did you mean EMSRISK_KAFKA?" in [check.fix for check in run_diagnostics().checks]
    healthy_database.redis.flushall()
    assert collect_problems()["Redis"] == "failed"
