"""Input events (dispatches, hospital encounters, members), and their parsing and validation."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from enum import StrEnum
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from schemas.errors import format_validation_error

MAX_EVENT_BYTES = 64 * 1024
MAX_RECORDS_PER_INCIDENT = 2_000
MAX_FUTURE_SECONDS = 86_400
# An earlier dispatch time is a placeholder or a number misparsed as a timestamp.
MIN_DISPATCH_TIMESTAMP = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
_EPOCH = datetime(1970, 1, 1)

# The result of processing an event. A duplicate may still revise its visit.
ProcessingResult = Literal["visit", "duplicate", "unidentified", "skipped", "rejected"]
HospitalProcessingResult = Literal["encounter", "member", "unidentified", "skipped"]

# Source values for "unknown". They parse as null, so that the event is not rejected.
_NULL_TOKENS = {
    "",
    "unknown",
    "unk",
    "u",
    "n/a",
    "na",
    "null",
    "none",
    "not recorded",
    "0000-00-00",
    "-1",
    "999",
}
_IS_HOMELESS_BY_TEXT = {"homeless": True, "not homeless": False}

TimestampFields = Iterable[tuple[str, datetime | None]]
ClinicalCode = Annotated[str, Field(min_length=1, max_length=200)]
BoundedFloat = Annotated[float, Field(ge=-1e12, le=1e12)]


def _replace_null_token(value: object) -> object:
    if not isinstance(value, str):
        return None if value in (-1, 999) else value
    text = value.strip().casefold()
    return None if text in _NULL_TOKENS else value


def _parse_housing_status(value: object) -> object:
    if not isinstance(value, str):
        return value
    return _IS_HOMELESS_BY_TEXT.get(value.strip().casefold(), value)


def _strip_time_component(value: object) -> object:
    return value.partition("T")[0] if isinstance(value, str) else value


T = TypeVar("T")  # a `type` alias would appear as a definition in the JSON Schemas
Nullable = Annotated[T | None, BeforeValidator(_replace_null_token)]
NullableDate = Nullable[Annotated[date, BeforeValidator(_strip_time_component)]]
NullableAge = Nullable[Annotated[float, Field(ge=0, le=125)]]
NullableHomelessFlag = Nullable[Annotated[bool, BeforeValidator(_parse_housing_status)]]


class InputMessage(BaseModel):
    model_config = ConfigDict(
        coerce_numbers_to_str=True, str_strip_whitespace=True, hide_input_in_errors=True
    )

    def get_timestamp_fields(self) -> TimestampFields:
        """Return (field name, value) for each timestamp field."""
        return ()

    def to_payload(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()


class Event(InputMessage):
    """One record of a dispatch. Unknown fields are ignored, and blank text equals null."""

    incident_id: str = Field(min_length=1, description="The CAD system's id of the incident.")
    dispatched_at: datetime = Field(
        description="Without a UTC offset, the county's timezone applies."
    )

    record_id: str | None = Field(None, description="Identifies one record across its revisions.")
    updated_at: Nullable[datetime] = Field(None, description="Orders the revisions of a record.")
    void: Nullable[bool] = Field(None, description="True voids the record.")

    patient_id: str | None = Field(None, description="Stable across all of a patient's calls.")
    first_name: str | None = None
    last_name: str | None = None
    birth_date: NullableDate = None
    address: str | None = None
    phone: str | None = None

    call_type: str | None = Field(None, description="The requested service, such as a transfer.")
    dispatch_reason: str | None = Field(
        None, description="The problem as the dispatcher recorded it."
    )
    chief_complaint: str | None = Field(None, description="The problem as the patient reported it.")
    impression: str | None = Field(None, description="The crew's clinical impression.")
    disposition: str | None = Field(None, description="How the call ended.")
    destination: str | None = None
    lift_assist: Nullable[bool] = Field(
        None, description="True if the source flags the call as a lift assist."
    )
    sickle_cell: Nullable[bool] = Field(
        None, description="True if the source flags the call as sickle-cell related."
    )

    age: NullableAge = Field(None, description="In years.")
    gender: str | None = None
    race: str | None = Field(None, description="Kept for the equity audit; never a model input.")
    homeless: NullableHomelessFlag = None
    insurance: str | None = Field(None, description="The payer's name.")
    zip_code: str | None = None

    def get_timestamp_fields(self) -> TimestampFields:
        return ("dispatched_at", self.dispatched_at), ("updated_at", self.updated_at)


class Cause(StrEnum):
    TOO_LARGE = "too_large"
    INVALID = "invalid"
    BAD_TIME = "bad_time"
    NO_TIMEZONE = "no_timezone"


class Rejection(BaseModel):
    """The reason that an event was rejected. It never contains the event's values."""

    cause: Cause
    reason: str
    position: str = Field("", description="Topic, partition and offset, or file and line.")


def validate_payload_size(payload: bytes) -> Rejection | None:
    if len(payload) <= MAX_EVENT_BYTES:
        return None
    reason = f"the event is {len(payload):,} bytes; the limit is {MAX_EVENT_BYTES:,}"
    return Rejection(cause=Cause.TOO_LARGE, reason=reason)


def convert_to_epoch_seconds(value: datetime, timezone: tzinfo | None) -> float:
    """Return Unix seconds. A time in a DST gap or overlap uses the pre-transition offset."""
    if value.tzinfo or timezone is None:
        return value.timestamp()
    # Faster than `value.replace(tzinfo=timezone).timestamp()`.
    return (value - _EPOCH - (timezone.utcoffset(value) or timedelta())).total_seconds()


def validate_event(
    event: InputMessage, timezone: tzinfo | None, wall_time: float, *, check_size: bool = True
) -> Rejection | None:
    """Check the timestamps and the serialized size of a parsed `event`, from any source.

    A caller that has already bounded the size passes `check_size=False` to skip serialization.
    """
    for name, timestamp in event.get_timestamp_fields():
        if timestamp is None:
            continue
        if timezone is None and not timestamp.tzinfo:
            reason = "a time has no offset; set EMSRISK_TIMEZONE, for example to America/New_York"
            return Rejection(cause=Cause.NO_TIMEZONE, reason=reason)
        seconds = convert_to_epoch_seconds(timestamp, timezone)
        # A future `updated_at` would take precedence over every later correction.
        if seconds > wall_time + MAX_FUTURE_SECONDS:
            return Rejection(cause=Cause.BAD_TIME, reason=f"{name}: is over a day in the future")
        if seconds < MIN_DISPATCH_TIMESTAMP and name == "dispatched_at":
            return Rejection(cause=Cause.BAD_TIME, reason=f"{name}: is before 1990")
    return validate_payload_size(event.to_payload()) if check_size else None


class Measurement(InputMessage):
    code: ClinicalCode = Field(description="A LOINC code or a name, such as 8867-4 or pulse.")
    value: BoundedFloat
    at: Nullable[datetime] = Field(
        None, description="When the result was reported. Defaults to the discharge time."
    )


class HospitalMessage(InputMessage):
    facility: str | None = Field(None, description="The hospital or payer that issued the ids.")
    updated_at: Nullable[datetime] = Field(None, description="Orders the revisions of a record.")
    void: Nullable[bool] = Field(None, description="True voids the record.")

    patient_id: str | None = Field(
        None, description="Set only if it equals the dispatch feed's patient id."
    )
    mrn: str | None = Field(None, description="The facility's medical record number.")
    first_name: str | None = None
    last_name: str | None = None
    birth_date: NullableDate = None
    died_on: NullableDate = None
    address: str | None = None
    phone: str | None = None

    age: NullableAge = None
    gender: str | None = None
    race: str | None = Field(None, description="Kept for audits; never a model input.")
    homeless: NullableHomelessFlag = None
    insurance: str | None = None
    zip_code: str | None = None
    social: dict[ClinicalCode, ClinicalCode] = Field(
        {}, description="Social factors by name, such as marital_status or language."
    )

    @field_validator("died_on")
    @classmethod
    def _reject_future_date(cls, day: date | None) -> date | None:
        """Dates from 2090 are accepted, as placeholders for a living patient."""
        if day and date.today() + timedelta(1) < day < date(2090, 1, 1):
            raise ValueError("is in the future")
        return day

    def get_timestamp_fields(self) -> TimestampFields:
        return [("updated_at", self.updated_at)]


class Encounter(HospitalMessage):
    """An emergency visit or inpatient stay. Across revisions, lists merge and scalars overwrite."""

    encounter_id: str = Field(min_length=1, description="Unique within the facility.")
    kind: Nullable[Literal["emergency", "inpatient"]] = None
    arrived_at: Nullable[datetime] = None
    discharged_at: Nullable[datetime] = None
    disposition: str | None = Field(None, description="Free text, or a UB-04, HL7 or FHIR code.")
    acuity: Nullable[Annotated[int, Field(ge=1, le=5)]] = Field(None, description="ESI level.")
    cost: BoundedFloat | None = Field(None, description="In dollars.")
    diagnoses: list[ClinicalCode] = Field(
        [], description="ICD-10 or ICD-9, the principal one first."
    )
    medications: list[ClinicalCode] = Field([])
    procedures: list[ClinicalCode] = Field([])
    orders: list[ClinicalCode] = Field([])
    labs: list[Measurement] = Field([])
    vitals: list[Measurement] = Field([])

    def get_timestamp_fields(self) -> TimestampFields:
        names = ("arrived_at", "discharged_at", "updated_at")
        return [(name, getattr(self, name)) for name in names] + [
            (name, measurement.at)
            for name in ("labs", "vitals")
            for measurement in getattr(self, name)
        ]


class Member(HospitalMessage):
    """A member of the covered population, with one coverage period if known."""

    kind: Literal["coverage"]
    covered_from: NullableDate = None
    covered_until: NullableDate = Field(
        None, description="The last covered day. Null if still covered."
    )


HospitalEvent = Encounter | Member

AnyEvent = Event | HospitalEvent


def parse_event(payload: bytes | None) -> AnyEvent | Rejection:
    if not payload:
        return Rejection(cause=Cause.INVALID, reason="the message has no value")
    if rejection := validate_payload_size(payload):
        return rejection
    try:
        return _detect_event_type(payload).model_validate_json(payload)
    except ValidationError as error:
        return Rejection(cause=Cause.INVALID, reason=format_validation_error(error))


def _detect_event_type(payload: bytes) -> type[AnyEvent]:
    if b'"dispatched_at"' in payload:
        return Event
    if b'"encounter_id"' in payload:
        return Encounter
    return Member if b'"coverage"' in payload else Event
