"""The ASGI application of the web process: health routes, the event API and the worklist."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, HTTPException, Request

from batch.jobs.rescoring import refresh_thresholds_and_scores
from emsrisk.web.app import create_app
from emsrisk.web.auth import is_secure_connection
from emsrisk_core.storage.database import Database
from stream.http.authentication import load_ingest_token
from stream.http.event_routes import create_event_router
from stream.http.health_routes import create_health_router
from stream.http.openapi import create_openapi_router
from stream.notifications.delivery import NotificationService
from stream.submitter import EventSubmitter


def build_web_app(db: Database, submitter: EventSubmitter) -> FastAPI:
    notification_service = NotificationService(db)

    @asynccontextmanager
    async def run_notification_workers(_: FastAPI) -> AsyncIterator[None]:
        with notification_service.run_workers():
            yield

    app = FastAPI(
        title="emsrisk",
        docs_url=None,
        redoc_url=None,
        openapi_url=None,
        lifespan=run_notification_workers,
    )
    app.include_router(create_health_router(db, submitter))
    token = load_ingest_token(db.settings)
    app.state.db = db
    for router in (create_event_router(submitter, token), create_openapi_router(token)):
        app.include_router(router, dependencies=[Depends(_require_secure_transport)])
    executor = ThreadPoolExecutor(1)
    app.mount("/", create_app(db, lambda: executor.submit(refresh_thresholds_and_scores, db)))
    return app


async def _require_secure_transport(request: Request) -> None:
    if not is_secure_connection(request):
        raise HTTPException(
            403,
            "The token and the events would be transmitted unencrypted. Set web.certificate "
            "and web.key, or set web.tls_proxy if a proxy terminates TLS.",
        )
