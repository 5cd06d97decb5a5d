"""Transport requirements for passwords and the ingest token, and client address resolution."""

import asyncio

import httpx
import pytest
from starlette.requests import Request

from emsrisk.runtime.web_app import build_web_app
from emsrisk.web.auth import get_client_address
from stream.submitter import EventSubmitter

GATEWAY_ADDRESS = "172.18.0.1"
INGEST_TOKEN = "test-token"
FORWARDED_HEADERS = {"X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "https"}


def build_test_app(harness, **web_settings):
    harness.reopen_database(web=web_settings, ingest_token=INGEST_TOKEN)
    return build_web_app(harness.db, EventSubmitter(harness.db))


async def fetch_status_codes(app, peer_address, url, headers):
    transport = httpx.ASGITransport(app, client=(peer_address, 1))
    async with httpx.AsyncClient(transport=transport, base_url=url, headers=headers) as client:
        responses = [await client.get(path) for path in ("/healthz", "/sign-in", "/docs")]
        responses.append(await client.post("/v1/events", json=[]))
    return [response.status_code for response in responses]


@pytest.mark.parametrize(
    ("web_settings", "peer_address", "url", "headers", "expected_status"),
    [
        ({}, "127.0.0.1", "http://localhost", {}, 200),
        ({}, "127.0.0.1", "http://localhost", FORWARDED_HEADERS, 403),
        ({}, GATEWAY_ADDRESS, "http://localhost", {}, 403),
        ({}, GATEWAY_ADDRESS, "http://localhost", FORWARDED_HEADERS, 403),
        ({}, GATEWAY_ADDRESS, "https://ems.example", {}, 200),
        ({"tls_proxy": True}, GATEWAY_ADDRESS, "http://ems.example", FORWARDED_HEADERS, 200),
        ({"loopback_forward": True}, GATEWAY_ADDRESS, "http://localhost:8000", {}, 200),
        ({"loopback_forward": True}, GATEWAY_ADDRESS, "http://127.0.0.1:8000", {}, 200),
        (
            {"loopback_forward": True},
            GATEWAY_ADDRESS,
            "http://localhost:8000",
            FORWARDED_HEADERS,
            403,
        ),
        ({"loopback_forward": True}, GATEWAY_ADDRESS, "http://ems.example:8000", {}, 403),
    ],
)
def test_sign_in_and_event_api_require_secure_transport(
    harness, web_settings, peer_address, url, headers, expected_status
):
    app = build_test_app(harness, **web_settings)
    headers = headers | {"Authorization": f"Bearer {INGEST_TOKEN}"}
    status_codes = asyncio.run(fetch_status_codes(app, peer_address, url, headers))
    assert status_codes == [200, expected_status, expected_status, expected_status]


@pytest.mark.parametrize(
    ("tls_proxy", "header_values", "expected_address"),
    [
        (False, ["192.0.2.7"], GATEWAY_ADDRESS),
        (True, [], GATEWAY_ADDRESS),
        (True, ["192.0.2.1, 192.0.2.7"], "192.0.2.7"),
        (True, ["192.0.2.1", "192.0.2.7:51234"], "192.0.2.7"),
        (True, ["2001:db8::7"], "2001:db8::7"),
        (True, ["[2001:db8::7]:51234"], "[2001:db8::7]"),
    ],
)
def test_forwarded_for_header_is_trusted_only_with_tls_proxy(
    harness, tls_proxy, header_values, expected_address
):
    scope = {
        "type": "http",
        "app": build_test_app(harness, tls_proxy=tls_proxy),
        "client": (GATEWAY_ADDRESS, 1),
        "headers": [(b"x-forwarded-for", value.encode()) for value in header_values],
    }
    assert get_client_address(Request(scope)) == expected_address
