"""`emsrisk doctor`: runs all checks. They are read-only and do not require a running system."""

from pydantic import BaseModel

from emsrisk.runtime.discovery import find_running_instance
from emsrisk.runtime.doctor.home_checks import check_backups, check_disk, check_key, check_settings
from emsrisk.runtime.doctor.kafka_checks import check_kafka
from emsrisk.runtime.doctor.redis_checks import check_redis
from emsrisk.runtime.doctor.results import DiagnosticResult, create_failed_result
from emsrisk.runtime.settings_loader import load_settings
from schemas.errors import UserError


class DiagnosticReport(BaseModel):
    ok: bool
    checks: list[DiagnosticResult]


def run_diagnostics() -> DiagnosticReport:
    try:
        settings = load_settings()
    except UserError as error:
        result = create_failed_result("settings", "The settings cannot be loaded.", str(error))
        return DiagnosticReport(ok=False, checks=[result])
    if instance := find_running_instance(settings):
        overrides = {
            "redis_url": instance.redis_url,
            "kafka": instance.kafka,
            "topics": instance.topics,
        }
        settings = settings.model_copy(update=overrides)
    redis_results, metadata = check_redis(settings)
    checks = [
        *check_settings(settings, metadata),
        *check_key(settings, metadata),
        *redis_results,
        *check_kafka(settings),
        *check_disk(settings),
        check_backups(settings),
    ]
    return DiagnosticReport(ok=all(check.result != "failed" for check in checks), checks=checks)
