"""The patient page, and the forms that update or undo changes to the patient's case."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Query, Response

from emsrisk.web.auth import RequestContext, StaffContext
from emsrisk.web.case_form import (
    MAX_NOTE_LENGTH,
    UNASSIGNED,
    CaseUpdateForm,
    apply_case_update,
    get_allowed_statuses,
)
from emsrisk.web.patient_cards import PatientCard, load_patient_cards
from emsrisk.web.rendering import build_redirect, render_with_audit
from emsrisk.web.risk_trend import compute_risk_trend
from emsrisk.web.score_drivers import compute_score_drivers
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.record import ClinicalData, Record
from emsrisk_core.domain.referrals.cases import SNOOZE_DAYS
from emsrisk_core.domain.referrals.status_text import explain_referral_status
from emsrisk_core.services.casework import (
    StaleRevisionError,
    find_undoable_entry,
    list_case_history,
    undo_case_change,
    update_case,
)
from emsrisk_core.services.patients import load_records
from emsrisk_core.services.profile import compute_outcome_scores
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.metadata import SystemState
from emsrisk_core.storage.sql.journal import JournalEntry
from schemas.cases import CLIENT_STATUSES, Case, CaseStatus
from schemas.decisions import CaseChange
from schemas.errors import UserError
from schemas.users import UserRole

CALLS_PER_PAGE = 15
_PAGE_VIEW_AUDIT_ACTION = "opened the patient's page"

router = APIRouter(prefix="/patients/{pseudonym}")


@router.get("")
def get_patient_page(
    context: StaffContext, pseudonym: str, page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    return _render_patient_page(context, _resolve_patient_or_404(context.db, pseudonym), page)


@router.post("/case")
def post_case_update(
    context: StaffContext, pseudonym: str, form: Annotated[CaseUpdateForm, Form()]
) -> Response:
    db = context.db
    actor = context.user.name
    patient = _resolve_patient_or_404(db, pseudonym)
    state = db.metadata.load_state()
    if form.assignee and context.user.role is not UserRole.SUPERVISOR:
        raise HTTPException(403, "Only a supervisor assigns cases.")

    def apply_form(case: Case) -> Case:
        updated_case = apply_case_update(form, case, state, actor)
        if updated_case == case and not form.note_text:
            raise UserError("There was nothing to save. Choose what happened, or write a note.")
        return updated_case

    try:
        _require_editable_case(db, patient, form.revision)
        if form.assignee not in ("", UNASSIGNED, *_list_assignable_users(db)):
            raise UserError("That person cannot take cases. Choose someone else.")
        update_case(db, actor, patient, form.revision, apply_form, form.note_text)
    except UserError as error:
        return _render_patient_page(context, patient, submitted_form=form, error=error)
    return build_redirect(f"/patients/{patient}")


@router.post("/undo")
def post_case_undo(
    context: StaffContext, pseudonym: str, revision: Annotated[int, Form()]
) -> Response:
    patient = _resolve_patient_or_404(context.db, pseudonym)
    try:
        _require_editable_case(context.db, patient, revision)
        if not _find_undoable_entry(list_case_history(context.db, patient)):
            raise UserError("There is nothing to undo.")
        undo_case_change(context.db, context.user.name, patient, revision)
    except UserError as error:
        return _render_patient_page(context, patient, error=error)
    return build_redirect(f"/patients/{patient}")


def _resolve_patient_or_404(db: Database, pseudonym: str) -> str:
    patient = db.aliases.resolve_pseudonyms([pseudonym])[0]
    has_records = db.histories.filter_with_records([patient])
    if not has_records and db.cases.get_case(patient).status is not CaseStatus.OPTED_OUT:
        raise HTTPException(404)
    return patient


def _require_editable_case(db: Database, patient: str, revision: int) -> None:
    """Reject an opted-out case or a stale `revision`.

    The update checks `revision` again, so a change after this check is also rejected.
    """
    case = db.cases.get_case(patient)
    if case.status is CaseStatus.OPTED_OUT:
        raise HTTPException(403, "This person has opted out, so their case cannot be changed here.")
    if case.revision != revision:
        raise StaleRevisionError


def _find_undoable_entry(history: list[JournalEntry]) -> JournalEntry | None:
    """Return the entry to undo, or None if undoing it would restore an opt-out."""
    entry = find_undoable_entry(history)
    if entry and isinstance(change := entry.decision, CaseChange):
        return None if change.before.status is CaseStatus.OPTED_OUT else entry
    return None


def _list_assignable_users(db: Database) -> list[str]:
    return [
        user.name
        for user in db.users.list_users()
        if user.role is not UserRole.ANALYST and not user.disabled
    ]


def _render_patient_page(
    context: RequestContext,
    patient: str,
    page: int = 1,
    submitted_form: CaseUpdateForm | None = None,
    error: UserError | None = None,
) -> Response:
    db = context.db
    state = db.metadata.load_state()
    if not (cards := load_patient_cards(db, [patient], state, extended_lookback=True)):
        return render_with_audit(
            context, state, "opted_out.html", _PAGE_VIEW_AUDIT_ACTION, [patient], patient=patient
        )
    card = cards[0]
    history = list_case_history(db, patient)
    if card.case.status in CLIENT_STATUSES:
        db.read_markers.save_marker(context.user.name, patient, card.last_call_at)
    start_index = (page - 1) * CALLS_PER_PAGE
    incidents = card.visits["incident"][::-1][start_index : start_index + CALLS_PER_PAGE].tolist()
    as_of = max(card.as_of, state.now)
    return render_with_audit(
        context,
        state,
        "patient.html",
        _PAGE_VIEW_AUDIT_ACTION,
        [patient],
        409 if isinstance(error, StaleRevisionError) else 400 if error else 200,
        error_message=error,
        card=card,
        referral_status=_describe_referral_status(card, state),
        trend=compute_risk_trend(card) if card.last_call_at else None,
        outcome_scores=[] if card.is_dead else compute_outcome_scores(state, card.history, as_of),
        encounters=_load_recent_encounters(db, state, card),
        drivers=compute_score_drivers(card),
        calls=load_records(db, state.encoder, [(patient, incident) for incident in incidents]),
        page=page,
        has_more=len(card.visits) > page * CALLS_PER_PAGE,
        history=history[::-1],
        undoable_entry=_find_undoable_entry(history),
        form=submitted_form or CaseUpdateForm(),
        allowed_statuses=get_allowed_statuses(card.case),
        assignable_users=_list_assignable_users(db),
        max_note_length=MAX_NOTE_LENGTH,
        unassigned_value=UNASSIGNED,
        snooze_days=SNOOZE_DAYS,
    )


def _load_recent_encounters(
    db: Database, state: SystemState, card: PatientCard
) -> list[tuple[Record, ClinicalData]]:
    """Return up to CALLS_PER_PAGE emergency and inpatient encounters, newest first."""
    if (charts := card.history.charts) is None:
        return []
    encounter_entries = charts.select_kinds(ChartEntryKind.EMERGENCY, ChartEntryKind.INPATIENT)
    encounter_keys = encounter_entries.get_encounter_keys(0)[::-1][:CALLS_PER_PAGE]
    records = load_records(db, state.encoder, [(card.patient, key) for key in encounter_keys])
    return [(record, record.clinical) for record in records if record.clinical]


def _describe_referral_status(card: PatientCard, state: SystemState) -> str:
    context = card.scorer.context
    return explain_referral_status(
        context,
        card.assessment,
        card.row_index,
        case=card.case,
        is_referred=bool(card.referral),
        threshold=state.get_thresholds(context)[card.lane],
        as_of=card.as_of,
    )
