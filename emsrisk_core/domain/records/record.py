"""The stored forms of records and incidents, and patient identity keys."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

MeasurementTuple = tuple[str, float, int]  # (code, value, report timestamp or 0)
LIVE_ORIGIN = 0


# Serialized by position, so new fields go at the end.
class ClinicalData(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True, gc=False):
    kind: str | None = None  # emergency, inpatient or coverage
    facility: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    is_date_only: bool | None = None
    acuity: int | None = None
    cost: float | None = None
    died_at: int | None = None
    diagnoses: tuple[str, ...] = ()
    medications: tuple[str, ...] = ()
    procedures: tuple[str, ...] = ()
    orders: tuple[str, ...] = ()
    labs: tuple[MeasurementTuple, ...] = ()
    vitals: tuple[MeasurementTuple, ...] = ()
    social_factors: tuple[tuple[str, str], ...] = ()


# Serialized by position, so new fields go at the end.
class Record(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True, gc=False):
    origin: int  # the import number, or LIVE_ORIGIN
    updated_at: float  # 0 if not given
    timestamp: int
    record_id: str | None = None
    void: bool | None = None
    call_type: str | None = None
    dispatch_reason: str | None = None
    chief_complaint: str | None = None
    impression: str | None = None
    disposition: str | None = None
    destination: str | None = None
    lift_assist: bool | None = None
    sickle_cell: bool | None = None
    patient_id: str | None = None
    first_name: str | None = None
    last_name: str | None = None
    birth_date: str | None = None
    address: str | None = None
    phone: str | None = None
    age: int | None = None
    gender: str | None = None
    race: str | None = None
    homeless: bool | None = None
    insurance: str | None = None
    zip_code: str | None = None
    clinical: ClinicalData | None = None  # hospital records only; see `merge_clinical_data`


RECORD_FIELDS = Record.__struct_fields__[:-1]
PERSONAL_FIELDS = RECORD_FIELDS[RECORD_FIELDS.index("patient_id") :]


class PatientIdentity(NamedTuple):
    """Normalized keys, which are equal across formatting variants of one patient's identity."""

    id_key: str | None
    name_key: str | None


EMPTY_IDENTITY = PatientIdentity(None, None)


class MergedRecord(NamedTuple):
    """The merged revisions of one `record_id`, or of one identity if there is no `record_id`."""

    identity: PatientIdentity
    record: Record
    revisions: Sequence[Record]


EMPTY_RECORD = Record(LIVE_ORIGIN, 0, 0)

type IdentityLink = tuple[str, str]
"""The pseudonyms of the two keys that `extract_identity_link` returns."""

type Tombstones = Mapping[str, list[str]]
"""Each erased pseudonym, with the ids of other patients who have the same name and birth date."""


class Incident(msgspec.Struct, gc=False):
    """All records of one incident or encounter, and the index entries derived from them."""

    records: list[Record] = []
    patients: list[str] = []  # patients whose histories contain the incident
    links: list[IdentityLink] = []  # links that the incident contributes to the aliases
    unidentified_day: int | None = None  # set for an emergency call that has no patient
    erased_record_ids: list[str] = []  # records to discard if they are resent
    chart_patients: list[str] = []  # patients whose charts contain the encounter
