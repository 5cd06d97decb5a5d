"""Model versions and their promotion log."""

from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

ModelAction = Literal["promoted", "refused", "rolled back to"]


class ModelEvent(BaseModel):
    """A promotion, refusal or rollback of a model version."""

    version: str
    at: AwareDatetime
    action: ModelAction
    why: str
    settings: dict[str, Any] = Field({}, description="The settings used in training.")


class ModelVersion(BaseModel):
    version: str
    current: bool
    trained_from: AwareDatetime
    trained_as_of: AwareDatetime
    metrics: dict[str, float]
    events: list[ModelEvent]
