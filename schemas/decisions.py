"""User decisions. They cannot be replayed from a feed, so they are journaled first."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from schemas.cases import Case


class CaseChange(BaseModel):
    kind: Literal["case"] = "case"
    patient: str
    case: Case = Field(description="The complete case after the change.")
    before: Case = Case()
    undoes: int | None = Field(
        None, description="Number of the journal entry that this change reverts."
    )


class CaseNote(BaseModel):
    kind: Literal["note"] = "note"
    patient: str
    text: str


class TeamSettingsChange(BaseModel):
    kind: Literal["team"] = "team"
    patient: None = None
    settings: dict[str, float] = Field(description="Overrides of `TeamSettings` fields.")


class PatientMerge(BaseModel):
    kind: Literal["merge"] = "merge"
    patient: str
    into: str | None = Field(description="The target patient. None reverts the merge.")


class MergeRejection(BaseModel):
    kind: Literal["not_duplicates"] = "not_duplicates"
    patient: str
    other: str


class ImportRetraction(BaseModel):
    kind: Literal["import_undone"] = "import_undone"
    patient: None = None
    number: int


class PatientErasure(BaseModel):
    kind: Literal["erasure"] = "erasure"
    patient: str
    pseudonyms: list[str] = Field(
        description="Pseudonyms of all the patient's id keys and name keys."
    )
    spared: list[str] = Field(description="Other patients with the same name and birth date.")
    incidents: list[int] = Field(description="Incident keys of the patient's visits.")


Decision = Annotated[
    CaseChange
    | CaseNote
    | TeamSettingsChange
    | PatientMerge
    | MergeRejection
    | ImportRetraction
    | PatientErasure,
    Field(discriminator="kind"),
]
