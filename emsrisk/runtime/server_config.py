"""The web server's port, URL, TLS context and health check."""

import random
import socket
import ssl
from contextlib import suppress

import httpx

from emsrisk.runtime.servers.child_process import LOOPBACK_HOST
from emsrisk_core.files import write_file_atomically
from schemas.errors import UserError
from schemas.settings.root import Settings
from schemas.settings.services import WebSettings

# Below the ephemeral range, so that the kernel does not assign the port while emsrisk is stopped.
_CANDIDATE_PORTS = range(20_000, 32_768)
_MAX_PORT_ATTEMPTS = 20
_HEALTH_CHECK_TIMEOUT_SECONDS = 5


def resolve_web_port(settings: Settings, host: str, port: int) -> int:
    """Return `port` or, if it is 0, the port that was selected and saved at the first start."""
    port_path = settings.home / "web.port"
    if not port and not port_path.exists():
        for candidate_port in random.sample(_CANDIDATE_PORTS, _MAX_PORT_ATTEMPTS):
            with suppress(UserError):
                _require_available_port(host, candidate_port)
                write_file_atomically(port_path, b"%d\n" % candidate_port)
                return candidate_port
        port = _CANDIDATE_PORTS[0]  # Bind once more, to report the error for `host`.
    try:
        return _require_available_port(host, port or int(port_path.read_text()))
    except ValueError, OverflowError:
        raise UserError(
            f"{port_path} does not contain a valid port. Delete it to select a new port."
        ) from None


def _require_available_port(host: str, port: int) -> int:
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=address_family):
            return port
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from None


def build_local_url(web_settings: WebSettings, host: str, port: int) -> str:
    """Return the URL for clients on this machine. A wildcard `host` maps to loopback."""
    local_host = {"0.0.0.0": LOOPBACK_HOST, "::": "::1"}.get(host, host)
    if ":" in local_host:
        local_host = f"[{local_host}]"
    scheme = "https" if web_settings.certificate else "http"
    return f"{scheme}://{local_host}:{port}"


def create_server_ssl_context(web_settings: WebSettings) -> ssl.SSLContext | None:
    if not web_settings.certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(web_settings.certificate, web_settings.key, password="")
    except OSError as error:
        raise UserError(
            f"Cannot serve HTTPS with {web_settings.certificate} and {web_settings.key} "
            f"({error.strerror}). web.certificate and web.key must be a matching pair of PEM "
            "files, and web.key must have no passphrase."
        ) from None
    return context


def is_server_healthy(url: str) -> bool:
    """Probe the local web process at `url`, ignoring any proxy in the environment.

    The certificate is not verified, because it is issued for the public host name. The request
    contains no credentials, and only the status code is read.
    """
    try:
        response = httpx.get(
            f"{url}/healthz", verify=False, trust_env=False, timeout=_HEALTH_CHECK_TIMEOUT_SECONDS
        )
    except httpx.TransportError:
        return False
    return response.status_code == httpx.codes.OK
