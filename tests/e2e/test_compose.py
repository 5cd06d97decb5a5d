"""Runs the services of docker-compose.yml as local processes, without containers."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import redis

from emsrisk.runtime.servers.child_process import ChildProcess
from emsrisk.runtime.servers.executables import ExecutableSpec, resolve_executable
from emsrisk.runtime.servers.redis_server import prepare_redis
from tests.support.events import make_call_events, make_twelve_recent_calls, write_events_csv
from tests.support.polling import wait_until
from tests.support.servers import find_free_ports, start_kafka_broker
from tests.support.web_client import USER_PASSWORD

REPOSITORY_ROOT = Path(__file__).parents[2]
COMPOSE_EXECUTABLE_SPEC = ExecutableSpec("docker-compose", (0, 0), ("docker-compose >=2.24",))
ENTRYPOINT = json.loads(
    re.search(r"ENTRYPOINT (.*)", (REPOSITORY_ROOT / "Dockerfile").read_text())[1]
)


@pytest.fixture
def services(tmp_path):
    """The services that Compose resolves from a copy of the file and a test `.env`."""
    shutil.copy(REPOSITORY_ROOT / "docker-compose.yml", tmp_path)
    (tmp_path / ".env").write_text("EMSRISK_TIMEZONE=America/New_York\n")
    executable = resolve_executable(COMPOSE_EXECUTABLE_SPEC)
    command = [executable, "--profile", "cli", "config", "--format", "json"]
    config = subprocess.check_output(command, cwd=tmp_path, text=True)
    return json.loads(config.replace("$$", "$"))["services"]


class LocalComposeStack:
    """Runs services as local processes, substituting only host names, ports and volume paths."""

    def __init__(self, services, directory):
        self._services_by_name = services
        self._directory = directory
        container_ports = ("6379", "8000", "9092", "9100", "19092", "19093")
        self.local_by_container_port = dict(
            zip(container_ports, find_free_ports(len(container_ports)), strict=True)
        )
        self._host_substitutions = {
            "kafka:": "localhost:",
            "//redis:": "//localhost:",
            "//:": "//localhost:",
            "0.0.0.0": "127.0.0.1",
            "\nport ": "\nbind 127.0.0.1\nport ",
        }

    def substitute_local_values(self, name, text):
        substitutions = self._host_substitutions | self.local_by_container_port
        for volume in self._services_by_name[name]["volumes"]:
            substitutions[volume["target"]] = self._directory / "volumes" / volume["source"]
            substitutions[volume["target"]].mkdir(parents=True, exist_ok=True)
        pattern = "|".join(map(re.escape, sorted(substitutions, key=len, reverse=True)))
        return re.sub(pattern, lambda match: str(substitutions[match[0]]), text)

    def get_environment(self, name):
        environment = self._services_by_name[name].get("environment", {})
        return {
            variable: self.substitute_local_values(name, value)
            for variable, value in environment.items()
        }

    def start_service(self, name):
        return ChildProcess(
            *self._build_invocation(name, self._get_command(name)),
            log_path=self._directory / f"{name}.log",
        )

    def run_service(self, name, *arguments):
        command, env = self._build_invocation(name, self._get_command(name))
        return subprocess.check_output([*command, *arguments], env=env, text=True)

    def is_healthy(self, name):
        test_type, *arguments = self._services_by_name[name]["healthcheck"]["test"]
        command, env = self._build_invocation(
            name, ["sh", "-c", *arguments] if test_type == "CMD-SHELL" else arguments
        )
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    def _get_command(self, name):
        service = self._services_by_name[name]
        return [*(service["entrypoint"] or ENTRYPOINT), *(service["command"] or [])]

    def _build_invocation(self, name, arguments):
        path = f"{Path(sys.executable).parent}:{prepare_redis().parent}:{os.environ['PATH']}"
        env = os.environ | {"PATH": path} | self.get_environment(name)
        return [self.substitute_local_values(name, argument) for argument in arguments], env


def test_services_have_loopback_ports_pinned_images_and_health_checks(services, tmp_path):
    for name, service in services.items():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+", service["image"]), name
        assert service["restart"] == "no" or service["healthcheck"]["test"], name
        for mount in (volume for volume in service["volumes"] if volume["type"] == "bind"):
            assert (REPOSITORY_ROOT / Path(mount["source"]).relative_to(tmp_path)).is_dir()


def test_dockerignore_includes_every_package():
    pyproject = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
    packages = pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    ignore_patterns = (REPOSITORY_ROOT / ".dockerignore").read_text().splitlines()
    assert {f"!{package}" for package in packages} <= set(ignore_patterns)


def test_compose_commands_process_calls_into_alert(services, tmp_path):
    stack = LocalComposeStack(services, tmp_path)
    secret_paths = [tmp_path / f"volumes/{name}-secret/password" for name in ("redis", "grafana")]
    stack.run_service("secrets")
    passwords = [path.read_text().strip() for path in secret_paths]
    stack.run_service("secrets")
    assert [path.read_text().strip() for path in secret_paths] == passwords
    assert len(set(passwords)) == 2

    broker_properties = {
        variable.removeprefix("KAFKA_").lower().replace("_", "."): value
        for variable, value in stack.get_environment("kafka").items()
    }
    with ExitStack() as exit_stack:
        exit_stack.enter_context(stack.start_service("redis"))
        exit_stack.enter_context(
            start_kafka_broker(tmp_path, broker_properties, stack.local_by_container_port["19092"])
        )
        wait_until(lambda: stack.is_healthy("redis"))
        with redis.Redis(
            "127.0.0.1", stack.local_by_container_port["6379"], password=passwords[0]
        ) as client:
            durability_config = {"appendonly": "yes", "appendfsync": "always"}
            assert client.config_get(*durability_config) == durability_config
        assert not stack.is_healthy("web")
        processes_by_service = {
            name: exit_stack.enter_context(stack.start_service(name))
            for name in ("web", "worker", "nightly")
        }
        for name in processes_by_service:
            wait_until(lambda name=name: stack.is_healthy(name), 120)

        link = re.search(r"http\S+/welcome/\S+", (tmp_path / "web.log").read_text())[0]
        web_client = exit_stack.enter_context(httpx.Client(base_url=link.partition("/welcome")[0]))
        page = web_client.post(
            link, data={"name": "Dana", "password": USER_PASSWORD}, follow_redirects=True
        )
        assert "form_token" in page.text

        history_path = write_events_csv(tmp_path / "history.csv", make_call_events("P0", range(3)))
        stack.run_service("cli", "import", history_path)
        token = (tmp_path / "volumes/home/ingest.token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        web_client.post("/v1/events", json=make_twelve_recent_calls(), headers=headers, timeout=30)
        (alert,) = wait_until(lambda: json.loads(stack.run_service("cli", "alerts", "--json")))
        assert alert["kind"] == "referral"
        stack.run_service("cli", "backup")
        assert any((tmp_path / "volumes/backups").iterdir())
        assert [child.get_exit_code() for child in processes_by_service.values()] == [None] * 3
    assert processes_by_service["nightly"].get_exit_code() == 0
