"""Patient search. The form uses POST, so that names never appear in URLs."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from emsrisk.web.auth import StaffContext
from emsrisk.web.patient_cards import load_patient_cards
from emsrisk.web.rendering import render_with_audit
from emsrisk_core.services.search import search_patients
from schemas.cases import CaseStatus

MAX_RESULTS = 25
MAX_QUERY_LENGTH = 200

router = APIRouter()


@router.get("/search")
def get_search_page(context: StaffContext) -> Response:
    return post_search_query(context)


@router.post("/search")
def post_search_query(
    context: StaffContext, text: Annotated[str, Form(max_length=MAX_QUERY_LENGTH)] = ""
) -> Response:
    db = context.db
    state = db.metadata.load_state()
    text = text.strip()
    matched_patients = search_patients(db, text, MAX_RESULTS + 1) if text else []
    cards = load_patient_cards(db, matched_patients[:MAX_RESULTS], state)
    visible_patients = [card.patient for card in cards]
    opted_out_patients = [
        patient
        for patient in matched_patients[:MAX_RESULTS]
        if patient not in visible_patients
        and db.cases.get_case(patient).status is CaseStatus.OPTED_OUT
    ]
    return render_with_audit(
        context,
        state,
        "search.html",
        "found in a search",
        visible_patients + opted_out_patients,
        text=text,
        max_query_length=MAX_QUERY_LENGTH,
        cards=cards,
        opted_out_patients=opted_out_patients,
        has_more=len(matched_patients) > MAX_RESULTS,
    )
