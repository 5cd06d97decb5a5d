"""The /healthz, /readyz and /metrics routes of the web process."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from emsrisk_core.storage.database import Database
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from stream.monitoring.exporter import MetricsExporter
from stream.monitoring.lag_probe import LagProbe
from stream.submitter import EventSubmitter


def create_health_router(db: Database, submitter: EventSubmitter) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse, include_in_schema=False)
    lag_probe = LagProbe(db, submitter.broker) if submitter.broker else None
    exporter = MetricsExporter(db, lag_probe)

    @router.get("/healthz")
    async def check_liveness() -> str:
        return "ok"

    @router.get("/readyz")
    def check_readiness() -> Response:
        try:
            db.metadata.require_data()
            if lag_probe and lag_probe.get_lag() is None:
                return PlainTextResponse("Kafka is not responding", 503)
        except OUTAGE_ERRORS:
            return PlainTextResponse("Redis is not responding", 503)
        return PlainTextResponse("ok")

    @router.get("/metrics")
    def get_metrics() -> Response:
        try:
            return Response(generate_latest(exporter), media_type=CONTENT_TYPE_LATEST)
        except OUTAGE_ERRORS:
            return PlainTextResponse("Redis is not responding", 503)

    return router
