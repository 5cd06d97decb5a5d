"""External Kafka and Redis with TLS and authentication, and the web process with HTTPS."""

import json
import socket
import ssl
import subprocess
from types import SimpleNamespace

import httpx
import psutil
import pytest

from emsrisk.runtime.discovery import connect_database
from emsrisk.runtime.servers.child_process import ChildProcess
from emsrisk.runtime.servers.lifecycle import wait_until_ready
from emsrisk.runtime.servers.redis_server import prepare_redis
from emsrisk.runtime.settings_loader import load_settings
from emsrisk_core.storage.crypto import Keyring
from schemas.errors import UserError
from stream.kafka.broker_client import BrokerClient
from tests.support.events import make_call_events, make_twelve_recent_calls
from tests.support.polling import wait_until
from tests.support.servers import (
    CertificateAuthority,
    find_free_ports,
    is_port_listening,
    start_kafka_broker,
)
from tests.support.web_client import USER_PASSWORD

SERVICE_PASSWORD = "heron-on-the-weir"


@pytest.fixture(scope="module")
def secured_services(tmp_path_factory):
    """TLS-only Redis, and Kafka with a SCRAM listener and a mutual TLS listener."""
    directory = tmp_path_factory.mktemp("county")
    authority = CertificateAuthority(directory, "county")
    certificate_path, key_path = authority.issue_certificate("localhost")
    (directory / "keystore.pem").write_text(key_path.read_text() + certificate_path.read_text())
    scram_port, mtls_port, controller_port, redis_port = find_free_ports(4)
    listeners = f"SASL_SSL://localhost:{scram_port},SSL://localhost:{mtls_port}"
    broker_properties = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "log.dirs": "data",
        "listeners": f"{listeners},CONTROLLER://localhost:{controller_port}",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "SSL",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@localhost:{controller_port}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.certificate_path,
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
    }
    scram_user_option = f"--add-scram=SCRAM-SHA-512=[name=emsrisk,password={SERVICE_PASSWORD}]"
    (directory / "redis.conf").write_text(
        f"bind 127.0.0.1\nport 0\ntls-port {redis_port}\ntls-auth-clients no\n"
        f"requirepass {SERVICE_PASSWORD}\n"
        f"tls-cert-file {certificate_path}\ntls-key-file {key_path}\n"
    )
    with (
        ChildProcess(
            [prepare_redis(), "redis.conf"], log_path=directory / "redis.log", cwd=directory
        ) as redis_process,
        start_kafka_broker(directory, broker_properties, scram_port, scram_user_option),
    ):
        wait_until_ready(lambda: is_port_listening(redis_port), redis_process, "Redis")
        yield SimpleNamespace(
            ca=authority.certificate_path,
            untrusted_ca=CertificateAuthority(directory, "untrusted").certificate_path,
            key_pair={"certificate": certificate_path, "key": key_path},
            scram_port=scram_port,
            mtls_port=mtls_port,
            redis_port=redis_port,
        )


def test_https_events_pass_through_secured_servers_without_leaking_password(secured_services, cli):
    (port,) = find_free_ports(1)
    public_url = f"https://localhost:{port}"
    cli.settings |= {
        "clock": "wall",
        "kafka": f"localhost:{secured_services.scram_port}",
        "kafka_security__ca": secured_services.ca,
        "kafka_security__user": "emsrisk",
        "kafka_security__password": SERVICE_PASSWORD,
        "redis_url": f"rediss://:{SERVICE_PASSWORD}@localhost:{secured_services.redis_port}",
        "redis_ca": secured_services.ca,
        "web__port": port,
    }
    options = [f"--{name}={path}" for name, path in secured_services.key_pair.items()]
    options += ["--public-url", public_url]
    popen_options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ssl_context = ssl.create_default_context(cafile=secured_services.ca)
    with (
        cli.start_command("up", "--prometheus", *options, **popen_options) as supervisor,
        httpx.Client(verify=ssl_context) as client,
    ):
        output = ""
        while "/welcome/" not in output:
            line = supervisor.stdout.readline()
            assert line, output
            output += line
        assert f"ready at {public_url}" in output
        welcome_response = client.post(
            output.split()[-1], data={"name": "Dana", "password": USER_PASSWORD}
        )
        assert "Secure" in welcome_response.headers["Set-Cookie"]
        assert cli.run_command("users", "add", "Lee").stdout.startswith(public_url)

        headers = {"Authorization": f"Bearer {(cli.home / 'ingest.token').read_text().strip()}"}
        response = client.post(
            f"{public_url}/v1/events", json=make_twelve_recent_calls(), headers=headers
        )
        assert response.json()["accepted"] == 12
        output += json.dumps(cli.wait_for_zero_lag()) + client.get(f"{public_url}/metrics").text
        query_url = (
            f"{cli.run_json_command('status')['prometheus']}/api/v1/query?query=emsrisk_visits"
        )
        wait_until(lambda: httpx.get(query_url).json()["data"]["result"])
        output += str([child.cmdline() for child in psutil.Process(supervisor.pid).children()])
        # Read the shutdown output here, because start_command closes the pipe on exit.
        supervisor.terminate()
        output += supervisor.stdout.read()
    assert SERVICE_PASSWORD not in output

    security_settings = {"ca": secured_services.ca, **secured_services.key_pair}
    mtls_settings = {
        "kafka": f"localhost:{secured_services.mtls_port}",
        "kafka_security": security_settings,
    }
    with BrokerClient(load_settings(**mtls_settings, topics=cli.topics)) as broker:
        keyring = Keyring.from_file(cli.home / "secret.key")
        assert [alert.kind for alert in broker.read_published_alerts(keyring)] == ["referral"]


def test_worker_authenticates_with_client_certificate(secured_services, cli):
    security_settings = json.dumps(
        {"ca": secured_services.ca, **secured_services.key_pair}, default=str
    )
    cli.settings |= {
        "kafka": f"localhost:{secured_services.mtls_port}",
        "kafka_security": security_settings,
    }
    with cli.start_system():
        headers = {"Authorization": f"Bearer {(cli.home / 'ingest.token').read_text().strip()}"}
        httpx.post(f"{cli.url}/v1/events", json=make_call_events("P1", range(3)), headers=headers)
        assert cli.wait_for_zero_lag()["visits"] == 3


def test_kafka_connection_errors_name_cause(secured_services):
    valid_security = {"ca": secured_services.ca, "user": "emsrisk", "password": SERVICE_PASSWORD}
    scram_address = f"localhost:{secured_services.scram_port}"
    mtls_address = f"localhost:{secured_services.mtls_port}"
    for address, security_settings, message in [
        (scram_address, valid_security | {"password": SERVICE_PASSWORD * 2}, "SASL credentials"),
        (scram_address, valid_security | {"mechanism": "PLAIN"}, "SASL credentials"),
        (scram_address, valid_security | {"ca": secured_services.untrusted_ca}, "is not trusted"),
        (
            f"127.0.0.1:{secured_services.scram_port}",
            valid_security,
            "not trusted: IP address mismatch",
        ),
        (scram_address, valid_security | {"ca": "missing.pem"}, "Cannot read"),
        (mtls_address, {"ca": secured_services.ca}, "kafka_security.certificate"),
        (scram_address, valid_security | {"tls": False}, "requires tls = true"),
        (scram_address, {"password": SERVICE_PASSWORD}, "must be set together"),
    ]:
        with pytest.raises(UserError, match=message) as error:
            BrokerClient(
                load_settings(kafka=address, kafka_security=security_settings)
            ).create_topics()
        assert SERVICE_PASSWORD not in str(error.value)


def test_redis_connection_errors_name_cause(secured_services):
    trusted_ca, untrusted_ca = secured_services.ca, secured_services.untrusted_ca
    for url, ca, message in [
        (f"rediss://:{SERVICE_PASSWORD}x@localhost", trusted_ca, "refused the password"),
        ("rediss://localhost", trusted_ca, "refused the password"),
        (f"rediss://:{SERVICE_PASSWORD}@localhost", untrusted_ca, "is not trusted"),
        (f"rediss://:{SERVICE_PASSWORD}@127.0.0.1", trusted_ca, "not trusted: IP address mismatch"),
        (f"redis://:{SERVICE_PASSWORD}@localhost", trusted_ca, "must begin with rediss://"),
    ]:
        with pytest.raises(UserError, match=message) as error:
            connect_database(
                load_settings(redis_url=f"{url}:{secured_services.redis_port}", redis_ca=ca)
            )
        assert SERVICE_PASSWORD not in str(error.value)


def test_mismatched_certificate_is_rejected_before_startup(secured_services, cli):
    options = [
        "--certificate",
        secured_services.untrusted_ca,
        "--key",
        secured_services.key_pair["key"],
    ]
    assert "matching pair" in cli.run_command("up", *options, expect_success=False).stderr
    assert not (cli.home / "redis").exists()


def test_port_persists_across_restarts_and_conflict_is_an_error(cli):
    with cli.start_system():
        port = int(cli.url.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port)):
        assert (
            f"Cannot listen on 127.0.0.1:{port}"
            in cli.run_command("up", expect_success=False).stderr
        )
    with cli.start_system():
        assert cli.url == f"http://127.0.0.1:{port}"
