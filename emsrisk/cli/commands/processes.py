"""Commands that run the whole system or one of its processes."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated
lazy from threading import Event

from typer import Argument, Option, Typer

from emsrisk.cli.options import COUNTY_SCALE_HELP, KafkaOption
lazy from emsrisk.cli.console import show_setup_link, show_startup_summary, stdout_console
lazy from emsrisk.cli.context import open_database
lazy from emsrisk.cli.demo import run_demo
lazy from emsrisk.cli.web_server import run_web_server
lazy from emsrisk.runtime.directory_watcher import DirectoryWatcher
lazy from emsrisk.runtime.nightly_scheduler import run_nightly_scheduler
lazy from emsrisk.runtime.process_supervisor import (
    install_signal_handlers,
    start_system,
    validate_watch_directory,
)
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from schemas.errors import UserError
lazy from stream.http.authentication import describe_token_source
lazy from stream.monitoring.health import start_health_server
lazy from stream.worker import StreamWorker

_MAX_PORT = 65_535

WebHostOption = Annotated[
    str | None,
    Option("--host", help="Bind address of the web server. Default: web.host, or 127.0.0.1."),
]
WebPortOption = Annotated[
    int | None,
    Option(
        "--port",
        min=0,
        max=_MAX_PORT,
        help="Port of the web server. Default: web.port, or a free port that is reused on restart.",
    ),
]
CertificateOption = Annotated[
    Path | None,
    Option("--certificate", metavar="PEM", help="TLS certificate for HTTPS. Requires --key."),
]
PrivateKeyOption = Annotated[
    Path | None, Option("--key", metavar="PEM", help="Private key of the TLS certificate.")
]
PublicUrlOption = Annotated[
    str | None,
    Option("--public-url", metavar="URL", help="External base URL, used in generated links."),
]

commands = Typer()


@commands.command("demo")
def run_demo_command(
    kafka: Annotated[
        str | None, Option(metavar="local", help="Start a local broker. Default: no broker.")
    ] = None,
    scale: Annotated[float, Option(help=COUNTY_SCALE_HELP)] = 0.5,
    day_count: Annotated[
        int, Option("--days", min=1, max=365, help="Number of days of calls to stream.")
    ] = 60,
    keep_running: Annotated[
        bool, Option("--stay/--no-stay", help="Keep running after the last call, until Ctrl-C.")
    ] = True,
) -> None:
    """Run the system on a simulated county in a temporary home, and print the referrals."""
    with suppress(KeyboardInterrupt):
        run_demo(kafka, scale, day_count, keep_running)


@commands.command("up")
def run_up_command(
    kafka: KafkaOption = None,
    host: WebHostOption = None,
    port: WebPortOption = None,
    certificate_path: CertificateOption = None,
    key_path: PrivateKeyOption = None,
    public_url: PublicUrlOption = None,
    worker_count: Annotated[
        int, Option("--workers", min=0, max=64, help="Number of stream workers, if Kafka is used.")
    ] = 1,
    watch_directory: Annotated[
        Path | None,
        Option("--watch", metavar="DIR", help="Submit the files in this directory as live events."),
    ] = None,
    prometheus: Annotated[
        bool, Option(help="Also run Prometheus, on the loopback interface.")
    ] = False,
) -> None:
    """Run Redis, the workers, the web server and the nightly scheduler until interrupted."""
    web_overrides = _drop_unset_options(
        host=host, port=port, certificate=certificate_path, key=key_path, public_url=public_url
    )
    settings = load_settings(web=web_overrides, kafka=kafka, watch=watch_directory)
    web_settings = settings.web
    with (
        suppress(KeyboardInterrupt),
        start_system(
            settings, web_settings.host, web_settings.port, worker_count, prometheus
        ) as supervisor,
        run_nightly_scheduler(supervisor.db),
    ):
        show_startup_summary(supervisor.db, web_settings.public_url or supervisor.url)
        stdout_console.print(f"  token      {describe_token_source(settings)}", soft_wrap=True)
        if settings.watch:
            stdout_console.print(f"  watching   {settings.watch}", soft_wrap=True)
        if supervisor.prometheus_url:
            stdout_console.print(f"  Prometheus {supervisor.prometheus_url}", soft_wrap=True)
        show_setup_link(supervisor.db)
        supervisor.supervise_processes()


@commands.command("worker")
def run_worker_command(
    host: Annotated[str, Option(help="Bind address of /metrics and /healthz.")] = "127.0.0.1",
    port: Annotated[
        int,
        Option(min=0, max=_MAX_PORT, help="Port of /metrics and /healthz. 0 selects a free port."),
    ] = 0,
) -> None:
    """Run one stream worker, which consumes events from Kafka."""
    db = open_database()
    if db.settings.kafka in (None, "local"):
        raise UserError(
            "A worker requires a Kafka broker. Run `emsrisk up --kafka local`, "
            "or set EMSRISK_KAFKA=HOST:PORT."
        )
    db.deliveries.initialize_cursors()
    worker = StreamWorker(db)
    start_health_server(db, worker.health, host, port)
    worker.run_until_stopped()


@commands.command("watch")
def run_watch_command(
    directory: Annotated[Path, Argument(metavar="DIR", help="The directory to poll.")],
) -> None:
    """Submit each new or modified file in a directory as live events, until interrupted."""
    validate_watch_directory(directory)
    install_signal_handlers()
    with suppress(KeyboardInterrupt):
        DirectoryWatcher(open_database(), directory).run_polling_loop()


@commands.command("web")
def run_web_command(
    host: WebHostOption = None,
    port: WebPortOption = None,
    certificate_path: CertificateOption = None,
    key_path: PrivateKeyOption = None,
    public_url: PublicUrlOption = None,
) -> None:
    """Run only the web server: the worklist, the event API and notification delivery."""
    web_overrides = _drop_unset_options(
        host=host, port=port, certificate=certificate_path, key=key_path, public_url=public_url
    )
    run_web_server(load_settings(web=web_overrides))


@commands.command("schedule")
def run_schedule_command() -> None:
    """Run only the nightly scheduler, until interrupted."""
    install_signal_handlers()
    with suppress(KeyboardInterrupt), run_nightly_scheduler(open_database()):
        Event().wait()


def _drop_unset_options(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}
