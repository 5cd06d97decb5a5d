"""Loading of the settings at the start of a command."""

from tomllib import TOMLDecodeError
from typing import Any

from pydantic import ValidationError
from pydantic_settings import SettingsError

from emsrisk.runtime.log_config import configure_logging
from schemas.errors import UserError, format_validation_error
from schemas.settings.root import Settings


def load_settings(**overrides: Any) -> Settings:
    """Configure logging and load the settings. `overrides` that are not None take precedence."""
    configure_logging()
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except (ValidationError, SettingsError, TOMLDecodeError) as error:
        detail = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise UserError(
            f"Invalid setting in an option, emsrisk.toml or an EMSRISK_* variable. {detail}"
        ) from None
