"""Download of Kafka's JAR files with Maven."""

import os
import shutil
import ssl
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from emsrisk.runtime.servers.child_process import ChildProcess
from emsrisk.runtime.servers.executables import MAVEN, ensure_cached_directory, resolve_executable
from emsrisk.runtime.servers.lifecycle import run_to_completion

KAFKA_VERSION = "4.4.0"


def resolve_kafka_classpath(java_path: Path) -> Path:
    directory = ensure_cached_directory(
        f"kafka-{KAFKA_VERSION}", partial(_download_jars, java_path)
    )
    return directory / "jars" / "*"


def write_trust_store(java_path: Path, der_certificates: Sequence[bytes], directory: Path) -> Path:
    """Write a JKS trust store in `directory`, and return its path.

    This runs the JDK's KeyStore API in one JVM. `keytool -importcert` imports one certificate per
    JVM start, which takes over 30 seconds for a typical CA bundle.
    """
    bundle_path = directory / "trusted.pem"
    trust_store_path = directory / "trusted.jks"
    bundle_path.write_text("".join(map(ssl.DER_cert_to_PEM_cert, der_certificates)))
    source_path = Path(__file__).with_name("WriteTrustStore.java")
    command = [java_path, source_path, bundle_path, trust_store_path]
    process = ChildProcess(command, log_path=directory / "trust-store.log")
    run_to_completion(process, "Could not create the Java trust store")
    return trust_store_path


def _download_jars(java_path: Path, directory: Path) -> None:
    repository_directory = directory / "repository"
    command: list[str | Path] = [
        resolve_executable(MAVEN),
        "--batch-mode",
        "--quiet",
        "--strict-checksums",
        f"-Dmaven.repo.local={repository_directory}",
        f"-Dkafka.version={KAFKA_VERSION}",
    ]
    # mvn is a shell script, so PATH must contain the system utilities as well as `java_path`.
    search_path = [str(java_path.parent), *os.get_exec_path(), os.defpath]
    environment = {"JAVA_HOME": "", "PATH": os.pathsep.join(search_path)}
    # A downloaded JDK lacks locally installed CA certificates, such as a TLS proxy's.
    is_downloaded_jdk = java_path.is_relative_to(directory.parent)
    ca_certificates = ssl.create_default_context().get_ca_certs(binary_form=True)
    if is_downloaded_jdk and ca_certificates:
        trust_store_path = write_trust_store(java_path, ca_certificates, directory)
        # The path is relative, because mvn splits MAVEN_OPTS at spaces.
        trust_store_option = f"-Djavax.net.ssl.trustStore={trust_store_path.name}"
        environment["MAVEN_OPTS"] = f"{trust_store_option} {os.getenv('MAVEN_OPTS', '')}"
    shutil.copy(Path(__file__).with_name("kafka.pom.xml"), directory / "pom.xml")
    process = ChildProcess(command, environment, log_path=directory / "maven.log", cwd=directory)
    run_to_completion(
        process,
        f"Could not download Kafka {KAFKA_VERSION} with Maven. Check the internet connection",
    )
    shutil.rmtree(repository_directory)
