"""TLS and SASL options for kafka-python, aiokafka and Faust, and a connection check."""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kafka.errors import KafkaError
lazy from aiokafka import errors
lazy from faust import SASLCredentials

from schemas.errors import UserError
from schemas.settings.root import Settings
from schemas.settings.services import KafkaSecuritySettings
lazy from stream.kafka.consumer import check_broker_connection

_CONNECT_TIMEOUT_MS = 3_000


class BrokerConnectionError(UserError, KafkaError):  # type: ignore[misc]
    """A UserError to CLI commands, which exit, and a KafkaError to services, which retry."""

    def __str__(self) -> str:
        return str(self.args[0])


def build_client_options(security: KafkaSecuritySettings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": "PLAINTEXT"}
    if security.is_encrypted:
        options = {"security_protocol": "SSL", "ssl_context": _create_ssl_context(security)}
    if security.password:
        options |= {
            "security_protocol": f"SASL_{options['security_protocol']}",
            "sasl_mechanism": security.mechanism,
            "sasl_plain_username": security.user,
            "sasl_plain_password": security.password.get_secret_value(),
        }
    return options


def build_faust_credentials(security: KafkaSecuritySettings) -> Any:
    options = build_client_options(security)
    if "sasl_mechanism" not in options:
        return options.get("ssl_context")
    return SASLCredentials(
        username=options["sasl_plain_username"],
        password=options["sasl_plain_password"],
        mechanism=options["sasl_mechanism"],
        ssl_context=options.get("ssl_context"),
    )


def check_credentials(settings: Settings) -> None:
    """Raise BrokerConnectionError with the cause if a TLS or SASL connection fails.

    kafka-python would retry and report only a timeout.
    """
    options = build_client_options(settings.kafka_security)
    if options["security_protocol"] != "PLAINTEXT":
        connection_check = _check_bootstrap_servers(settings.kafka or "", options)
        # The calling thread may already have a running event loop.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(asyncio.run, connection_check).result()


async def _check_bootstrap_servers(bootstrap_servers: str, options: dict[str, Any]) -> None:
    for address in bootstrap_servers.split(","):
        host, _, port = address.rpartition(":")
        try:
            await check_broker_connection(
                host.strip("[]"), int(port), request_timeout_ms=_CONNECT_TIMEOUT_MS, **options
            )
        except ssl.SSLCertVerificationError as error:
            raise BrokerConnectionError(
                f"The certificate of Kafka at {address} is not trusted: {error.verify_message}. "
                "Set kafka_security.ca to the issuing CA, and use the certificate's host name."
            ) from None
        except errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError:
            raise BrokerConnectionError(
                f"Kafka at {address} rejected the SASL credentials. "
                "Check kafka_security.user, .password and .mechanism."
            ) from None
        except OSError, errors.KafkaError:
            continue  # another bootstrap broker may be reachable
        return
    raise BrokerConnectionError(
        f"Kafka at {bootstrap_servers} did not respond over {options['security_protocol']}. "
        "Verify that the broker is running and that the port in the kafka setting is correct. "
        "If the broker requires mutual TLS, set kafka_security.certificate."
    )


def _create_ssl_context(security: KafkaSecuritySettings) -> ssl.SSLContext:
    """Create a context that verifies the certificate chain and the host name."""
    try:
        context = ssl.create_default_context(cafile=security.ca)
        if security.certificate:
            context.load_cert_chain(security.certificate, security.key, password="")
    except OSError as error:
        raise UserError(
            f"Cannot read kafka_security.ca, .certificate or .key ({error.strerror}). "
            "Each must be a PEM file, and the key must have no passphrase."
        ) from None
    return context
