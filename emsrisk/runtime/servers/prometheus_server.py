"""A local Prometheus server on the loopback interface, with the production alert rules."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from emsrisk.runtime.servers.child_process import LOOPBACK_HOST, ChildProcess, find_free_port
from emsrisk.runtime.servers.executables import ExecutableSpec, resolve_executable
from emsrisk.runtime.servers.lifecycle import LocalServer, lock_data_directory, wait_until_ready
from emsrisk_core.files import write_file_atomically

PROMETHEUS = ExecutableSpec("prometheus", (2, 34), ("prometheus >=2.34",))
_WORKER_TARGETS_FILENAME = "workers.json"


@contextmanager
def run_local_prometheus(directory: Path, web_url: str) -> Iterator[LocalServer]:
    """Run Prometheus on the data in `directory`, and yield once it is ready at an HTTP URL."""
    executable = resolve_executable(PROMETHEUS)
    with lock_data_directory(directory, "Prometheus"):
        (directory / "rules.yml").write_text(files().joinpath("rules.yml").read_text())
        (directory / "prometheus.yml").write_text(json.dumps(_build_config(web_url), indent=2))
        write_worker_targets(directory, [])
        address = f"{LOOPBACK_HOST}:{find_free_port()}"
        options = (f"--web.listen-address={address}", "--storage.tsdb.retention.time=90d")
        log_path = directory / "prometheus.log"
        with ChildProcess([executable, *options], log_path=log_path, cwd=directory) as process:
            wait_until_ready(lambda: _is_server_ready(address), process, "Prometheus")
            yield LocalServer(f"http://{address}", process)


def write_worker_targets(directory: Path, addresses: Sequence[str]) -> None:
    """Update the service discovery file, which Prometheus reloads on change."""
    path = directory / _WORKER_TARGETS_FILENAME
    content = json.dumps([{"targets": addresses}])
    if not path.exists() or path.read_text() != content:
        write_file_atomically(path, content.encode())


def _build_config(web_url: str) -> dict[str, object]:
    url_parts = urlsplit(web_url)
    return {
        "global": {"scrape_interval": "5s", "evaluation_interval": "15s"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [
            {
                "job_name": "web",
                "scheme": url_parts.scheme,
                # The target is local, and its certificate is issued for the public host name.
                "tls_config": {"insecure_skip_verify": True},
                # A fixed instance label keeps the series continuous if the port changes.
                "static_configs": [{"targets": [url_parts.netloc], "labels": {"instance": "web"}}],
            },
            {"job_name": "worker", "file_sd_configs": [{"files": [_WORKER_TARGETS_FILENAME]}]},
        ],
    }


def _is_server_ready(address: str) -> bool:
    try:
        return httpx.get(f"http://{address}/-/ready", trust_env=False).is_success
    except httpx.TransportError:
        return False
