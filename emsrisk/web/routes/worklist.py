"""The weekly worklist and lane pages, and the change token that the worklist polls."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from emsrisk.web.auth import AuthenticatedContext, RequestContext, StaffContext
from emsrisk.web.caseload import OpenCase, load_caseload
from emsrisk.web.patient_cards import PatientCard, load_patient_cards
from emsrisk.web.ranked_list import list_top_patients, rank_eligible_cards
from emsrisk.web.rendering import build_redirect, render_with_audit
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.alerts import Lane
from schemas.users import User, UserRole

TOP_PATIENTS_PER_LANE = 4
MAX_NEW_REFERRALS_PER_LANE = 6  # shown regardless of rank
MAX_CASES_PER_PANEL = 6
MAX_OUTCOME_ALERTS = 12
PAGE_SIZE = 20
NEW_ALERT_WINDOW_DAYS = 7

router = APIRouter()


@router.get("/")
def get_worklist_page(context: AuthenticatedContext) -> Response:
    if context.user.role is UserRole.ANALYST:
        return build_redirect("/funnel")
    db = context.db
    state = db.metadata.load_state()
    # Computed before the page data is read, so that the next poll detects a concurrent change.
    change_token = _compute_change_token(context, state)
    caseload = load_caseload(db, context.user.name, state.now)
    user_cases = [
        open_case for open_case in caseload if _is_relevant_to_user(context.user, open_case)
    ]
    cases_by_panel = {
        "called": [open_case for open_case in user_cases if open_case.unread_call_count],
        "overdue": [open_case for open_case in user_cases if open_case.is_overdue],
        "in_progress": [open_case for open_case in caseload if not open_case.is_client],
    }
    new_alert_cutoff = state.as_of - NEW_ALERT_WINDOW_DAYS * SECONDS_PER_DAY
    alerts = db.alerts.list_recent_alerts(new_alert_cutoff)
    new_referrals = [alert for alert in alerts if alert.kind == "referral"]
    outcome_alerts = [alert for alert in alerts if alert.kind == "outcome"][:MAX_OUTCOME_ALERTS]
    top_patients_by_lane = {
        lane: list_top_patients(db, lane, 2 * TOP_PATIENTS_PER_LANE) for lane in Lane
    }
    patients = [
        open_case.patient
        for open_cases in cases_by_panel.values()
        for open_case in open_cases[:MAX_CASES_PER_PANEL]
    ]
    patients += [alert.patient for alert in outcome_alerts]
    for lane in Lane:
        referred_patients = [alert.patient for alert in new_referrals if alert.lane is lane]
        patients += top_patients_by_lane[lane] + referred_patients[:MAX_NEW_REFERRALS_PER_LANE]
    cards_by_patient = {
        card.patient: card for card in load_patient_cards(db, patients, state) if not card.is_dead
    }
    cards_by_lane = {
        lane: _select_outreach_candidates(list(cards_by_patient.values()), lane, new_alert_cutoff)
        for lane in Lane
    }
    rows_by_panel = {
        name: [
            (open_case, cards_by_patient[open_case.patient])
            for open_case in open_cases[:MAX_CASES_PER_PANEL]
            if open_case.patient in cards_by_patient
        ]
        for name, open_cases in cases_by_panel.items()
    }
    visible_patients = [
        card.patient for lane_cards in cards_by_lane.values() for card in lane_cards
    ]
    visible_patients += [
        open_case.patient for panel_rows in rows_by_panel.values() for open_case, _ in panel_rows
    ]
    outcome_rows = [
        (alert, cards_by_patient[alert.patient])
        for alert in outcome_alerts
        if alert.patient in cards_by_patient
    ]
    visible_patients += [card.patient for _, card in outcome_rows]
    return render_with_audit(
        context,
        state,
        "worklist.html",
        "saw on this week's list",
        visible_patients,
        change_token=change_token,
        cards_by_lane=cards_by_lane,
        has_more={lane: len(top_patients_by_lane[lane]) > TOP_PATIENTS_PER_LANE for lane in Lane},
        new_alert_cutoff=new_alert_cutoff,
        rows_by_panel=rows_by_panel,
        outcome_rows=outcome_rows,
        overflow_counts={
            name: max(len(open_cases) - MAX_CASES_PER_PANEL, 0)
            for name, open_cases in cases_by_panel.items()
        },
        client_count=sum(open_case.is_client for open_case in caseload),
        alarms=db.feed_health.list_alarms(state),
    )


@router.get("/lanes/{lane}")
def get_lane_page(
    context: StaffContext, lane: Lane, page: Annotated[int, Query(ge=1, le=500)] = 1
) -> Response:
    db = context.db
    state = db.metadata.load_state()
    page_patients = list_top_patients(db, lane, PAGE_SIZE + 1, offset=(page - 1) * PAGE_SIZE)
    cards = rank_eligible_cards(load_patient_cards(db, page_patients[:PAGE_SIZE], state))
    visible_patients = [card.patient for card in cards]
    template_values = {
        "lane": lane,
        "cards": cards,
        "page": page,
        "has_more": len(page_patients) > PAGE_SIZE,
    }
    new_alert_cutoff = state.as_of - NEW_ALERT_WINDOW_DAYS * SECONDS_PER_DAY
    return render_with_audit(
        context,
        state,
        "lane.html",
        "saw in a lane",
        visible_patients,
        200,
        new_alert_cutoff=new_alert_cutoff,
        **template_values,
    )


@router.get("/changes")
def get_change_token(context: StaffContext) -> Response:
    """Return a token that changes with the worklist. It has no patient data, so is not audited."""
    return PlainTextResponse(_compute_change_token(context, context.db.metadata.load_state()))


def _compute_change_token(context: RequestContext, state: SystemState) -> str:
    db = context.db
    token_inputs = (
        db.alerts.get_newest_entry(),
        db.journal.get_last_number(),
        [list_top_patients(db, lane, TOP_PATIENTS_PER_LANE) for lane in Lane],
        db.read_markers.get_markers(context.user.name),
        (state.now // 3_600, state.as_of < state.now, state.promoted_at),
        bool(db.feed_health.list_alarms(state)),
    )
    return db.keyring.derive_token(repr(token_inputs).encode())


def _is_relevant_to_user(user: User, open_case: OpenCase) -> bool:
    return user.role is UserRole.SUPERVISOR or open_case.case.assignee in (user.name, None)


def _select_outreach_candidates(
    cards: list[PatientCard], lane: Lane, new_alert_cutoff: int
) -> list[PatientCard]:
    """Return the top-ranked cards, then any others referred since `new_alert_cutoff`."""
    ranked_cards = rank_eligible_cards(card for card in cards if card.lane is lane)
    return ranked_cards[:TOP_PATIENTS_PER_LANE] + [
        card
        for card in ranked_cards[TOP_PATIENTS_PER_LANE:]
        if card.referral and card.referral.raised_at.timestamp() >= new_alert_cutoff
    ]
