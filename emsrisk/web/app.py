"""Creates the FastAPI application: routes, security headers and error pages."""

from collections.abc import Awaitable, Callable
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from emsrisk.web.auth import (
    BACKGROUND_REQUEST_HEADER,
    AuthenticationRequiredError,
    is_cross_site_request,
    is_encrypted_connection,
)
from emsrisk.web.rendering import build_redirect, render_template
from emsrisk.web.routes import (
    clients,
    duplicates,
    export,
    funnel,
    patient,
    population,
    privacy,
    report,
    roster,
    savings,
    search,
    session,
    team,
    worklist,
)
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from schemas.errors import UserError

ROUTE_MODULES = (
    session,
    worklist,
    patient,
    clients,
    search,
    team,
    roster,
    savings,
    duplicates,
    funnel,
    population,
    report,
    export,
    privacy,
)
MAX_REQUEST_BYTES = 10 * 1024 * 1024
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(db: Database, schedule_rescoring: Callable[[], object]) -> FastAPI:
    """`schedule_rescoring` must start recomputing thresholds and rankings without blocking."""
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.state.db = db
    app.state.schedule_rescoring = schedule_rescoring
    app.mount("/static", StaticFiles(packages=[("emsrisk.web", "static")]))
    for module in ROUTE_MODULES:
        app.include_router(module.router)
    app.middleware("http")(_apply_security_policy)
    for error_type in (
        AuthenticationRequiredError,
        HTTPException,
        UserError,
        RequestValidationError,
        *OUTAGE_ERRORS,
    ):
        app.add_exception_handler(error_type, _build_error_response)
    return app


async def _apply_security_policy(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    error = _validate_post_request(request) if request.method == "POST" else None
    response = _build_error_response(request, error) if error else await call_next(request)
    response.headers.update(_SECURITY_HEADERS)
    if is_encrypted_connection(request):
        response.headers["Strict-Transport-Security"] = "max-age=31536000"
    return response


def _validate_post_request(request: Request) -> HTTPException | None:
    # This check also protects the sign-in form, which has no session and so no CSRF token.
    if is_cross_site_request(request):
        return HTTPException(403, "That form was sent from another site.")
    if "Transfer-Encoding" in request.headers:
        return HTTPException(411, "A form must state its length.")
    if int(request.headers.get("Content-Length", 0)) > MAX_REQUEST_BYTES:
        return HTTPException(413, f"That is over the limit of {MAX_REQUEST_BYTES >> 20} MB.")
    return None


def _build_error_response(request: Request, error: Exception) -> Response:
    match error:
        case AuthenticationRequiredError() if BACKGROUND_REQUEST_HEADER in request.headers:
            return Response(status_code=401)
        case AuthenticationRequiredError():
            next_path = request.url.path if request.method == "GET" else "/"
            return build_redirect(
                "/sign-in" if next_path == "/" else f"/sign-in?next={quote(next_path)}"
            )
        case HTTPException(status_code=404):
            status_code, message = 404, "There is no such page, or no such patient."
        case HTTPException():
            status_code, message = error.status_code, error.detail
        case UserError():
            status_code, message = 400, str(error)
        case RequestValidationError():
            field_names = ", ".join(str(detail["loc"][-1]) for detail in error.errors())
            status_code, message = 400, f"Go back and check: {field_names.replace('_', ' ')}."
        case _:
            status_code, message = (
                503,
                "The records cannot be reached just now. Try again in a minute.",
            )
    return render_template(request, "error.html", status_code, message=message)
