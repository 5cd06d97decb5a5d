"""The result of one diagnostic check, and its constructors."""

from typing import Literal

from pydantic import BaseModel


class DiagnosticResult(BaseModel):
    check: str
    result: Literal["ok", "skipped", "warning", "failed"]
    found: str
    fix: str | None = None


def create_ok_result(check_name: str, finding: str) -> DiagnosticResult:
    return DiagnosticResult(check=check_name, result="ok", found=finding)


def create_skipped_result(check_name: str, finding: str) -> DiagnosticResult:
    return DiagnosticResult(check=check_name, result="skipped", found=finding)


def create_warning_result(check_name: str, finding: str, fix: str) -> DiagnosticResult:
    return DiagnosticResult(check=check_name, result="warning", found=finding, fix=fix)


def create_failed_result(check_name: str, finding: str, fix: str) -> DiagnosticResult:
    return DiagnosticResult(check=check_name, result="failed", found=finding, fix=fix)


def evaluate_check(has_passed: bool, failure: DiagnosticResult) -> DiagnosticResult:
    """Return `failure` if `has_passed` is False, otherwise an "ok" result with its finding."""
    return create_ok_result(failure.check, failure.found) if has_passed else failure
