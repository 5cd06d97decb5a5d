"""Outcome definitions, each of which consists of a cohort, an event and a horizon."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from schemas.settings.base import SettingsSection

# "discharged": each emergency department discharge or, without hospital data, each call.
OutcomeCohortName = Literal["everyone", "discharged"]
# Without hospital data, the first three all mean another EMS call.
OutcomeEvent = Literal["emergency", "acute", "admission", "non_emergent", "cost"]
OutcomeName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
SIX_MONTH_HORIZON_DAYS = 182


class OutcomeDefinition(SettingsSection):
    cohort: OutcomeCohortName = Field(
        description="Who is scored: `everyone`, or `discharged` (at each emergency discharge)."
    )
    event: OutcomeEvent = Field(
        description="What is predicted: `emergency`, `acute`, `admission`, `non_emergent` or "
        "`cost`."
    )
    days: int = Field(ge=1, le=730, description="Prediction horizon in days.")
    threshold: float | None = Field(
        None,
        gt=0,
        description="Probability, or dollars per month for `cost`, that raises an alert. If "
        "unset, no alert is raised.",
    )


BUILT_IN_OUTCOMES = {
    "emergency_6m": OutcomeDefinition(
        cohort="everyone", event="emergency", days=SIX_MONTH_HORIZON_DAYS
    ),
    "acute_6m": OutcomeDefinition(cohort="everyone", event="acute", days=SIX_MONTH_HORIZON_DAYS),
    "non_emergent_6m": OutcomeDefinition(
        cohort="everyone", event="non_emergent", days=SIX_MONTH_HORIZON_DAYS
    ),
    "cost_6m": OutcomeDefinition(cohort="everyone", event="cost", days=SIX_MONTH_HORIZON_DAYS),
    "return_72h": OutcomeDefinition(cohort="discharged", event="admission", days=3),
}


def _apply_built_in_defaults(definitions: Any) -> Any:
    """Fill the omitted fields of each built-in outcome from BUILT_IN_OUTCOMES."""
    if not isinstance(definitions, dict):
        return definitions
    return {
        name: BUILT_IN_OUTCOMES[name].model_dump() | definition
        if name in BUILT_IN_OUTCOMES and isinstance(definition, dict)
        else definition
        for name, definition in definitions.items()
    }


def _validate_thresholds(outcomes: dict[str, OutcomeDefinition]) -> dict[str, OutcomeDefinition]:
    for name, outcome in outcomes.items():
        if outcome.event != "cost" and (outcome.threshold or 0) > 1:
            raise ValueError(
                f"outcomes.{name}.threshold must be a probability, such as 0.05 for 5%"
            )
    return outcomes


OutcomeDefinitions = Annotated[
    dict[OutcomeName, OutcomeDefinition],
    BeforeValidator(_apply_built_in_defaults),
    AfterValidator(_validate_thresholds),
    Field(max_length=16),
]
