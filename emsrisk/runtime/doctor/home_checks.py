"""Checks of the settings, the key, disk space and backups."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from batch.jobs.backups import find_latest_backup
from emsrisk.runtime.doctor.results import (
    DiagnosticResult,
    create_failed_result,
    create_ok_result,
    create_skipped_result,
    create_warning_result,
    evaluate_check,
)
from emsrisk_core.storage.backup import read_backup_header
from emsrisk_core.storage.crypto import Keyring
from schemas.errors import UserError
from schemas.settings.root import Settings

_MIN_FREE_DISK_GB = 1
_MAX_BACKUP_AGE_HOURS = 26


def check_settings(settings: Settings, metadata: Mapping[str, str]) -> Iterator[DiagnosticResult]:
    yield create_ok_result("settings", "The settings are valid.")
    valid_names = [f"EMSRISK_{name.upper()}" for name in Settings.model_fields]
    for name in sorted(os.environ):
        if name.startswith("EMSRISK_") and name.upper().partition("__")[0] not in valid_names:
            similar_names = get_close_matches(name, valid_names, n=1, cutoff=0.8)
            fix = (
                f"Did you mean {similar_names[0]}?"
                if similar_names
                else f"Unset {name}, or see docs/reference/settings.md."
            )
            yield create_failed_result("settings", f"{name} is not a setting and is ignored.", fix)
    yield _check_timezone(settings, metadata.get("timezone"))


def _check_timezone(settings: Settings, stored_timezone: str | None) -> DiagnosticResult:
    if stored_timezone and settings.timezone and settings.timezone.key != stored_timezone:
        finding = (
            f"The stored time zone is {stored_timezone}, "
            f"but the timezone setting is {settings.timezone.key}."
        )
        fix = f"Set EMSRISK_TIMEZONE={stored_timezone}."
        return create_failed_result("time zone", finding, fix)
    if timezone := stored_timezone or settings.effective_timezone:
        return create_ok_result("time zone", str(timezone))
    finding = "No time zone is set, so timestamps without a UTC offset are rejected."
    fix = "Set EMSRISK_TIMEZONE to the county's time zone, such as America/New_York."
    return create_warning_result("time zone", finding, fix)


def check_key(settings: Settings, metadata: Mapping[str, str]) -> Iterator[DiagnosticResult]:
    key_path = settings.key_path
    fix = f"Restore the original key to {key_path}."
    expected_fingerprint = metadata.get("key") or _read_latest_backup_header(settings).get("key")
    try:
        if not key_path.exists():
            if expected_fingerprint or (settings.home / "in-use").exists():
                yield create_failed_result("key", f"The key file {key_path} is missing.", fix)
            else:
                yield create_skipped_result("key", "The key is generated at the first start.")
            return
        fingerprint = Keyring.from_file(key_path).fingerprint
        file_mode = key_path.stat().st_mode & 0o777
    except UserError, OSError:
        yield create_failed_result("key", f"The key file {key_path} is invalid or unreadable.", fix)
        return
    finding = f"The file mode of {key_path} is {file_mode:o}."
    yield evaluate_check(
        not file_mode & 0o077,
        create_failed_result("key permissions", finding, f"chmod 600 {key_path}"),
    )
    if not expected_fingerprint:
        finding = "The key exists, but there is no running Redis or backup to verify it against."
        yield create_skipped_result("key", finding)
    elif expected_fingerprint == fingerprint:
        yield create_ok_result("key", "The key matches the data.")
    else:
        yield create_failed_result("key", "The data is encrypted with a different key.", fix)


def check_disk(settings: Settings) -> Iterator[DiagnosticResult]:
    for label, directory in (("home", settings.home), ("backups", settings.backup_directory)):
        check_name = f"disk for {label}"
        existing_path = next(
            path for path in (directory, *directory.parents) if os.access(path, os.F_OK)
        )
        if not (existing_path.is_dir() and os.access(existing_path, os.W_OK)):
            finding = f"{existing_path} is not a writable directory."
            fix = (
                f"Run as the owner of {existing_path}, or configure another directory for {label}."
            )
            yield create_failed_result(check_name, finding, fix)
            continue
        free_gb = shutil.disk_usage(existing_path).free / 1e9
        fix = f"Free disk space at {directory}."
        yield evaluate_check(
            free_gb >= _MIN_FREE_DISK_GB,
            create_failed_result(check_name, f"{free_gb:,.1f} GB is free.", fix),
        )


def check_backups(settings: Settings) -> DiagnosticResult:
    fix = "Run `emsrisk backup`, and verify that the nightly job runs."
    if (age_seconds := get_backup_age_seconds(settings)) is not None:
        age_hours = age_seconds / 3_600
        finding = f"The latest backup is {age_hours:,.0f} hours old."
        return evaluate_check(
            age_hours < _MAX_BACKUP_AGE_HOURS, create_failed_result("backups", finding, fix)
        )
    if path := find_latest_backup(settings):
        return create_failed_result("backups", f"{path} cannot be read.", fix)
    finding = f"There is no backup in {settings.backup_directory}."
    return create_warning_result("backups", finding, fix)


def get_backup_age_seconds(settings: Settings) -> float | None:
    """Return None if the latest backup is missing or unreadable."""
    backup_timestamp = _read_latest_backup_header(settings).get("at")
    return time.time() - backup_timestamp if isinstance(backup_timestamp, float) else None


def _read_latest_backup_header(settings: Settings) -> Mapping[str, object]:
    try:
        return read_backup_header(path) if (path := find_latest_backup(settings)) else {}
    except UserError, OSError:
        return {}
