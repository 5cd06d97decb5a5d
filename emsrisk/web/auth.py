"""Authentication, role checks and CSRF protection.

A protected route takes an AuthenticatedContext, StaffContext or SupervisorContext parameter.
"""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from starlette.concurrency import run_in_threadpool

from emsrisk_core.storage.database import Database
from schemas.users import User, UserRole

# Marks a polling request, which must not extend the session.
BACKGROUND_REQUEST_HEADER = "X-Background"


class AuthenticationRequiredError(Exception):
    """The request has no valid session."""


@dataclass(frozen=True)
class RequestContext:
    request: Request
    db: Database
    user: User
    session_token: str

    @property
    def is_background_request(self) -> bool:
        return BACKGROUND_REQUEST_HEADER in self.request.headers


def get_database(request: Request) -> Database:
    db: Database = request.app.state.db
    return db


def get_session_cookie_name(db: Database) -> str:
    """Return a name unique to this home, because browsers share cookies between ports."""
    return f"emsrisk_{db.keyring.fingerprint[:8]}"


def is_encrypted_connection(request: Request) -> bool:
    return request.url.scheme == "https" or get_database(request).settings.web.tls_proxy


def is_secure_connection(request: Request) -> bool:
    """Return whether the connection is encrypted or local, as sending credentials requires."""
    if is_encrypted_connection(request):
        return True
    if "X-Forwarded-For" in request.headers or "Forwarded" in request.headers:
        return False  # A local proxy without web.tls_proxy makes every client address loopback.
    if _is_loopback_address(get_client_address(request)):
        return True
    # In a container the client address is the gateway's. A Host header other than loopback shows
    # that the port is published on an external interface.
    hostname = request.url.hostname or ""
    is_port_forwarded = get_database(request).settings.web.loopback_forward
    return is_port_forwarded and (hostname == "localhost" or _is_loopback_address(hostname))


def get_client_address(request: Request) -> str:
    """Return the client's IP address.

    With web.tls_proxy, this is the last X-Forwarded-For entry. Earlier entries are untrusted.
    """
    forwarded_for = ",".join(request.headers.getlist("X-Forwarded-For"))
    if forwarded_for and get_database(request).settings.web.tls_proxy:
        last_address = forwarded_for.rpartition(",")[2].strip()
        # Some proxies append the client's port, which differs per connection.
        return (
            last_address.rpartition(":")[0]
            if last_address.count(":") == 1 or "]:" in last_address
            else last_address
        )
    return request.client.host if request.client else ""


def is_cross_site_request(request: Request) -> bool:
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        return fetch_site not in ("same-origin", "none")
    # Older browsers send only Origin. A proxy may rewrite Host, so public_url is allowed too.
    allowed_origins = (
        None,
        str(request.base_url).rstrip("/"),
        get_database(request).settings.web.public_url,
    )
    return request.headers.get("Origin") not in allowed_origins


def _is_loopback_address(host: str) -> bool:
    try:
        # A server bound to "::" reports IPv4 clients as IPv4-mapped addresses.
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def _authenticate_request(request: Request) -> RequestContext:
    db = get_database(request)
    token = request.cookies.get(get_session_cookie_name(db), "")
    username = token and db.login_sessions.get_user_name(
        token, extend_session=BACKGROUND_REQUEST_HEADER not in request.headers
    )
    if not (username and (user := db.users.find_user(username)) and user.can_sign_in):
        raise AuthenticationRequiredError
    return RequestContext(request, db, user, token)


def _require_roles(*roles: UserRole) -> Callable[[Request], Awaitable[RequestContext]]:
    async def authorize_request(request: Request) -> RequestContext:
        context: RequestContext = await run_in_threadpool(_authenticate_request, request)
        request.state.context = context
        if context.user.role not in roles:
            raise HTTPException(403, f"This page is not open to the {context.user.role} role.")
        if request.method != "GET":
            submitted_token = str((await request.form()).get("form_token", "")).encode()
            expected_token = context.db.login_sessions.derive_csrf_token(
                context.session_token
            ).encode()
            if not secrets.compare_digest(submitted_token, expected_token):
                raise HTTPException(403, "That form has expired. Go back, reload it and try again.")
        return context

    return authorize_request


AuthenticatedContext = Annotated[RequestContext, Depends(_require_roles(*UserRole))]
StaffContext = Annotated[
    RequestContext, Depends(_require_roles(UserRole.WORKER, UserRole.SUPERVISOR))
]
SupervisorContext = Annotated[RequestContext, Depends(_require_roles(UserRole.SUPERVISOR))]
