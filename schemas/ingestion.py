"""Results of importing files, submitting events and resubmitting dead letters."""

from collections.abc import Mapping
from datetime import date
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, Field

from schemas.events import Cause, Rejection


class FileReadSummary(BaseModel):
    name: str
    columns: dict[str, str] = Field(description="Source column name by field.")
    ignored: list[str]
    blanked: dict[str, int] = Field(description="Count of unparseable optional values by field.")


class ValueClassification(BaseModel):
    field: str
    text: str
    rows: int
    classed_as: str


class CoverageGap(BaseModel):
    """A range of days without visits, which is treated as unobserved."""

    first: date
    last: date


class HospitalReconciliationReport(BaseModel):
    """Rows = encounters + members + further + unidentified + skipped + rejected."""

    rows: int
    encounters: int
    members: int = Field(description="Number of coverage periods.")
    further: int = Field(description="Rows that extend or revise an encounter or member.")
    unidentified: int
    skipped: int = Field(
        description="Rows that are neither an emergency visit nor a stay, or that refer to a "
        "missing encounter."
    )
    rejected: int
    episodes: int = Field(description="Transfers and contiguous stays count once.")
    patients: int
    also_callers: int = Field(description="Patients who also have a call in these files.")


class ReconciliationReport(BaseModel):
    """Rows = visits + duplicates + unidentified + skipped + rejected, excluding hospital rows."""

    rows: int
    visits: int
    duplicates: int = Field(description="Additional records of a visit: other units, or revisions.")
    unidentified: int
    skipped: int = Field(description="Records without an emergency patient contact.")
    rejected: int
    patients: int
    lift_assists: int
    deaths: int
    first: AwareDatetime | None
    last: AwareDatetime | None
    timezone: str
    identity: str
    heaviest_callers: list[int] = Field(description="The highest per-patient visit counts.")
    gaps: list[CoverageGap]
    files: list[FileReadSummary]
    call_types: list[ValueClassification]
    first_rejections: list[Rejection]
    faults: list[str] = Field(description="Errors for which `import` would reject these files.")
    hospital: HospitalReconciliationReport | None = None
    import_number: int | None = None

    @property
    def total_row_count(self) -> int:
        return self.rows + (self.hospital.rows if self.hospital else 0)


class ImportSummary(BaseModel):
    number: int
    at: AwareDatetime
    files: list[str]
    rows: int
    undone: bool = False


class EventResult(BaseModel):
    status: Literal["accepted", "rejected"]
    cause: Cause | None = None
    reason: str | None = Field(None, description="The error message, without the event's values.")


class Receipt(BaseModel):
    accepted: int
    rejected: int
    results: list[EventResult] = Field(description="One result per event, in submission order.")

    @classmethod
    def from_rejections(cls, event_count: int, rejections: Mapping[int, Rejection]) -> Self:
        results = [EventResult(status="accepted")] * event_count
        for index, rejection in rejections.items():
            results[index] = EventResult(
                status="rejected", cause=rejection.cause, reason=rejection.reason
            )
        return cls(
            accepted=event_count - len(rejections), rejected=len(rejections), results=results
        )


class DeadLetterSummary(BaseModel):
    """The metadata of a dead letter, without its payload."""

    id: str
    when: AwareDatetime
    position: str
    cause: str
    reason: str


class ResubmissionResult(BaseModel):
    accepted: int
    rejected: int
    reasons: list[str] = Field(
        description="Position and error of each dead letter that was rejected again."
    )
