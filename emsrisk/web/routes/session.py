"""Sign-in, sign-out and one-time password setup links."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response

from emsrisk.web.auth import (
    AuthenticatedContext,
    get_client_address,
    get_database,
    get_session_cookie_name,
    is_encrypted_connection,
    is_secure_connection,
)
from emsrisk.web.rendering import build_redirect, render_template
from emsrisk_core.storage.sql.sessions import THROTTLE_WINDOW_MINUTES
from emsrisk_core.storage.sql.users import MIN_PASSWORD_LENGTH
from schemas.errors import UserError
from schemas.users import User

TextField = Annotated[str, Form()]
_LOCAL_PATH_PATTERN = re.compile(r"(/[\w-]+)+")


def _require_secure_connection(request: Request) -> None:
    if not is_secure_connection(request):
        raise HTTPException(
            403,
            "A password would cross the network unencrypted, so signing in is refused. Ask whoever "
            "runs emsrisk to give it a certificate, or to declare its TLS proxy.",
        )


router = APIRouter(dependencies=[Depends(_require_secure_connection)])


@router.get("/sign-in")
def get_sign_in_page(request: Request, next: str = "/") -> Response:
    return render_template(request, "sign_in.html", next_path=next, name="")


@router.post("/sign-in")
def post_sign_in(
    request: Request, name: TextField = "", password: TextField = "", next: TextField = "/"
) -> Response:
    db = get_database(request)
    client_address = get_client_address(request)
    if not db.login_sessions.register_attempt(name, client_address):
        status_code, error_message = (
            429,
            f"Too many attempts. Wait {THROTTLE_WINDOW_MINUTES} minutes.",
        )
    elif user := db.users.authenticate_user(name, password):
        db.login_sessions.reset_attempts(name, client_address)
        return _start_session(request, user, next if _LOCAL_PATH_PATTERN.fullmatch(next) else "/")
    else:
        status_code, error_message = 401, "That name and password do not match."
    return render_template(
        request, "sign_in.html", status_code, next_path=next, name=name, error_message=error_message
    )


@router.post("/sign-out")
def post_sign_out(context: AuthenticatedContext) -> Response:
    context.db.login_sessions.delete_session(context.session_token)
    response = build_redirect("/sign-in")
    response.delete_cookie(get_session_cookie_name(context.db))
    return response


@router.get("/welcome/{token}")
def get_password_setup_page(request: Request, token: str) -> Response:
    owner = get_database(request).users.get_link_owner(token)
    return render_template(
        request,
        "password_setup.html",
        owner=owner,
        name="",
        min_password_length=MIN_PASSWORD_LENGTH,
    )


@router.post("/welcome/{token}")
def post_password_setup(
    request: Request, token: str, name: TextField = "", password: TextField = ""
) -> Response:
    users = get_database(request).users
    owner = users.get_link_owner(token)
    try:
        user = users.redeem_link(token, name, password)
    except UserError as error:
        return render_template(
            request,
            "password_setup.html",
            400,
            owner=owner,
            name=name,
            min_password_length=MIN_PASSWORD_LENGTH,
            error_message=error,
        )
    get_database(request).login_sessions.reset_attempts(user.name)
    return _start_session(request, user, "/")


def _start_session(request: Request, user: User, path: str) -> Response:
    db = get_database(request)
    response = build_redirect(path)
    db.audit.record_access(user.name, "signed in")
    token = db.login_sessions.create_session(user.name)
    response.set_cookie(
        get_session_cookie_name(db), token, httponly=True, secure=is_encrypted_connection(request)
    )
    return response
