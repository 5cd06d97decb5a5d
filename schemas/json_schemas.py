"""JSON Schemas of events and alerts, for external producers and consumers."""

from typing import Any

from schemas.alerts import Alert
from schemas.events import Encounter, Event, InputMessage, Member

JsonSchema = dict[str, Any]

_SCHEMA_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
EXAMPLE_EVENT = {
    "incident_id": "26-0412877",
    "dispatched_at": "2026-03-01T14:05:00-05:00",
    "patient_id": "PT0440832",
    "dispatch_reason": "Falls",
    "chief_complaint": "lift assist",
    "age": 78,
    "zip_code": "27405",
}


def build_alert_schema() -> JsonSchema:
    return _SCHEMA_DIALECT | Alert.model_json_schema(mode="serialization")


def build_hospital_schemas() -> dict[str, JsonSchema]:
    models_by_name: dict[str, type[InputMessage]] = {"encounter": Encounter, "member": Member}
    return {
        name: _SCHEMA_DIALECT | model.model_json_schema() for name, model in models_by_name.items()
    }


def build_event_schema() -> JsonSchema:
    """Return the event schema. Each `anyOf` lists the canonical type, then the coercible ones."""
    schema = Event.model_json_schema()
    for field in schema["properties"].values():
        canonical_schema = {
            key: field.pop(key) for key in ("type", "format", "minLength") if key in field
        }
        variants = field.setdefault("anyOf", [canonical_schema])
        variants += _get_coercible_schemas(variants[0])
    schema["properties"]["dispatched_at"]["pattern"] = r"^[+-]?\d"
    return _SCHEMA_DIALECT | schema | {"examples": [EXAMPLE_EVENT]}


def _get_coercible_schemas(canonical_schema: JsonSchema) -> list[JsonSchema]:
    number_schema, text_schema = {"type": "number"}, {"type": "string"}
    if "format" in canonical_schema:  # a naive datetime, Unix seconds, or "unknown"
        return [number_schema, text_schema]
    if canonical_schema["type"] == "string":
        return [number_schema]
    return [text_schema, {"enum": [0, 1, -1, 999, False, True]}]  # -1 and 999 mean unknown
