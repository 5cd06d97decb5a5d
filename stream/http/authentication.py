"""The ingest token that authenticates HTTP event producers."""

import secrets
from pathlib import Path

from filelock import FileLock
lazy from fastapi.security import HTTPAuthorizationCredentials

from emsrisk_core.files import write_file_atomically
from schemas.errors import UserError
from schemas.settings.root import Settings


def load_ingest_token(settings: Settings) -> str:
    """Return `settings.ingest_token`. If it is None, read ingest.token, created if missing."""
    if settings.ingest_token is not None:
        token = settings.ingest_token.get_secret_value()
    else:
        path = _get_token_path(settings)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                write_file_atomically(path, f"{secrets.token_urlsafe(32)}\n".encode())
        token = path.read_text()
    if not token.strip():
        raise UserError(
            f"The ingest token {describe_token_source(settings)} is empty. "
            "Remove it to generate a new token."
        )
    return token.strip()


def describe_token_source(settings: Settings) -> str:
    if settings.ingest_token is None:
        return f"in {_get_token_path(settings)}"
    return "in the ingest_token setting"


def is_valid_token(supplied_token: str, expected_token: str) -> bool:
    return secrets.compare_digest(supplied_token.encode(), expected_token.encode())


def is_valid_bearer_token(credentials: HTTPAuthorizationCredentials | None, token: str) -> bool:
    return credentials is not None and is_valid_token(credentials.credentials.strip(), token)


def _get_token_path(settings: Settings) -> Path:
    return settings.home / "ingest.token"
