"""Supervisor routes for a patient's access log, opt-out and erasure."""

from datetime import UTC
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response

from emsrisk.web.auth import RequestContext, SupervisorContext
from emsrisk.web.rendering import build_redirect, render_template
from emsrisk_core.services.duplicates import load_identities
from emsrisk_core.services.privacy import (
    erase_patient,
    get_access_log,
    has_records,
    is_erased,
    record_opt_out,
    revoke_opt_out,
)
from schemas.cases import CaseStatus

router = APIRouter(prefix="/patients/{pseudonym}/privacy")

_MAX_ACCESS_LOG_ENTRIES = 200
_ERASURE_CONFIRMATION_TEXT = "erase"


@router.get("")
def get_privacy_page(context: SupervisorContext, pseudonym: str) -> Response:
    return _render_privacy_page(context, _resolve_patient_or_404(context, pseudonym))


@router.post("/opt-out")
def post_opt_out(
    context: SupervisorContext, pseudonym: str, undo: Annotated[bool, Form()] = False
) -> Response:
    patient = _resolve_patient_or_404(context, pseudonym)
    (revoke_opt_out if undo else record_opt_out)(context.db, context.user.name, patient)
    return build_redirect(f"/patients/{patient}/privacy")


@router.post("/erase")
def post_erasure(
    context: SupervisorContext, pseudonym: str, confirm: Annotated[str, Form()] = ""
) -> Response:
    patient = _resolve_patient_or_404(context, pseudonym)
    if confirm.strip().casefold() != _ERASURE_CONFIRMATION_TEXT:
        return _render_privacy_page(
            context, patient, f"Nothing was erased. To go ahead, type {_ERASURE_CONFIRMATION_TEXT}."
        )
    erase_patient(context.db, context.user.name, patient)
    return build_redirect(f"/patients/{patient}/privacy")


def _resolve_patient_or_404(context: RequestContext, pseudonym: str) -> str:
    db = context.db
    patient = (
        pseudonym if is_erased(db, pseudonym) else db.aliases.resolve_pseudonyms([pseudonym])[0]
    )
    if (
        has_records(db, patient)
        or db.journal.list_patient_entries(patient)
        or is_erased(db, patient)
    ):
        return patient
    raise HTTPException(404)


def _render_privacy_page(
    context: RequestContext, patient: str, error_message: str | None = None
) -> Response:
    db = context.db
    is_patient_erased = is_erased(db, patient)
    if not is_patient_erased:
        db.audit.record_access(context.user.name, "opened the privacy page", [patient])
    [(record, call_count)] = load_identities(db, [patient])
    case = db.cases.get_case(patient)
    access_entries = get_access_log(db, patient, _MAX_ACCESS_LOG_ENTRIES + 1)
    return render_template(
        context.request,
        "privacy.html",
        400 if error_message else 200,
        timezone=db.metadata.load_state().timezone or UTC,
        error_message=error_message,
        patient=patient,
        is_patient_erased=is_patient_erased,
        record=record,
        call_count=call_count,
        opted_out_at=case.since if case.status is CaseStatus.OPTED_OUT else None,
        access_entries=access_entries[:_MAX_ACCESS_LOG_ENTRIES],
        has_more=len(access_entries) > _MAX_ACCESS_LOG_ENTRIES,
    )
