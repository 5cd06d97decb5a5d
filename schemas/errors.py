"""The base class of user errors, and formatting of validation errors."""

from pydantic import ValidationError


class UserError(Exception):
    """An error that the user can fix. The message states the cause and the fix."""


def format_validation_error(error: ValidationError) -> str:
    """Format each field's error without the input value, which may be personal data."""
    messages = []
    for detail in error.errors(include_input=False, include_url=False, include_context=False):
        message = detail["msg"].removeprefix("Value error, ")
        field = ".".join(str(part) for part in detail["loc"])
        messages.append(f"{field}: {message}" if field else message)
    return "; ".join(messages)
