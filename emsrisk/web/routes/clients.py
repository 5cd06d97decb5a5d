"""The list of open cases, for the current user or the whole team."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from emsrisk.web.auth import StaffContext
from emsrisk.web.caseload import load_caseload
from emsrisk.web.patient_cards import load_patient_cards
from emsrisk.web.rendering import render_with_audit
from schemas.users import UserRole

PAGE_SIZE = 50

router = APIRouter()


@router.get("/clients")
def get_clients_page(
    context: StaffContext,
    scope: Annotated[Literal["mine", "everyone"] | None, Query(alias="whose")] = None,
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    db = context.db
    user = context.user
    state = db.metadata.load_state()
    scope = scope or ("everyone" if user.role is UserRole.SUPERVISOR else "mine")
    caseload = load_caseload(db, user.name, state.now)
    open_cases = [
        open_case
        for open_case in caseload
        if scope == "everyone" or open_case.case.assignee == user.name
    ]
    page_cases_by_patient = {
        open_case.patient: open_case
        for open_case in open_cases[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    }
    cards = load_patient_cards(db, list(page_cases_by_patient), state)
    rows = [(page_cases_by_patient[card.patient], card) for card in cards]
    return render_with_audit(
        context,
        state,
        "clients.html",
        "saw among the clients",
        page_cases_by_patient,
        rows=rows,
        scope=scope,
        client_count=sum(open_case.is_client for open_case in open_cases),
        in_progress_count=sum(not open_case.is_client for open_case in open_cases),
        page=page,
        has_more=len(open_cases) > page * PAGE_SIZE,
    )
