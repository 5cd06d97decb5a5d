"""The version of the storage format, which Redis and every backup record."""

from schemas.errors import UserError

FORMAT_VERSION = 1


def validate_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"Storage format version {version} is not supported; the maximum is {FORMAT_VERSION}. "
            "Upgrade emsrisk."
        )
