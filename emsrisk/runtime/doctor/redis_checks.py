"""Checks of Redis connectivity, durability and memory."""

from collections.abc import Iterator, Mapping
from typing import Any

from redis import RedisError, ResponseError

from emsrisk.runtime.doctor.results import (
    DiagnosticResult,
    create_failed_result,
    create_ok_result,
    create_skipped_result,
    create_warning_result,
    evaluate_check,
)
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.errors import DataLostError
from emsrisk_core.storage.redis.metadata import MetadataField
from emsrisk_core.storage.redis.session import open_redis
from schemas.errors import UserError
from schemas.settings.root import Settings

_METADATA_FIELDS: tuple[str, ...] = (
    MetadataField.FORMAT_VERSION,
    MetadataField.KEY_FINGERPRINT,
    MetadataField.TIMEZONE,
)
_MEMORY_WARNING_FRACTION = 0.5
_MEMORY_FAILURE_FRACTION = 0.9


def check_redis(settings: Settings) -> tuple[list[DiagnosticResult], dict[str, str]]:
    """Return the results, and the stored metadata that the settings and key checks need."""
    if not settings.redis_url:
        finding = "Redis is not running. `emsrisk up` starts a local server."
        return [create_skipped_result("Redis", finding)], {}
    try:
        with open_redis(settings.redis_url, settings) as client:
            field_values = client.hmget(RedisKey.METADATA, _METADATA_FIELDS)
            metadata = {
                field: value.decode()
                for field, value in zip(_METADATA_FIELDS, field_values, strict=True)
                if value
            }
            return [_check_stored_data(settings, metadata), *_check_durability(client)], metadata
    except UserError as error:
        return [create_failed_result("Redis", "Cannot connect to redis_url.", str(error))], {}
    except (RedisError, OSError) as error:
        finding = f"Redis is not responding ({type(error).__name__})."
        fix = "Start Redis, and verify redis_url and the file paths in the Redis settings."
        return [create_failed_result("Redis", finding, fix)], {}


def _check_stored_data(settings: Settings, metadata: Mapping[str, str]) -> DiagnosticResult:
    if MetadataField.FORMAT_VERSION not in metadata and (settings.home / "in-use").exists():
        return create_failed_result("Redis", "Redis is empty.", str(DataLostError()))
    return create_ok_result("Redis", "Redis is responding.")


def _check_durability(client: Any) -> Iterator[DiagnosticResult]:
    server_info = client.info()
    yield _check_persistence(server_info)
    yield _check_fsync(client)
    yield _check_eviction_policy(server_info)
    yield _check_memory(server_info)


def _check_persistence(server_info: Mapping[str, Any]) -> DiagnosticResult:
    check_name = "Redis persistence"
    if not server_info.get("aof_enabled"):
        fix = _format_config_fix("appendonly", "yes")
        return create_failed_result(check_name, "The append-only file is disabled.", fix)
    if server_info.get("aof_last_write_status") == "err":
        finding = "The last write to the append-only file failed."
        return create_failed_result(check_name, finding, "Free disk space on the Redis host.")
    return create_ok_result(check_name, "The append-only file is enabled.")


def _check_fsync(client: Any) -> DiagnosticResult:
    try:
        policy = client.config_get("appendfsync").get("appendfsync")
    except ResponseError:
        policy = None
    if not policy:
        fix = "Verify with the Redis provider that appendfsync is set to always."
        return create_warning_result("Redis fsync", "CONFIG GET appendfsync is denied.", fix)
    fix = _format_config_fix("appendfsync", "always")
    fix += " Otherwise a power failure loses the latest writes."
    return evaluate_check(
        policy == "always", create_warning_result("Redis fsync", f"appendfsync is {policy}.", fix)
    )


def _check_eviction_policy(server_info: Mapping[str, Any]) -> DiagnosticResult:
    policy = server_info.get("maxmemory_policy")
    fix = _format_config_fix("maxmemory-policy", "noeviction")
    return evaluate_check(
        policy == "noeviction",
        create_failed_result("Redis eviction", f"maxmemory-policy is {policy}.", fix),
    )


def _check_memory(server_info: Mapping[str, Any]) -> DiagnosticResult:
    check_name = "Redis memory"
    if not (limit_bytes := server_info.get("maxmemory") or server_info.get("total_system_memory")):
        return create_skipped_result(check_name, "Redis reports no memory limit.")
    used_fraction = server_info["used_memory"] / limit_bytes
    finding = f"{used_fraction:.0%} of {limit_bytes / 1e6:,.0f} MB is used."
    fix = "Increase maxmemory, or add memory. A backup needs memory for a second copy of the data."
    if used_fraction >= _MEMORY_FAILURE_FRACTION:
        return create_failed_result(check_name, finding, fix)
    if used_fraction >= _MEMORY_WARNING_FRACTION:
        return create_warning_result(check_name, finding, fix)
    return create_ok_result(check_name, finding)


def _format_config_fix(parameter: str, value: str) -> str:
    return f"Run CONFIG SET {parameter} {value}, and set it in the Redis configuration file."
