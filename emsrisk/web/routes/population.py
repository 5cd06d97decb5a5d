"""Population risk of an emergency visit: counts for every role, patient lists for staff."""

from datetime import UTC
from typing import Annotated

from fastapi import APIRouter, Query, Response

from emsrisk.web.auth import AuthenticatedContext, StaffContext
from emsrisk.web.patient_cards import load_patient_cards
from emsrisk.web.rendering import build_redirect, render_template, render_with_audit
from emsrisk_core.domain.outcomes.formatting import format_outcome_label
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE
from schemas.errors import UserError
from schemas.outcome_scores import POPULATION_OUTCOME_NAME, RiskTier
from schemas.users import UserRole

PAGE_SIZE = 25

router = APIRouter()


@router.get("/population")
def get_population_page(context: AuthenticatedContext) -> Response:
    db = context.db
    is_suppressed = context.user.role is UserRole.ANALYST
    outcome = db.settings.outcomes.get(POPULATION_OUTCOME_NAME)
    survey = outcome and db.population.load_survey(is_suppressed=is_suppressed)
    return render_template(
        context.request,
        "population.html",
        timezone=db.metadata.load_state().timezone or UTC,
        outcome_name=POPULATION_OUTCOME_NAME,
        is_enabled=bool(outcome),
        survey=survey,
        outcome_label=outcome and survey and format_outcome_label(outcome, survey.has_hospital),
        min_cell_size=MIN_CELL_SIZE if is_suppressed else None,
    )


@router.get("/population/people")
def get_group_members_page(
    context: StaffContext,
    group: Annotated[str, Query(max_length=40)] = RiskTier.HIGH,
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    db = context.db
    if not (
        POPULATION_OUTCOME_NAME in db.settings.outcomes
        and (survey := db.population.load_survey(is_suppressed=False))
    ):
        return build_redirect("/population")
    if not (members := db.population.load_members(group)):
        raise UserError("There is no such group now. Choose one on the Population page.")
    page_members = members.first[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    # A member may have been merged or erased, opted out or died since the survey.
    patients = db.aliases.resolve_pseudonyms([member.patient for member in page_members])
    members_by_patient = dict(zip(patients, page_members, strict=True))
    state = db.metadata.load_state()
    cards = load_patient_cards(db, list(members_by_patient), state)
    cards = [card for card in cards if not card.is_dead]
    return render_with_audit(
        context,
        state,
        "population_members.html",
        "listed from the population",
        [card.patient for card in cards],
        survey=survey,
        outcome_label=format_outcome_label(
            db.settings.outcomes[POPULATION_OUTCOME_NAME], survey.has_hospital
        ),
        group=group,
        members=members,
        rows=[(card, members_by_patient[card.patient]) for card in cards],
        page=page,
        has_more=len(members.first) > page * PAGE_SIZE,
    )
