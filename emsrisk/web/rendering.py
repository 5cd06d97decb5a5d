"""Template rendering with autoescaping, template filters, and auditing of patient views."""

from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context as TemplateContext

from emsrisk.web import labels
from emsrisk.web.auth import RequestContext, get_database
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.outcome_scores import POPULATION_OUTCOME_NAME

# Polling requests write at most one audit entry per patient and action in this interval.
_AUDIT_DEDUPLICATION_SECONDS = 3_600
_MAX_AUDIT_ENTRIES_READ = 500

template_environment = Environment(
    loader=PackageLoader("emsrisk.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_template(
    request: Request, template: str, status_code: int = 200, **values: object
) -> HTMLResponse:
    """Render `template` with `values`.

    The date filters require a `timezone` value. `error_message` or `notice` displays a banner.
    """
    context: RequestContext | None = getattr(request.state, "context", None)
    csrf_token = context and context.db.login_sessions.derive_csrf_token(context.session_token)
    common_values = {
        "path": request.url.path,
        "user": context and context.user,
        "form_token": csrf_token,
        "has_population": POPULATION_OUTCOME_NAME in get_database(request).settings.outcomes,
        "error_message": None,
        "notice": None,
    }
    return HTMLResponse(
        template_environment.get_template(template).render(common_values | values), status_code
    )


def build_redirect(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)


def _convert_to_local_datetime(context: TemplateContext, timestamp: float | datetime) -> datetime:
    timezone: tzinfo = context["timezone"]
    return (
        timestamp.astimezone(timezone)
        if isinstance(timestamp, datetime)
        else datetime.fromtimestamp(timestamp, timezone)
    )


@pass_context
def _format_date(context: TemplateContext, timestamp: float | datetime) -> str:
    local_datetime = _convert_to_local_datetime(context, timestamp)
    return f"{local_datetime:%b} {local_datetime.day}, {local_datetime.year}"


@pass_context
def _format_datetime(context: TemplateContext, timestamp: float | datetime) -> str:
    local_datetime = _convert_to_local_datetime(context, timestamp)
    return f"{_format_date(context, timestamp)}, {local_datetime:%H:%M}"


def _format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


template_environment.filters |= {
    "format_date": _format_date,
    "format_datetime": _format_datetime,
    "format_count": _format_count,
}


def render_with_audit(
    context: RequestContext,
    state: SystemState,
    template: str,
    action: str,
    patients: Iterable[str],
    status_code: int = 200,
    **values: object,
) -> Response:
    """Record `action` in the audit log for each of `patients`, then render `template`."""
    audited_patients = set(patients)
    if context.is_background_request:
        audited_patients -= _get_recently_audited_patients(context, action)
    if audited_patients:
        context.db.audit.record_access(context.user.name, action, audited_patients)
    common_values = {"timezone": state.timezone or UTC, "state": state, "labels": labels}
    return render_template(context.request, template, status_code, **common_values, **values)


def _get_recently_audited_patients(context: RequestContext, action: str) -> set[str | None]:
    cutoff = context.db.clock() - _AUDIT_DEDUPLICATION_SECONDS
    entries = context.db.audit.list_actor_entries(context.user.name, _MAX_AUDIT_ENTRIES_READ)
    return {
        entry.patient
        for entry in entries
        if entry.action == action and entry.at.timestamp() > cutoff
    }
