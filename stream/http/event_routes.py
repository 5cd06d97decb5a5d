"""The POST /v1/events route."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import structlog
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from kafka.errors import KafkaError
from redis import RedisError
from starlette.requests import ClientDisconnect

from emsrisk_core.services.ingest import InputEvent
from emsrisk_core.storage.errors import DataLostError
from schemas.events import MAX_EVENT_BYTES, parse_event
from schemas.ingestion import Receipt
from stream.http.authentication import is_valid_bearer_token
from stream.submitter import EventSubmitter

MAX_BODY_BYTES = 5 * 1024 * 1024
MAX_EVENTS_PER_REQUEST = 5_000
REQUEST_TIMEOUT_SECONDS = 15
RETRY_AFTER_SECONDS = 5

_OPERATION_DESCRIPTION = (
    f"At most {MAX_EVENTS_PER_REQUEST:,} events and {MAX_BODY_BYTES:,} bytes per request, and "
    f"{MAX_EVENT_BYTES:,} bytes per event. An event that is sent twice counts once. "
    "The list may include hospital encounters, which `emsrisk schema encounter` describes."
)
# The route declares no body parameter, because it checks the token and the size before reading the
# body, and validates each event separately.
_EVENT_REFERENCE = {"$ref": "#/components/schemas/Event"}
_EVENT_LIST_SCHEMA = {
    "type": "array",
    "items": _EVENT_REFERENCE,
    "maxItems": MAX_EVENTS_PER_REQUEST,
}
_REQUEST_BODY = {
    "required": True,
    "content": {"application/json": {"schema": {"oneOf": [_EVENT_REFERENCE, _EVENT_LIST_SCHEMA]}}},
}
_RESPONSES_BY_STATUS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "Accepted events are stored durably, and rejected events as dead letters. "
        "See each result.",
        "model": Receipt,
    },
    400: {"description": "The body is not JSON, or is nested too deeply. Nothing was stored."},
    401: {"description": "The token is missing or invalid."},
    403: {"description": "The request came over plain HTTP from another host. Use HTTPS."},
    413: {"description": "The body or the list exceeds its limit. Nothing was stored."},
    422: {
        "description": "Every event was rejected and stored as a dead letter. See each result.",
        "model": Receipt,
    },
    503: {
        "description": f"Redis or Kafka failed, or took over {REQUEST_TIMEOUT_SECONDS} s. "
        "Retry the same events after Retry-After seconds.",
        "headers": {"Retry-After": {"schema": {"type": "integer"}}},
    },
}

# None if the request has no bearer token. Each route builds its own 401 response.
BearerCredentials = Annotated[
    HTTPAuthorizationCredentials | None, Depends(HTTPBearer(scheme_name="token", auto_error=False))
]

log = structlog.get_logger()


def create_event_router(submitter: EventSubmitter, token: str) -> APIRouter:
    router = APIRouter()
    # One thread: concurrent commits would conflict, and an outage blocks at most this thread.
    executor = ThreadPoolExecutor(1)

    def submit_body(body: bytes) -> Response:
        payloads = _split_event_payloads(body)
        input_events = [
            InputEvent(parse_event(payload), "http", sequence_number, payload)
            for sequence_number, payload in enumerate(payloads, 1)
        ]
        receipt = Receipt.from_rejections(len(input_events), submitter.submit_events(input_events))
        status_code = 422 if receipt.rejected and not receipt.accepted else 200
        content = receipt.model_dump_json(exclude_none=True)
        return Response(content, status_code, media_type="application/json")

    @router.post(
        "/v1/events",
        operation_id="sendEvents",
        summary="Send one event or a list",
        description=_OPERATION_DESCRIPTION,
        responses=_RESPONSES_BY_STATUS,
        openapi_extra={"requestBody": _REQUEST_BODY},
    )
    async def post_events(request: Request, credentials: BearerCredentials) -> Response:
        # Basic authentication is not accepted: browsers attach it to cross-site form posts.
        if not is_valid_bearer_token(credentials, token):
            detail = "Send the ingest token as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        body = await _read_body(request)
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                return await asyncio.wrap_future(executor.submit(submit_body, body))
        except (RedisError, DataLostError, KafkaError, TimeoutError) as error:
            log.warning("event submission failed", cause=type(error).__name__)
            detail = "Redis or Kafka is not responding. Retry the same events."
            raise HTTPException(503, detail, {"Retry-After": str(RETRY_AFTER_SECONDS)}) from None

    return router


async def _read_body(request: Request) -> bytes:
    size_error = HTTPException(
        413, f"The body exceeds the maximum of {MAX_BODY_BYTES:,} bytes. Split the request."
    )
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise size_error
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise size_error
    except ClientDisconnect:
        raise HTTPException(400, "The body is truncated.") from None
    return bytes(body)


def _split_event_payloads(body: bytes) -> list[bytes]:
    """Return each event's JSON. Invalid UTF-8 is preserved, so that only its event is rejected."""
    try:
        document = json.loads(body.decode("utf-8-sig", "surrogateescape"), strict=False)
        events = document if isinstance(document, list) else [document]
        if len(events) > MAX_EVENTS_PER_REQUEST:
            raise HTTPException(
                413, f"The list exceeds {MAX_EVENTS_PER_REQUEST:,} events. Split the request."
            )
        json_texts = [
            json.dumps(event, ensure_ascii=False, separators=(",", ":")) for event in events
        ]
    except RecursionError:
        raise HTTPException(400, "The JSON body exceeds the maximum nesting depth.") from None
    except ValueError as error:
        location = f" at character {error.pos:,}" if isinstance(error, json.JSONDecodeError) else ""
        raise HTTPException(
            400, f"The body is not valid JSON{location}. Send an event object or an array."
        ) from None
    return [text.encode(errors="surrogatepass") for text in json_texts]
