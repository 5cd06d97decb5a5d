"""The Java trust store that Maven uses to download Kafka."""

import re
import ssl
import subprocess

import certifi
import pytest

from emsrisk.runtime.servers.executables import JAVA, resolve_executable
from emsrisk.runtime.servers.kafka_jars import write_trust_store

pytestmark = pytest.mark.integration

PEM_PATTERN = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def test_trust_store_contains_full_ca_bundle_and_requires_no_password(tmp_path):
    certificates = ssl.create_default_context(cafile=certifi.where()).get_ca_certs(binary_form=True)
    java_path = resolve_executable(JAVA)
    trust_store_path = write_trust_store(java_path, certificates, tmp_path)
    keytool_path = java_path.resolve().with_name("keytool")
    command = [keytool_path, "-list", "-rfc", "-keystore", trust_store_path]
    result = subprocess.run(command, input="\n", capture_output=True, text=True, check=True)
    stored_certificates = map(ssl.PEM_cert_to_DER_cert, PEM_PATTERN.findall(result.stdout))
    assert len(certificates) > 1
    assert set(stored_certificates) == set(certificates)
