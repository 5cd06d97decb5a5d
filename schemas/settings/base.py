"""The base class and shared types of settings sections."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class SettingsSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
