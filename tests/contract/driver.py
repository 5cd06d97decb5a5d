"""Runs the installed `emsrisk` executable. Nothing in this package imports a product module."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import httpx

EXECUTABLE = Path(sys.executable).with_name("emsrisk")
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "formats" / "1"
INGEST_TOKEN = "contract-test-ingest-token-0123456789"
WEBHOOK_SECRET = "whsec_" + "A" * 32
TIMEOUT_SECONDS = 300


class Installation:
    """A working directory that contains a home, isolated from the caller's EMSRISK_* variables."""

    def __init__(self, directory, executable=EXECUTABLE):
        self.directory = directory
        self.executable = executable
        self.home = directory / "home"
        self.url = None
        excluded_prefixes = ("EMSRISK_", "FORCE_COLOR", "PY_COLORS", "GITHUB_ACTIONS", "TERMINAL_")
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(excluded_prefixes)
        } | {
            "EMSRISK_HOME": str(self.home),
            "EMSRISK_TIMEZONE": "America/New_York",
            "EMSRISK_CLOCK": "events",
            "EMSRISK_INGEST_TOKEN": INGEST_TOKEN,
            "LOGNAME": "operator",  # the actor in audit entries
            "COLUMNS": "250",
            "NO_COLOR": "1",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def run_command(self, *arguments, expected_status=0, stdin=""):
        """Return the completed process. `expected_status=None` accepts any exit status."""
        process = subprocess.run(
            [self.executable, *map(str, arguments)],
            cwd=self.directory,
            env=self.environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert expected_status in (None, process.returncode), (
            f"{arguments} exited with status {process.returncode}: {process.stderr}"
        )
        return process

    def run_json(self, *arguments, expected_status=0):
        process = self.run_command(*arguments, "--json", expected_status=expected_status)
        return json.loads(process.stdout)

    def run_json_concurrently(self, *commands):
        """Map each command line, which is split on spaces, to its `--json` output."""
        outputs = map_concurrently(lambda command: self.run_json(*command.split()), commands)
        return dict(zip(commands, outputs, strict=True))

    @contextmanager
    def start_process(self, *arguments):
        with subprocess.Popen(
            [self.executable, *map(str, arguments)],
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.DEVNULL,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def start_system(self, *options):
        """Run `emsrisk up` until the context exits."""
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        with self.start_process("up", "--port", port, *options) as process:
            wait_for_http(f"{self.url}/healthz", process)
            yield self

    def install_key(self):
        """Use a fixed key, which makes pseudonyms and alert ids reproducible."""
        self.home.mkdir(mode=0o700, exist_ok=True)
        shutil.copy(FORMAT_1_DIRECTORY / "secret.key", self.home)
        (self.home / "secret.key").chmod(0o600)

    def copy_stored_home(self):
        """Copy the format-1 home and set the owner-only modes that git does not store."""
        shutil.copytree(FORMAT_1_DIRECTORY / "home", self.home)
        for path in (self.home, *self.home.rglob("*")):
            path.chmod(0o700 if path.is_dir() else 0o600)

    def configure_webhook(self, url):
        self.environment["EMSRISK_NOTIFY__WEBHOOKS__CASES__URL"] = url
        self.environment["EMSRISK_NOTIFY__WEBHOOKS__CASES__SECRET"] = WEBHOOK_SECRET

    def post_events(self, events):
        headers = {"Authorization": f"Bearer {INGEST_TOKEN}"}
        url = f"{self.url}/v1/events"
        return httpx.post(url, json=events, headers=headers, timeout=60, trust_env=False)

    @contextmanager
    def sign_in(self, name, password):
        """Yield an HTTP client with a session cookie."""
        options = {"follow_redirects": True, "timeout": 60, "trust_env": False}
        with httpx.Client(base_url=self.url, **options) as client:
            client.post("/sign-in", data={"name": name, "password": password}).raise_for_status()
            yield client


def map_concurrently(function, inputs):
    with ThreadPoolExecutor(max_workers=min(os.cpu_count() or 1, 4)) as executor:
        return list(executor.map(function, inputs))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(predicate, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"predicate still false after {timeout_seconds} s"
        time.sleep(0.1)
    return result


def wait_for_http(url, process):
    """Wait until GET `url` succeeds. Fail if `process` exits first."""

    def is_serving():
        assert process.poll() is None, f"{process.args} exited with status {process.returncode}"
        try:
            return httpx.get(url, trust_env=False).is_success
        except httpx.TransportError:
            return False

    wait_until(is_serving)


def fetch_text(url):
    return httpx.get(url, timeout=60, trust_env=False).raise_for_status().text


def parse_form_field(html, name):
    return re.search(rf'name="{name}" value="(\w+)"', html)[1]


@contextmanager
def serve_webhook(status_code=200):
    """Yield the URL of a loopback webhook, and the list of JSON bodies that it has received."""
    request_bodies = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            request_bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status_code)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", request_bodies
        finally:
            server.shutdown()
