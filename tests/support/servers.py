"""Helpers for externally configured servers: TLS certificates, ports and a Kafka broker."""

import socket
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from emsrisk.runtime.servers.child_process import ChildProcess
from emsrisk.runtime.servers.kafka_server import prepare_kafka
from emsrisk.runtime.servers.lifecycle import run_to_completion, wait_until_ready


class CertificateAuthority:
    def __init__(self, directory, name):
        self._directory = directory
        self._common_name = name
        self._private_key = ec.generate_private_key(ec.SECP256R1())
        key_usage = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
        extensions = [x509.BasicConstraints(True, None), key_usage]
        self.certificate_path = self._sign_certificate(name, self._private_key, extensions)

    def issue_certificate(self, host):
        """Return the paths of a new certificate for `host` and of its private key."""
        key = ec.generate_private_key(ec.SECP256R1())
        key_path = self._directory / f"{host}.key"
        key_path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        extensions = [x509.SubjectAlternativeName([x509.DNSName(host)])]
        return self._sign_certificate(host, key, extensions), key_path

    def _sign_certificate(self, name, key, extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={self._common_name}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=1),
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._private_key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        certificate = builder.sign(self._private_key, hashes.SHA256())
        path = self._directory / f"{name}.pem"
        path.write_bytes(certificate.public_bytes(Encoding.PEM))
        return path


def find_free_ports(port_count):
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(port_count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def is_port_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_kafka_broker(directory, properties, port, *format_options):
    config_path = directory / "server.properties"
    config_path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))

    def create_kafka_process(*arguments):
        return ChildProcess(
            [*prepare_kafka(), *arguments], log_path=directory / "kafka.log", cwd=directory
        )

    options = (f"--config={config_path}", f"--cluster-id={'e' * 21}Q", *format_options)
    formatter = create_kafka_process("kafka.tools.StorageTool", "format", *options)
    run_to_completion(formatter, "Kafka storage formatting failed")
    with create_kafka_process("kafka.Kafka", config_path) as broker:
        wait_until_ready(lambda: is_port_listening(port), broker, "Kafka")
        yield
        broker.stop(grace_seconds=0)
