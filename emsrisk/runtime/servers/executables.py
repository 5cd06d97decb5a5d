"""Lookup of executables on PATH, with installation from conda-forge as the fallback."""

import asyncio
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
lazy import rattler

from schemas.errors import UserError


@dataclass(frozen=True)
class ExecutableSpec:
    name: str
    min_version: tuple[int, int]  # Applies to an executable on PATH.
    conda_packages: tuple[str, ...]  # Installed if PATH has no supported version.


REDIS = ExecutableSpec("redis-server", (6, 2), ("redis-server 8.*",))
JAVA = ExecutableSpec("java", (25, 0), ("openjdk 25.*",))
MAVEN = ExecutableSpec("mvn", (3, 8), ("maven 3.*", *JAVA.conda_packages))


def resolve_executable(spec: ExecutableSpec) -> Path:
    """Return the absolute path of a supported version, from PATH or, as a fallback, the cache."""
    system_path = shutil.which(spec.name)
    if system_path and _read_version(system_path) >= spec.min_version:
        return Path(system_path).absolute()
    prefix = ensure_cached_directory(spec.name, partial(_install_from_conda_forge, spec))
    return prefix / "bin" / spec.name


def ensure_cached_directory(name: str, download_files: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, populated by `download_files` if it is incomplete."""
    directory = _get_cache_directory() / name
    # An atomic rename is not possible, because conda packages embed their installation prefix.
    marker_path = directory / ".complete"
    if marker_path.exists():
        return directory
    spinner = Console(stderr=True).status(f"Downloading {name} (first time only)")
    try:
        with spinner, FileLock(_get_cache_directory() / f"{name}.lock"):
            if not marker_path.exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                download_files(directory)
                marker_path.touch()
    except OSError as error:
        raise UserError(
            f"Could not write {directory}: {error}. Set XDG_CACHE_HOME to a writable directory."
        ) from error
    return directory


def _get_cache_directory() -> Path:
    return user_cache_path("emsrisk").absolute()


def _read_version(executable: str) -> tuple[int, int]:
    """Return (major, minor), or (0, 0) if no version is printed, as by the macOS `java` stub."""
    result = subprocess.run([executable, "--version"], capture_output=True, text=True)
    match = re.search(r"[ =](\d+)(?:\.(\d+))?", result.stdout)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def _install_from_conda_forge(spec: ExecutableSpec, prefix: Path) -> None:
    async def install_packages() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            spec.conda_packages,
            gateway=rattler.Gateway(_get_cache_directory() / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, _get_cache_directory() / "packages", show_progress=False
        )

    try:
        asyncio.run(install_packages())
    except Exception as error:  # rattler's exceptions have no common base class.
        major, minor = spec.min_version
        raise UserError(
            f"Could not download {spec.name} from conda-forge. Check the internet connection, "
            f"or install {spec.name} >= {major}.{minor} in a directory on PATH.\n{error}"
        ) from error
