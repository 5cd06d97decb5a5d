"""Supervisor routes for team capacity settings and user accounts."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response

from emsrisk.web.auth import RequestContext, SupervisorContext
from emsrisk.web.caseload import load_caseload
from emsrisk.web.ranked_list import load_ranked_list
from emsrisk.web.rendering import build_redirect, render_template
from emsrisk.web.team_settings import (
    EDITABLE_SETTINGS,
    apply_form_values,
    compute_recent_referral_rate,
    convert_to_form_values,
    get_team_overrides,
)
from emsrisk_core.services.decisions import record_decisions
from emsrisk_core.storage.sql.users import LINK_LIFETIME_HOURS, UserRepository
from schemas.alerts import Lane
from schemas.decisions import TeamSettingsChange
from schemas.errors import UserError
from schemas.users import UserRole

TextField = Annotated[str, Form()]

router = APIRouter(prefix="/team")


async def _read_settings_form(request: Request) -> dict[str, str]:
    form = await request.form()
    return {name: str(form.get(name, "")) for name in EDITABLE_SETTINGS}


TeamSettingsForm = Annotated[dict[str, str], Depends(_read_settings_form)]


@router.get("")
def get_team_page(context: SupervisorContext, saved: bool = False) -> Response:
    notice = "Saved. The list and the alerts will follow in a minute or so." if saved else None
    return _render_team_page(context, notice=notice)


@router.post("/preview")
def preview_team_settings(context: SupervisorContext, form_values: TeamSettingsForm) -> Response:
    state = context.db.metadata.load_state()
    try:
        proposed_team = apply_form_values(state.settings.team, form_values)
    except UserError as error:
        return _render_team_page(context, 400, form_values=form_values, error_message=error)
    minimum_age = proposed_team.minimum_age
    underage_counts_by_lane = {
        lane: (sum(card.age is not None and card.age < minimum_age for card in cards), len(cards))
        for lane, cards in load_ranked_list(context.db, state).items()
    }
    return _render_team_page(
        context,
        form_values=form_values,
        proposed_team=proposed_team,
        underage_counts=underage_counts_by_lane,
    )


@router.post("")
def save_team_settings(context: SupervisorContext, form_values: TeamSettingsForm) -> Response:
    configured_team = context.db.settings.team
    overrides = get_team_overrides(apply_form_values(configured_team, form_values), configured_team)
    record_decisions(context.db, context.user.name, TeamSettingsChange(settings=overrides))
    context.request.app.state.schedule_rescoring()
    return build_redirect("/team?saved=true")


@router.post("/accounts")
def add_account(
    context: SupervisorContext,
    name: TextField = "",
    role: Annotated[UserRole, Form()] = UserRole.WORKER,
) -> Response:
    try:
        user = context.db.users.create_user(name, role)
    except UserError as error:
        return _render_team_page(context, 400, error_message=error)
    context.db.audit.record_access(context.user.name, "added a user")
    return _render_with_setup_link(context, user.name)


@router.post("/accounts/link")
def create_password_reset_link(context: SupervisorContext, name: TextField) -> Response:
    user = context.db.users.require_user(name)
    context.db.login_sessions.reset_attempts(user.name)
    context.db.audit.record_access(context.user.name, "reset a password")
    return _render_with_setup_link(context, user.name)


@router.post("/accounts/role")
def change_role(
    context: SupervisorContext, name: TextField, role: Annotated[UserRole, Form()]
) -> Response:
    with _require_remaining_supervisor(context, "changed a role") as users:
        if users.require_user(name).role is not role:
            users.set_role(name, role)
    return build_redirect("/team#accounts")


@router.post("/accounts/disabled")
def set_account_disabled(
    context: SupervisorContext, name: TextField, disabled: Annotated[bool, Form()]
) -> Response:
    action = "disabled a user" if disabled else "enabled a user"
    with _require_remaining_supervisor(context, action) as users:
        users.set_disabled(name, disabled)
    return build_redirect("/team#accounts")


@contextmanager
def _require_remaining_supervisor(context: RequestContext, action: str) -> Iterator[UserRepository]:
    """Roll back an account change that leaves no supervisor who can sign in.

    The change and the check share a transaction, so two supervisors cannot remove each other.
    """
    users = context.db.users
    with context.db.sqlite.write_transaction():
        yield users
        if not users.has_supervisor():
            raise UserError(
                "That would leave no supervisor who can sign in. Make someone else one first."
            )
        context.db.audit.record_access(context.user.name, action)


def _render_with_setup_link(context: RequestContext, name: str) -> Response:
    origin = context.db.settings.web.public_url or str(context.request.base_url).rstrip("/")
    url = f"{origin}/welcome/{context.db.users.create_link(name)}"
    return _render_team_page(
        context, setup_link={"name": name, "url": url, "hours": LINK_LIFETIME_HOURS}
    )


def _render_team_page(
    context: RequestContext, status_code: int = 200, **values: object
) -> Response:
    db = context.db
    state = db.metadata.load_state()
    team = state.settings.team
    caseload = load_caseload(db, context.user.name, state.now)
    client_counts_by_assignee = Counter(
        open_case.case.assignee for open_case in caseload if open_case.is_client
    )
    default_values = {
        "path": router.prefix,
        "editable_settings": EDITABLE_SETTINGS,
        "form_values": convert_to_form_values(team),
        "team": team,
        "proposed_team": None,
        "referral_rate": compute_recent_referral_rate(db, state),
        "accounts": db.users.list_users(),
        "roles": list(UserRole),
        "client_counts": client_counts_by_assignee,
        "lanes": list(Lane),
        "setup_link": None,
    }
    return render_template(context.request, "team.html", status_code, **default_values | values)
