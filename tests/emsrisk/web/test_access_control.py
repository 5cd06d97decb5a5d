"""Checks every route of the web process against an access table, through ASGI with no socket."""

import asyncio
import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from starlette.routing import Mount
from typer.testing import CliRunner

from emsrisk.cli.app import app
from emsrisk.runtime.web_app import build_web_app
from emsrisk.web.auth import get_session_cookie_name
from schemas.users import UserRole
from stream.http.authentication import load_ingest_token
from stream.submitter import EventSubmitter
from tests.support.events import make_call_events
from tests.support.web_client import USER_PASSWORD

ANONYMOUS = "no session"
INGEST_CLIENT = "ingest token"
SUPERVISOR_ROLES = {"supervisor"}
STAFF_ROLES = {"worker", "supervisor"}
AUTHENTICATED_ROLES = set(UserRole)
ALL_PRINCIPALS = {ANONYMOUS, INGEST_CLIENT, *UserRole}
ALLOWED_PRINCIPALS_BY_ROUTE = {
    "GET /healthz": ALL_PRINCIPALS,
    "GET /readyz": ALL_PRINCIPALS,
    "GET /metrics": ALL_PRINCIPALS,
    "GET /static/{file}": ALL_PRINCIPALS,
    "GET /sign-in": ALL_PRINCIPALS,
    "POST /sign-in": ALL_PRINCIPALS,
    "GET /welcome/{token}": ALL_PRINCIPALS,
    "POST /welcome/{token}": ALL_PRINCIPALS,
    "POST /v1/events": {INGEST_CLIENT},
    "GET /openapi.json": {INGEST_CLIENT},
    "GET /docs": {INGEST_CLIENT},
    "GET /docs.css": {INGEST_CLIENT},
    "POST /sign-out": AUTHENTICATED_ROLES,
    "GET /": AUTHENTICATED_ROLES,  # an analyst is redirected to /funnel
    "GET /funnel": AUTHENTICATED_ROLES,
    "GET /population": AUTHENTICATED_ROLES,
    "GET /population/people": STAFF_ROLES,
    "GET /report": AUTHENTICATED_ROLES,
    "GET /report/style.css": AUTHENTICATED_ROLES,
    "GET /report/download": AUTHENTICATED_ROLES,
    "GET /changes": STAFF_ROLES,
    "GET /lanes/{lane}": STAFF_ROLES,
    "GET /clients": STAFF_ROLES,
    "GET /search": STAFF_ROLES,
    "POST /search": STAFF_ROLES,
    "GET /patients/{pseudonym}": STAFF_ROLES,
    "POST /patients/{pseudonym}/case": STAFF_ROLES,
    "POST /patients/{pseudonym}/undo": STAFF_ROLES,
    "GET /patients/{pseudonym}/privacy": SUPERVISOR_ROLES,
    "POST /patients/{pseudonym}/privacy/opt-out": SUPERVISOR_ROLES,
    "POST /patients/{pseudonym}/privacy/erase": SUPERVISOR_ROLES,
    "GET /team": SUPERVISOR_ROLES,
    "POST /team": SUPERVISOR_ROLES,
    "POST /team/preview": SUPERVISOR_ROLES,
    "POST /team/accounts": SUPERVISOR_ROLES,
    "POST /team/accounts/link": SUPERVISOR_ROLES,
    "POST /team/accounts/role": SUPERVISOR_ROLES,
    "POST /team/accounts/disabled": SUPERVISOR_ROLES,
    "GET /savings": SUPERVISOR_ROLES,
    "GET /roster": SUPERVISOR_ROLES,
    "POST /roster": SUPERVISOR_ROLES,
    "GET /export.csv": SUPERVISOR_ROLES,
    "GET /duplicates": SUPERVISOR_ROLES,
    "POST /duplicates/confirm": SUPERVISOR_ROLES,
    "POST /duplicates/reject": SUPERVISOR_ROLES,
    "POST /duplicates/undo": SUPERVISOR_ROLES,
}
SESSION_ROUTES = [
    route
    for route, principals in ALLOWED_PRINCIPALS_BY_ROUTE.items()
    if principals <= AUTHENTICATED_ROLES
]
FORM_ROUTES = [route for route in SESSION_ROUTES if route.startswith("POST")]
PATIENT_LAST_NAME = "Quillfeather"
REMOTE_CLIENT_ADDRESS = "192.0.2.7"  # set in the ASGI scope; never connected to


def list_routes(app, prefix=""):
    for route in iter_route_contexts(app.routes):
        if not isinstance(route.original_route, Mount):
            yield from (
                f"{method} {prefix}{route.path}" for method in route.methods or ["WEBSOCKET"]
            )
        elif route.routes:
            yield from list_routes(route, prefix + route.path)
        else:
            yield f"GET {prefix}{route.path}/{{file}}"


class AsgiHarness:
    def __init__(self, harness):
        self.db = harness.db
        self.app = build_web_app(harness.db, EventSubmitter(harness.db))
        self.users = harness.db.users
        self.sessions = harness.db.login_sessions
        self.clock = harness.clock
        self.path_parameters = {"file": "base.css", "lane": "rising"}

    def send_request(self, method, path, session="", client="127.0.0.1", scheme="http", **options):
        async def send_asgi_request():
            async with httpx.AsyncClient(
                transport=httpx.ASGITransport(self.app, client=(client, 1)),
                base_url=f"{scheme}://localhost",
                cookies={get_session_cookie_name(self.db): session},
            ) as http_client:
                return await http_client.request(method, path, **options)

        return asyncio.run(send_asgi_request())

    def request_route(self, route, principal, form=None, headers=None):
        """Use a new session for each request, because POST /sign-out ends its session."""
        method, path = route.format(**self.path_parameters).split()
        session = (
            self.sessions.create_session(principal) if principal in AUTHENTICATED_ROLES else ""
        )
        if principal == INGEST_CLIENT:
            headers = {"Authorization": f"Bearer {load_ingest_token(self.db.settings)}"}
        if form is None:
            form = {"form_token": self.sessions.derive_csrf_token(session)}
        if route == "POST /sign-in":
            form |= {"name": "worker", "password": USER_PASSWORD}
        form_body = form if method == "POST" else None
        return self.send_request(method, path, session, data=form_body, headers=headers)

    def post_sign_in(self, password=USER_PASSWORD, name="worker", next_path="/", **options):
        form = {"name": name, "password": password, "next": next_path}
        return self.send_request("POST", "/sign-in", data=form, **options)

    def get_session_token(self, response):
        return re.match(r"\w+=([\w-]+)", response.headers["Set-Cookie"])[1]

    def is_signed_in(self, session, **options):
        return self.send_request("GET", "/funnel", session, **options).status_code == 200


@pytest.fixture
def web(harness):
    web = AsgiHarness(harness)
    web.users.create_user("worker", UserRole.WORKER, USER_PASSWORD)
    return web


@pytest.fixture
def seeded_web(harness, web):
    harness.send_events(
        *make_call_events("P1", range(6), first_name="Al", last_name=PATIENT_LAST_NAME)
    )
    for role in (UserRole.SUPERVISOR, UserRole.ANALYST):
        web.users.create_user(role, role, USER_PASSWORD)
    link = web.users.create_link(web.users.create_user("new_user", UserRole.WORKER).name)
    web.path_parameters |= {"pseudonym": harness.get_profile().patient, "token": link}
    return web


def is_access_denied(response):
    is_sign_in_redirect = response.headers.get("Location", "").startswith("/sign-in")
    is_sign_out = "Set-Cookie" in response.headers
    return response.status_code in (401, 403) or (is_sign_in_redirect and not is_sign_out)


def test_access_table_covers_every_route(web):
    assert set(list_routes(web.app)) == set(ALLOWED_PRINCIPALS_BY_ROUTE)


def test_routes_allow_only_listed_principals(seeded_web):
    allowed_principals_by_route = {route: set() for route in ALLOWED_PRINCIPALS_BY_ROUTE}
    principals_with_name_access = set()
    for route in ALLOWED_PRINCIPALS_BY_ROUTE:
        for principal in ALL_PRINCIPALS:
            response = seeded_web.request_route(route, principal)
            if not is_access_denied(response):
                allowed_principals_by_route[route].add(principal)
                # Forms are submitted empty, so 400 is a valid response.
                expected_statuses = (200, 303) if route.startswith("GET") else (200, 303, 400)
                assert response.status_code in expected_statuses, (route, principal)
            if PATIENT_LAST_NAME in response.text:
                principals_with_name_access.add(principal)
    assert allowed_principals_by_route == ALLOWED_PRINCIPALS_BY_ROUTE
    assert principals_with_name_access == STAFF_ROLES


def test_forms_require_session_csrf_token_and_same_origin(seeded_web):
    other_csrf_token = seeded_web.sessions.derive_csrf_token(
        seeded_web.sessions.create_session("supervisor")
    )
    for route in FORM_ROUTES:
        for form in ({}, {"form_token": other_csrf_token}, {"form_token": "é"}):
            assert seeded_web.request_route(route, "supervisor", form).status_code == 403, route
    for route in [*FORM_ROUTES, "POST /sign-in", "POST /welcome/{token}"]:
        for headers in (
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
            {"Origin": "http://other.invalid"},
        ):
            response = seeded_web.request_route(route, "supervisor", headers=headers)
            assert (response.status_code, "another site" in response.text) == (403, True), route
    same_origin_headers = {"Origin": "http://localhost"}
    assert (
        seeded_web.request_route("POST /search", "worker", headers=same_origin_headers).status_code
        == 200
    )


def test_pages_and_errors_have_security_headers(seeded_web):
    for route in [*SESSION_ROUTES, "GET /sign-in", "GET /welcome/{token}", "GET /no-such-page"]:
        for principal in (ANONYMOUS, "supervisor"):
            headers = seeded_web.request_route(route, principal).headers
            policy = headers["Content-Security-Policy"]
            assert set(re.findall(r"(?<!;) ([^ ;]+)", policy)) == {"'none'", "'self'"}
            assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
            assert headers["Cache-Control"] == "no-store"
            assert headers["X-Content-Type-Options"] == "nosniff"
            assert headers["Referrer-Policy"] == "same-origin"


def test_oversized_form_is_rejected(seeded_web):
    session = seeded_web.sessions.create_session("supervisor")
    files = {"file": ("oversized.csv", bytes(11 << 20))}
    assert seeded_web.send_request("POST", "/roster", session, files=files).status_code == 413


def test_five_failed_sign_ins_lock_username_for_15_minutes(web):
    name_variants = ["worker", "Worker", " worker", "WORKER", "worker "]
    assert [web.post_sign_in("invalid", name).status_code for name in name_variants] == [401] * 5
    web.clock.advance_time(minutes=14)
    assert web.post_sign_in().status_code == 429
    web.clock.advance_time(minutes=2)
    assert web.post_sign_in().status_code == 303


def test_sign_in_throttle_applies_per_client_address(web):
    assert all(
        web.sessions.register_attempt(f"name {index}", REMOTE_CLIENT_ADDRESS) for index in range(50)
    )
    assert web.post_sign_in(client=REMOTE_CLIENT_ADDRESS, scheme="https").status_code == 429
    assert web.post_sign_in().status_code == 303


def test_background_requests_do_not_extend_idle_session(web):
    session = web.get_session_token(web.post_sign_in())
    web.clock.advance_time(minutes=29)
    assert web.is_signed_in(session, headers={"X-Background": "1"})
    web.clock.advance_time(minutes=2)
    assert not web.is_signed_in(session)


def test_active_session_expires_after_12_hours(web):
    session = web.get_session_token(web.post_sign_in())
    for _ in range(28):
        web.clock.advance_time(minutes=25)
        assert web.is_signed_in(session)
    web.clock.advance_time(minutes=25)
    assert not web.is_signed_in(session)


def test_sign_out_deletes_server_session(web):
    session = web.get_session_token(web.post_sign_in())
    web.send_request(
        "POST", "/sign-out", session, data={"form_token": web.sessions.derive_csrf_token(session)}
    )
    assert not web.is_signed_in(session)


def test_sign_in_redirects_only_to_local_paths(web):
    next_paths = ["/clients", "//other.invalid", "https://other.invalid"]
    assert [web.post_sign_in(next_path=path).headers["Location"] for path in next_paths] == [
        "/clients",
        "/",
        "/",
    ]


def test_setup_link_is_single_use_and_expires_after_48_hours(web):
    form = {"name": "Dana", "password": "replacement password 1"}
    for owner in (None, "worker"):
        link = f"/welcome/{web.users.create_link(owner)}"
        assert web.is_signed_in(web.get_session_token(web.send_request("POST", link, data=form)))
        assert "has been used" in web.send_request("POST", link, data=form | {"name": "Eve"}).text
    link = f"/welcome/{web.users.create_link('worker')}"
    web.clock.advance_time(hours=49)
    assert web.send_request("POST", link, data=form).status_code == 400


def test_disabled_account_loses_access_immediately(web):
    session = web.get_session_token(web.post_sign_in())
    web.users.set_disabled("worker", True)
    assert not web.is_signed_in(session)
    assert web.post_sign_in().status_code == 401
    link = f"/welcome/{web.users.create_link('worker')}"
    assert web.send_request("POST", link, data={"password": USER_PASSWORD}).status_code == 400


def test_remote_sign_in_requires_tls(harness, web):
    link = f"/welcome/{web.users.create_link('worker')}"
    for client in (REMOTE_CLIENT_ADDRESS, "unknown"):
        forwarded_headers = {"X-Forwarded-Proto": "https", "X-Forwarded-For": "127.0.0.1"}
        assert web.post_sign_in(client=client, headers=forwarded_headers).status_code == 403
        assert web.send_request("GET", link, client=client).status_code == 403
    assert web.post_sign_in(client="::ffff:127.0.0.1").status_code == 303
    harness.reopen_database(web={"tls_proxy": True})
    proxied_response = AsgiHarness(harness).post_sign_in(client=REMOTE_CLIENT_ADDRESS)
    for response in (
        web.post_sign_in(client=REMOTE_CLIENT_ADDRESS, scheme="https"),
        proxied_response,
    ):
        assert {"HttpOnly", "Secure"} <= set(response.headers["Set-Cookie"].split("; "))
        assert "Strict-Transport-Security" in response.headers


def test_users_command_manages_accounts(web):
    def run_users_command(*arguments):
        env = {"EMSRISK_REDIS_URL": web.db.settings.redis_url}
        return (
            CliRunner().invoke(app, ["users", *arguments], env=env, catch_exceptions=False).stdout
        )

    link = re.search(r"/welcome/\S+", run_users_command("add", "Dana", "--role", "analyst"))[0]
    session = web.get_session_token(
        web.send_request("POST", link, data={"password": USER_PASSWORD})
    )
    assert web.send_request("GET", "/team", session).status_code == 403
    run_users_command("role", "Dana", "supervisor")
    assert not web.is_signed_in(session)
    session = web.get_session_token(web.post_sign_in(name="dana"))
    assert web.send_request("GET", "/team", session).status_code == 200
    run_users_command("disable", "Dana")
    assert web.post_sign_in(name="Dana").status_code == 401
    assert '"name":"Dana","role":"supervisor","disabled":true' in run_users_command("--json")
