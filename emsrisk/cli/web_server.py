"""`emsrisk web`: the Uvicorn server and its background threads."""

import uvicorn

from emsrisk.cli.console import show_setup_link
from emsrisk.runtime.background_tasks import start_background_tasks
from emsrisk.runtime.discovery import connect_database, find_running_instance
from emsrisk.runtime.server_config import (
    build_local_url,
    create_server_ssl_context,
    resolve_web_port,
)
from emsrisk.runtime.web_app import build_web_app
from emsrisk_core.resilience import start_daemon_thread
from schemas.settings.root import Settings
from stream.learner import OnlineLearner
from stream.submitter import EventSubmitter


def run_web_server(settings: Settings) -> None:
    web_settings = settings.web
    is_standalone = not find_running_instance(settings)
    ssl_context = create_server_ssl_context(web_settings)
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    port = resolve_web_port(settings, web_settings.host, web_settings.port)
    if is_standalone and not web_settings.public_url:
        local_url = build_local_url(web_settings, web_settings.host, port)
        web_settings = web_settings.model_copy(update={"public_url": local_url})
    db = connect_database(settings.model_copy(update={"web": web_settings}))
    if is_standalone:
        show_setup_link(db)
    submitter = EventSubmitter(db)
    app = build_web_app(db, submitter)
    start_background_tasks(db)
    if not submitter.broker:
        # Without a broker there is no worker process to run the online learner.
        start_daemon_thread(OnlineLearner(db, None).run_learning_loop)
    uvicorn.run(
        app,
        host=web_settings.host,
        port=port,
        ssl_context_factory=(lambda *_: ssl_context) if ssl_context else None,
        proxy_headers=False,  # emsrisk.web.auth trusts these headers only if web.tls_proxy is set.
        log_config=None,  # Uvicorn's default configuration installs plain-text handlers.
        log_level="warning",
        timeout_graceful_shutdown=2,
    )
