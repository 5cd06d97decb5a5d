"""A password-protected local Redis server that syncs each write before acknowledging it."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import redis

from emsrisk.runtime.servers.child_process import LOOPBACK_HOST, ChildProcess, find_free_port
from emsrisk.runtime.servers.executables import REDIS, resolve_executable
from emsrisk.runtime.servers.lifecycle import LocalServer, lock_data_directory, wait_until_ready

_CONFIG_TEMPLATE = """\
bind {host}
port {port}
requirepass {password}
appendonly yes
appendfsync always
save ""
maxmemory-policy noeviction
# A crash report would include stored values.
crash-log-enabled no
"""


def prepare_redis() -> Path:
    """Return the path of redis-server. Download it if necessary."""
    return resolve_executable(REDIS)


@contextmanager
def run_local_redis(directory: Path) -> Iterator[LocalServer]:
    """Run Redis on the data in `directory`, and yield once it is loaded. The address is a URL."""
    executable = prepare_redis()
    with lock_data_directory(directory, "Redis"):
        port = find_free_port()
        password = secrets.token_hex(32)
        config_path = directory / "redis.conf"
        config_path.touch()
        config_path.chmod(0o600)
        config_path.write_text(
            _CONFIG_TEMPLATE.format(host=LOOPBACK_HOST, port=port, password=password)
        )
        url = f"redis://:{password}@{LOOPBACK_HOST}:{port}/0"
        command: list[str | Path] = [executable, config_path.name]
        with ChildProcess(command, log_path=directory / "redis.log", cwd=directory) as process:
            wait_until_ready(lambda: _is_data_loaded(url), process, "Redis")
            yield LocalServer(url, process)


def _is_data_loaded(url: str) -> bool:
    try:
        with redis.Redis.from_url(url, socket_timeout=5) as client:
            client.dbsize()  # Raises BusyLoadingError while the append-only file is loading.
    except redis.ConnectionError, redis.TimeoutError:
        return False
    return True
