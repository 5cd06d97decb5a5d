"""Response latency of the web pages and of the HTTP event endpoint."""

import csv
import re
import secrets
from collections.abc import Iterator, Sequence
from itertools import batched, islice
from pathlib import Path

import httpx
import numpy as np

from emsrisk_core.services.decisions import record_decisions
from emsrisk_core.storage.database import Database
from schemas.alerts import Lane
from schemas.cases import Case, CaseStatus
from schemas.decisions import CaseChange
from schemas.users import UserRole
from stream.http.authentication import load_ingest_token

REQUESTS_PER_PAGE = 40
SINGLE_EVENT_REQUEST_COUNT = 200
EVENT_BATCH_SIZE = 1_000
INGESTED_EVENT_COUNT = SINGLE_EVENT_REQUEST_COUNT + 5 * EVENT_BATCH_SIZE
CLIENT_COUNT = 22
FORMER_CLIENT_COUNT = 300
PAGE_PATHS = [
    "/",
    "/lanes/rising",
    "/clients",
    "/funnel",
    "/team",
    "/roster",
    "/duplicates",
    "/export.csv",
]


def measure_page_latencies(db: Database, calls_path: Path) -> Iterator[tuple[str, str]]:
    top_patients = db.rankings.list_patients(Lane.ESTABLISHED, CLIENT_COUNT + FORMER_CLIENT_COUNT)
    statuses = [CaseStatus.ENROLLED] * CLIENT_COUNT + [CaseStatus.DISCHARGED] * FORMER_CLIENT_COUNT
    patient_status_pairs = zip(top_patients, statuses, strict=False)
    changes = [
        CaseChange(patient=patient, case=Case(status=status))
        for patient, status in patient_status_pairs
    ]
    record_decisions(db, "benchmark", *changes)
    password = secrets.token_hex()
    db.users.create_user("benchmark", UserRole.SUPERVISOR, password)
    with calls_path.open() as file:
        surnames = [row["last_name"] for row in islice(csv.DictReader(file), REQUESTS_PER_PAGE)]

    with httpx.Client(base_url=db.settings.web.public_url or "", timeout=60) as client:
        client.post("/sign-in", data={"name": "benchmark", "password": password})
        form_token = re.findall(r'name="form_token" value="(\w+)"', client.get("/").text)[0]
        requests_by_label = {
            page: [client.build_request("GET", page)] * REQUESTS_PER_PAGE for page in PAGE_PATHS
        }
        requests_by_label["a heavy caller's page"] = [
            client.build_request("GET", f"/patients/{patient}")
            for patient in top_patients[:REQUESTS_PER_PAGE]
        ]
        requests_by_label["search by surname"] = [
            client.build_request(
                "POST", "/search", data={"form_token": form_token, "text": surname}
            )
            for surname in surnames
        ]
        for name, page_requests in requests_by_label.items():
            responses = (client.send(request).raise_for_status() for request in page_requests)
            latencies_seconds = [response.elapsed.total_seconds() for response in responses]
            yield name, _format_percentiles(latencies_seconds)


def measure_ingest_latencies(db: Database, events: list[str]) -> Iterator[tuple[str, str]]:
    """In embedded mode, a response is sent after its events are scored and persisted."""
    headers = {"Authorization": f"Bearer {load_ingest_token(db.settings)}"}
    with httpx.Client(base_url=db.settings.web.public_url or "", headers=headers) as client:

        def measure_post_seconds(batch: Sequence[str]) -> float:
            response = client.post("/v1/events", content=f"[{','.join(batch)}]", timeout=60)
            return response.raise_for_status().elapsed.total_seconds()

        latencies_seconds = [
            measure_post_seconds([event]) for event in events[:SINGLE_EVENT_REQUEST_COUNT]
        ]
        yield "POST of one event", _format_percentiles(latencies_seconds)
        batches = batched(events[SINGLE_EVENT_REQUEST_COUNT:], EVENT_BATCH_SIZE, strict=False)
        latencies_seconds = [measure_post_seconds(batch) for batch in batches]
        yield f"POST of {EVENT_BATCH_SIZE:,} events", _format_percentiles(latencies_seconds)


def _format_percentiles(latencies_seconds: list[float]) -> str:
    return "{:.0f} ms (p95 {:.0f})".format(*np.percentile(latencies_seconds, [50, 95]) * 1e3)
