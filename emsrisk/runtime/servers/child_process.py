"""Child processes that are terminated when their parent exits."""

import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

LOOPBACK_HOST = "127.0.0.1"

# The shell forks a subshell that blocks on a pipe from the parent, and then execs the command.
# When the parent exits for any reason, the pipe closes and the subshell kills the process group.
# Unlike PR_SET_PDEATHSIG, this does not depend on Linux or on the thread that started the child.
_PARENT_WATCH_SCRIPT = """\
exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-"""


def find_free_port() -> int:
    with socket.create_server((LOOPBACK_HOST, 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


class ChildProcess:
    """A process in a new session, so that the terminal sends SIGINT only to the parent.

    `env` is added to the parent's environment. Output is appended to `log_path`; if `log_path` is
    None, the child inherits stdout and stderr. As a context manager, it calls `start` on entry and
    `stop` on exit.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        log_path: Path | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.command = command
        self.env = env or {}
        self.log_path = log_path
        self.cwd = cwd

    def __enter__(self) -> ChildProcess:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    def start(self) -> None:
        with self.log_path.open("ab") if self.log_path else nullcontext() as log_file:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _PARENT_WATCH_SCRIPT, "emsrisk", *self.command],
                env={**os.environ, **self.env},
                cwd=self.cwd,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )

    def get_exit_code(self) -> int | None:
        """Return None while the process is running."""
        return self._process.poll()

    def restart_if_exited(self) -> bool:
        """Return whether the process was restarted. Does not wait for readiness."""
        if self.get_exit_code() is None:
            return False
        self.stop()
        self.start()
        return True

    def stop(self, grace_seconds: float = 20) -> None:
        """Send SIGTERM, wait up to `grace_seconds`, then send SIGKILL to the process group."""
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
        finally:
            self._process.kill()
            self._process.communicate()  # Closes the pipe that _PARENT_WATCH_SCRIPT reads.
